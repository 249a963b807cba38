"""A `tiktoken.Encoding` as a reference."""

import os
from array import array
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import tiktoken

from tokseam._base import thresholds
from tokseam._base.attached import Attached
from tokseam._base.digest import digest
from tokseam._base.threads import map_texts
from tokseam._hooks import tiktoken as hooks
from tokseam._hooks.stock import stock_of
from tokseam._ids import pack
from tokseam._references import base

_CONTINUATIONS = bytes(range(0x80, 0xC0))
_NONE: set[str] = set()  # The core takes a set faster than a frozenset.


class Vocabulary(NamedTuple):
    """What an encoding's compiled core was built from."""

    core: hooks.TiktokenCore
    pattern: str
    special: frozenset[str]
    opening: str | None  # What every special token starts with. None if there are none.
    fingerprint: bytes


_vocabularies: Attached[Vocabulary] = Attached()


class LiveEncoding(base.Reference):
    """An encoding that is called as the user would call it, every time."""

    is_repeatable = False

    def __init__(self, encoding: tiktoken.Encoding, obstacle: str) -> None:
        self.source, self.obstacle = encoding, obstacle
        self.fingerprint = os.urandom(32)

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        if split:
            return [pack(self.source.encode_ordinary(text)) for text in texts]
        return [pack(self.source.encode(text, allowed_special="all")) for text in texts]

    def decode(self, ids: list[int], *, skip_special_tokens: bool) -> str:
        return _decode(self.source, ids, skip_special_tokens=skip_special_tokens)


class TiktokenReference(base.Reference):
    """Calls an encoding's compiled core, which never changes and which `install` does not patch."""

    chars_per_ms = 10_000
    is_cheap = True

    def __init__(self, encoding: tiktoken.Encoding, vocabulary: Vocabulary) -> None:
        self.source, self.vocabulary = encoding, vocabulary
        self.fingerprint = vocabulary.fingerprint
        self._core, _, self._special, self._opening, _ = vocabulary

    def pipeline(self) -> base.Pipeline:
        pattern = {"Regex": self.vocabulary.pattern}
        split = {"type": "Split", "pattern": pattern, "behavior": "Removed", "invert": True}
        added = [{"content": content, "special": True} for content in sorted(self._special)]
        return base.Pipeline(added, [], [split], "byte-level BPE")

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        return map_texts(
            partial(self._buffer, split=split), texts, thresholds.TIKTOKEN_CHARS_PER_THREAD
        )

    def short_encoder(self, *, split: bool, special: bool) -> base.EncodeShort:
        core, opening = self._core, self._opening

        def encode(text: str) -> "array[int]":
            if opening is None or opening not in text:
                try:
                    if len(text) < thresholds.MIN_CHARS_FOR_TIKTOKEN_BUFFER:
                        return array("I", core.encode(text, _NONE))
                    return array("I", bytes(core.encode_to_tiktoken_buffer(text, _NONE)))
                except UnicodeEncodeError:
                    pass
            return array("I", self._buffer(text, split=split))

        return encode

    def ranks(self) -> base.Ranks:
        core = self._core  # The encoding's own dicts may have been changed since it was built.
        tokens = ((token, core.encode_single_token(token)) for token in core.token_byte_values())
        special = {token: core.encode(token, {token})[0] for token in self._special}
        return base.Ranks(self.vocabulary.pattern, tokens, special)

    def locate(self, text: str) -> tuple[Sequence[int], Sequence[int]] | None:
        ids = array("I", self._buffer(text, split=False))
        # Each character has one byte that continues no other.
        tokens = map(self.source.decode_single_token_bytes, ids)
        ends = list(accumulate(len(token.translate(None, _CONTINUATIONS)) for token in tokens))
        return (ids, ends) if ends[-1:] in ([], [len(text)]) else None

    def ask(self, text: str, *, split: bool, special: bool) -> bytes:
        cls = type(self.source)
        if split:
            return pack(stock_of(cls.encode_ordinary)(self.source, text))
        return pack(stock_of(cls.encode)(self.source, text, allowed_special="all"))

    def decode(self, ids: list[int], *, skip_special_tokens: bool) -> str:
        return _decode(self.source, ids, skip_special_tokens=skip_special_tokens)

    def _buffer(self, text: str, *, split: bool) -> bytes:
        # Passing the allowed tokens costs time for each of them, and Harmony has a thousand.
        may_hold_one = not split and self._opening is not None and self._opening in text
        allowed = self._special if may_hold_one else _NONE
        try:
            if len(text) >= thresholds.MIN_CHARS_FOR_TIKTOKEN_BUFFER:
                return bytes(self._core.encode_to_tiktoken_buffer(text, allowed))
            return pack(self._core.encode(text, allowed))
        except UnicodeEncodeError:  # tiktoken joins surrogate pairs and replaces lone ones.
            mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            return self._buffer(mended, split=split)


def reference_for(encoding: tiktoken.Encoding) -> base.Reference:
    if obstacle := hooks.override_reason(encoding):
        return LiveEncoding(encoding, obstacle)
    vocabulary = vocabulary_of(encoding)
    if vocabulary is None:
        return LiveEncoding(encoding, "its vocabulary cannot be read as it was built")
    return TiktokenReference(encoding, vocabulary)


def vocabulary_of(encoding: tiktoken.Encoding) -> Vocabulary | None:
    """Read and fingerprint the vocabulary, once for each core. None if that cannot be trusted."""
    internals = hooks.internals_of(encoding)
    if internals is None:
        return None
    # Copies and unpickled encodings share the core of the original.
    known = (each for each in _vocabularies.values() if each.core is internals.core)
    vocabulary = next(known, None)
    if vocabulary is None and _core_was_built_from(internals):
        vocabulary = _read(internals)
    if vocabulary is None or vocabulary.special != encoding.special_tokens_set:
        return None
    return _vocabularies.set(encoding, vocabulary)


def note_built(encoding: tiktoken.Encoding) -> None:
    """Read the vocabulary of an encoding that was just built, which spares comparing the two."""
    if internals := hooks.internals_of(encoding):
        _vocabularies.set(encoding, _read(internals))


def _read(internals: hooks.Internals) -> Vocabulary:
    core, pattern, ranks, special = internals
    tokens = list(ranks)
    sizes, ids = pack(map(len, tokens)), pack(ranks.values())
    described = pattern, repr(sorted(special.items())), b"".join(tokens), sizes, ids
    fingerprint = digest("tiktoken", tiktoken.__version__, *described)
    ordered = sorted(special)
    if any(map(str.startswith, ordered[1:], ordered)):
        # Which of the two matches depends on the order of a hash table in this core.
        fingerprint = os.urandom(32)
    opening = os.path.commonprefix(ordered) if ordered else None  # noqa: RUF071 (no paths)
    return Vocabulary(core, pattern, frozenset(special), opening, fingerprint)


def _core_was_built_from(internals: hooks.Internals) -> bool:
    """Apps change an encoding's dicts to build another, which leaves the first one's core as is."""
    core, _, ranks, special = internals
    try:
        return (
            len(core.token_byte_values()) == len(ranks)
            and core.decode_bytes(list(ranks.values())) == b"".join(ranks)
            and all(
                token.encode() in ranks or core.encode_single_token(token.encode()) == id
                for token, id in special.items()
            )
        )
    except KeyError:
        return False


def _decode(encoding: tiktoken.Encoding, ids: list[int], *, skip_special_tokens: bool) -> str:
    if skip_special_tokens:
        special = set(map(encoding.encode_single_token, encoding.special_tokens_set))
        ids = [id for id in ids if id not in special]
    return encoding.decode(ids)
