"""Makes a reference of a `tiktoken.Encoding`.

An encoding is a thin Python class over a compiled *core*, which never changes. So nothing has to be
copied. The care goes into the fingerprint, which is taken from the Python dicts that the core was
built from, and an app may have changed those since.
"""

import os
from array import array
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import tiktoken

from tokseam._base import thresholds
from tokseam._base.attached import Attached
from tokseam._base.digest import digest, joined
from tokseam._base.threads import map_texts
from tokseam._hooks import tiktoken as hooks
from tokseam._hooks.stock import stock_of
from tokseam._ids import pack
from tokseam._references import base

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))  # In UTF-8, all but a character's first byte.
_NO_TOKENS: set[str] = set()  # The core takes a set faster than a frozenset.


class Vocabulary(NamedTuple):
    """What an encoding's compiled core was built from."""

    core: hooks.TiktokenCore
    pattern: str
    special: frozenset[str]
    special_prefix: str | None  # What every special token starts with. None if there are none.
    fingerprint: bytes


class _OrdinaryTokens(NamedTuple):
    """The tokens in an encoding's dict of ranks, which is large, and so is gone through once."""

    joined: bytes
    lengths: list[int]
    ids: list[int]


_vocabularies: Attached[Vocabulary] = Attached()


class LiveEncoding(base.Reference):
    """An encoding that we cannot vouch for. It is called as the user would call it, every time."""

    is_repeatable = False

    def __init__(self, encoding: tiktoken.Encoding, obstacle: str) -> None:
        self.source = encoding
        self.obstacle = obstacle
        self.fingerprint = os.urandom(32)

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        if split:
            return [pack(self.source.encode_ordinary(text)) for text in texts]
        return [pack(self.source.encode(text, allowed_special="all")) for text in texts]

    def decode(self, ids: list[int], *, skip_special_tokens: bool) -> str:
        return _decode(self.source, ids, skip_special_tokens=skip_special_tokens)


class TiktokenReference(base.Reference):
    """Calls an encoding's compiled core, which never changes and which `install` does not patch.

    Without `split`, the text of every special token becomes that token, as under
    `allowed_special="all"`. tiktoken adds no special ids, so `special` changes nothing.
    """

    chars_per_ms = 10_000  # It is about ten times as fast as the tokenizers library.
    is_cheap = True

    def __init__(self, encoding: tiktoken.Encoding, vocabulary: Vocabulary) -> None:
        self.source = encoding
        self.vocabulary = vocabulary
        self.fingerprint = vocabulary.fingerprint
        self._core = vocabulary.core
        self._special = vocabulary.special
        self._special_prefix = vocabulary.special_prefix

    def pipeline(self) -> base.Pipeline:
        """Describes the encoding as a `Split` that keeps the matches and drops the rest."""
        pattern = {"Regex": self.vocabulary.pattern}
        split = {"type": "Split", "pattern": pattern, "behavior": "Removed", "invert": True}
        added = [{"content": content, "special": True} for content in sorted(self._special)]
        return base.Pipeline(added, [], [split], "byte-level BPE")

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        return map_texts(
            partial(self._buffer, split=split), texts, thresholds.TIKTOKEN_CHARS_PER_THREAD
        )

    def short_encoder(self, *, split: bool, special: bool) -> base.EncodeShort:
        core, special_prefix = self._core, self._special_prefix

        def encode(text: str) -> "array[int]":
            # This runs for each word or message, so the usual case of `_buffer` is written out.
            if special_prefix is None or special_prefix not in text:
                try:
                    if len(text) < thresholds.MIN_CHARS_FOR_TIKTOKEN_BUFFER:
                        return array("I", core.encode(text, _NO_TOKENS))
                    return array("I", bytes(core.encode_to_tiktoken_buffer(text, _NO_TOKENS)))
                except UnicodeEncodeError:
                    pass  # The text holds a surrogate, which `_buffer` mends.
            return array("I", self._buffer(text, split=split))

        return encode

    def ranks(self) -> base.Ranks:
        core = self._core  # The encoding's own dicts may have been changed since it was built.
        tokens = ((token, core.encode_single_token(token)) for token in core.token_byte_values())
        special = {token: core.encode(token, {token})[0] for token in self._special}
        return base.Ranks(self.vocabulary.pattern, tokens, special)

    def locate(self, text: str) -> tuple[Sequence[int], Sequence[int]] | None:
        ids = array("I", self._buffer(text, split=False))
        # A token may hold part of a character. Each character is counted at its first byte.
        tokens = map(self.source.decode_single_token_bytes, ids)
        lengths = (len(token.translate(None, _CONTINUATION_BYTES)) for token in tokens)
        ends = list(accumulate(lengths))
        if ends and ends[-1] != len(text):  # The pattern dropped text, or surrogates were joined.
            return None
        return ids, ends

    def encode_as_user(self, text: str, *, split: bool, special: bool) -> bytes:
        cls = type(self.source)
        if split:
            return pack(stock_of(cls.encode_ordinary)(self.source, text))
        return pack(stock_of(cls.encode)(self.source, text, allowed_special="all"))

    def decode(self, ids: list[int], *, skip_special_tokens: bool) -> str:
        return _decode(self.source, ids, skip_special_tokens=skip_special_tokens)

    def _buffer(self, text: str, *, split: bool) -> bytes:
        """Returns one text's ids from the core."""
        # Passing the allowed tokens costs time for each of them, and Harmony has a thousand.
        may_hold_one = (
            not split and self._special_prefix is not None and self._special_prefix in text
        )
        allowed = self._special if may_hold_one else _NO_TOKENS
        try:
            if len(text) >= thresholds.MIN_CHARS_FOR_TIKTOKEN_BUFFER:
                return bytes(self._core.encode_to_tiktoken_buffer(text, allowed))
            return pack(self._core.encode(text, allowed))
        except UnicodeEncodeError:  # tiktoken joins surrogate pairs and replaces lone ones.
            mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            return self._buffer(mended, split=split)


