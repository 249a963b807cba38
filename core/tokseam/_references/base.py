"""Defines what the engine needs from the user's tokenizer, whichever library it comes from."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tokseam._ids import ID_BYTES, TokenIds, from_buffers, joined
from tokseam._references.panics import panics_as_errors

# A function that takes texts, and returns a buffer of ids for each.
Encode = Callable[[Sequence[str]], list[bytes]]
# A function that takes one short text, and returns its ids.
EncodeShort = Callable[[str], "array[int]"]

# Texts that differ in length and in content, so that only fixed special ids fit them all.
_SPECIAL_ID_PROBES = ("", "a", "One 2, three.", "word " * 9)


class LibraryTokenizer(Protocol):
    """A transformers tokenizer, a `tokenizers.Tokenizer` or a `tiktoken.Encoding`."""

    @property
    def encode(self) -> Callable[..., Any]: ...
    @property
    def decode(self) -> Callable[..., Any]: ...


@dataclass(frozen=True)
class Pipeline:
    """The steps from text to ids, as a tokenizer.json has them but with sequences flattened.

    Attributes:
        read_model: Returns the model's part of the tokenizer.json. It is a function because that
            holds the whole vocabulary, which is slow to read and seldom needed.
        normalize: Runs all the normalizers on a text, in the reference's own library.
    """

    added_tokens: list[dict[str, Any]]
    normalizers: list[dict[str, Any]]
    pre_tokenizers: list[dict[str, Any]]
    model_type: str
    read_model: Callable[[], dict[str, Any]] = dict
    normalize: Callable[[str], str] = str


@dataclass(frozen=True)
class Ranks:
    """A tiktoken encoding, as another engine could load it."""

    pattern: str
    tokens: Iterable[tuple[bytes, int]]
    special: dict[str, int]


@dataclass(frozen=True)
class SpecialIds:
    """The ids that `add_special_tokens` puts around a text's own, such as `[CLS]` and `[SEP]`."""

    before: bytes = b""
    after: bytes = b""

    @property
    def count(self) -> int:
        return len(self.before + self.after) // ID_BYTES

    def around(self, ids: TokenIds) -> TokenIds:
        """Returns a text's own ids with these before and after them."""
        if self.before:
            ids = joined(from_buffers([self.before]), ids)
        if self.after:
            ids = joined(ids, from_buffers([self.after]))
        return ids


@dataclass(frozen=True)
class Limits:
    """Truncation and padding stored in a reference, in the form of a tokenizer.json."""

    truncation: dict[str, Any] | None
    padding: dict[str, Any] | None


class Reference(ABC):
    """A snapshot of the user's tokenizer, which defines the right ids. It is safe under threads.

    Its methods take `split`, for `split_special_tokens`, and `special`, for `add_special_tokens`.

    Attributes:
        source: A tokenizer of the user's class, which later changes to theirs do not reach. If
            theirs cannot be copied, it is that very object.
        fingerprint: A digest of all that decides a text's ids, apart from the call's arguments. It
            is random if that cannot be known, so that no other reference trusts this one's ids.
        default_split: The tokenizer's own setting of `split`.
        special_ids: What `special` adds, or None if that is more than a fixed prefix and suffix.
        limits: The truncation and padding that are stored in the tokenizer, if any.
        chars_per_ms: About how fast it encodes, which decides whether to ask a store.
        is_cheap: Whether cutting and hashing a short text takes as long as encoding it.
        is_repeatable: False if a text may get other ids next time. Nothing is then reused.
        obstacle: Why there is no pipeline to read, in words for the user.
    """

    source: Any
    fingerprint: bytes
    default_split = False
    special_ids: SpecialIds | None = SpecialIds()
    limits: Limits | None = None
    chars_per_ms = 1000
    is_cheap = False
    is_repeatable = True
    obstacle = ""

    def pipeline(self) -> Pipeline | None:
        """Returns the steps from text to ids, or None if they cannot be known."""
        return None

    @abstractmethod
    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        """Returns a buffer for each text, never truncated or padded, by the quickest exact way."""

    def short_encoder(self, *, split: bool, special: bool) -> EncodeShort:
        """Returns an `encode` for one text at a time, for texts so short that each call matters."""
        return lambda text: array("I", self.encode([text], split=split, special=special)[0])

    def encode_with_limits(
        self, texts: Sequence[str], *, split: bool, special: bool
    ) -> list[bytes]:
        """Encodes as `encode` does, but truncates and pads as the reference's `limits` say."""
        return self.encode(texts, split=split, special=special)

    def encode_as_user(self, text: str, *, split: bool, special: bool) -> bytes:
        """Returns the ids from the very method that the user would call.

        `verify` compares with these, so that it also checks the shortcuts that `encode` takes.
        """
        return self.encode([text], split=split, special=special)[0]

    def decode(self, ids: list[int], *, skip_special_tokens: bool) -> str:
        return str(self.source.decode(ids, skip_special_tokens=skip_special_tokens))

    def locate(self, text: str) -> tuple[Sequence[int], Sequence[int]] | None:
        """Returns the text's ids and the position at which each ends, if the library can say."""
        return None

    def serialized(self) -> str | None:
        """Returns the tokenizer.json that the fast engine could load, if there is one."""
        return None

    def ranks(self) -> Ranks | None:
        """Returns what the fast engine could load, if the tokenizer is tiktoken's."""
        return None

    def is_intact(self) -> bool:
        """Returns False once a vocabulary that the snapshot borrowed has been changed in place."""
        return True

    def is_like(self, other: "Reference") -> bool:
        """Tells whether either can stand for the other in everything, even chat and decoding."""
        if type(self.source) is not type(other.source) or self.fingerprint != other.fingerprint:
            return False
        if self.default_split != other.default_split or self.limits != other.limits:
            return False
        return other.is_intact()


def find_special_ids(reference: Reference) -> SpecialIds | None:
    """Finds the special ids by encoding a few texts with and without them.

    A few texts are enough only if the post-processing is known to be a template, which the caller
    must check. Returns None unless exactly one prefix and suffix fit them all.
    """
    try:
        with panics_as_errors():
            bare = _encode_probes(reference, special=False)
            whole = _encode_probes(reference, special=True)
    except Exception:  # It may still encode the user's texts, and add their special tokens itself.
        return None

    # The empty text gets the special ids alone. Try each way of dividing them in two.
    added = whole[0]
    fitting = []
    for offset in range(0, len(added) + 1, ID_BYTES):
        before, after = added[:offset], added[offset:]
        if [before + ids + after for ids in bare] == whole:
            fitting.append(SpecialIds(before, after))
    return fitting[0] if len(fitting) == 1 else None


def _encode_probes(reference: Reference, *, special: bool) -> list[bytes]:
    return [
        reference.encode([text], split=False, special=special)[0] for text in _SPECIAL_ID_PROBES
    ]


def flatten(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """Returns the steps of a stage of a tokenizer.json, with each `Sequence` replaced by its parts.

    >>> steps = [{"type": "NFC"}, {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}]
    >>> flatten({"type": "Sequence", "normalizers": steps}, "normalizers")
    [{'type': 'NFC'}, {'type': 'Lowercase'}]
    """
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [leaf for inner in stage[key] for leaf in flatten(inner, key)]