def reference_for(encoding: tiktoken.Encoding) -> base.Reference:
    """Returns a reference over the encoding's core if that alone decides the ids."""
    obstacle = hooks.override_reason(encoding)
    if obstacle:
        return LiveEncoding(encoding, obstacle)
    vocabulary = vocabulary_of(encoding)
    if vocabulary is None:
        return LiveEncoding(encoding, "its vocabulary cannot be read as it was built")
    return TiktokenReference(encoding, vocabulary)


def vocabulary_of(encoding: tiktoken.Encoding) -> Vocabulary | None:
    """Returns the encoding's vocabulary, or None if it cannot be shown to be that of its core.

    Reading and fingerprinting it is slow, so that is done once for each core.
    """
    internals = hooks.internals_of(encoding)
    if internals is None:
        return None
    # Copies and unpickled encodings share the core of the original.
    known = (each for each in _vocabularies.values() if each.core is internals.core)
    vocabulary = next(known, None)
    if vocabulary is None:
        tokens = _list_tokens(internals)
        if _core_was_built_from(internals, tokens):
            vocabulary = _read(internals, tokens)
    if vocabulary is None or vocabulary.special != encoding.special_tokens_set:
        return None
    return _vocabularies.set(encoding, vocabulary)


def note_built(encoding: tiktoken.Encoding) -> None:
    """Reads the vocabulary of an encoding that was just built.

    Its dicts cannot have been changed yet, which spares comparing them with the core.
    """
    internals = hooks.internals_of(encoding)
    if internals is not None:
        _vocabularies.set(encoding, _read(internals, _list_tokens(internals)))


def _list_tokens(internals: hooks.Internals) -> _OrdinaryTokens:
    tokens = list(internals.ranks)
    return _OrdinaryTokens(joined(tokens), list(map(len, tokens)), list(internals.ranks.values()))


def _read(internals: hooks.Internals, tokens: _OrdinaryTokens) -> Vocabulary:
    special = sorted(internals.special)
    special_prefix = None
    if special:
        special_prefix = _common_prefix(special)
    fingerprint = _fingerprint_of(internals, tokens)
    return Vocabulary(
        internals.core, internals.pattern, frozenset(special), special_prefix, fingerprint
    )


def _fingerprint_of(internals: hooks.Internals, tokens: _OrdinaryTokens) -> bytes:
    """Returns a digest of the pattern and of every token with its id."""
    # If one special token begins another, the order of a hash table in this very core decides
    # which of the two matches. No other core may then share its ids. Sorting puts such tokens
    # side by side.
    special = sorted(internals.special)
    if any(map(str.startswith, special[1:], special)):
        return os.urandom(32)

    return digest(
        "tiktoken",
        tiktoken.__version__,
        internals.pattern,
        repr(sorted(internals.special.items())),
        tokens.joined,
        pack(tokens.lengths),
        pack(tokens.ids),
    )


def _common_prefix(texts: list[str]) -> str:
    """Does what `os.path.commonprefix` does, which Python 3.15 deprecates."""
    prefix = texts[0]
    while not all(text.startswith(prefix) for text in texts):
        prefix = prefix[:-1]
    return prefix


def _core_was_built_from(internals: hooks.Internals, tokens: _OrdinaryTokens) -> bool:
    """Tells whether an encoding's dicts still say what its core does.

    Apps change an encoding's dicts to build another, which leaves the first one's core as it was.
    """
    core, _, ranks, special = internals
    try:
        if len(core.token_byte_values()) != len(ranks):
            return False
        if core.decode_bytes(tokens.ids) != tokens.joined:
            return False
        # If a special token is an ordinary one too, the core answers with the ordinary id.
        return all(
            token.encode() in ranks or core.encode_single_token(token.encode()) == id
            for token, id in special.items()
        )
    except KeyError:  # The core lacks one of the ids or tokens.
        return False


def _decode(encoding: tiktoken.Encoding, ids: list[int], *, skip_special_tokens: bool) -> str:
    if skip_special_tokens:
        special = set(map(encoding.encode_single_token, encoding.special_tokens_set))
        ids = [id for id in ids if id not in special]
    return encoding.decode(ids)
