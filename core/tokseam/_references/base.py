"""What the engine needs from the user's tokenizer, whichever library it comes from."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tokseam._ids import ID_BYTES, TokenIds, from_buffers, joined
from tokseam._references.panics import panics_as_errors

# A function that takes texts, and returns a buffer of ids for each.
Encode = Callable[[Sequence[str]], list[bytes]]
EncodeShort = Callable[[str], "array[int]"]


class LibraryTokenizer(Protocol):
    """A transformers tokenizer, a `tokenizers.Tokenizer` or a `tiktoken.Encoding`."""

    @property
    def encode(self) -> Callable[..., Any]: ...
    @property
    def decode(self) -> Callable[..., Any]: ...


@dataclass(frozen=True)
class Pipeline:
    """The steps from text to ids, spelled as in a tokenizer.json and with sequences flattened."""

    added_tokens: list[dict[str, Any]]
    normalizers: list[dict[str, Any]]
    pre_tokenizers: list[dict[str, Any]]
    model_type: str
    read_model: Callable[[], dict[str, Any]] = dict  # Slow: it reads the whole vocabulary.
    normalize: Callable[[str], str] = str  # All the normalizers, run by the reference's library.


@dataclass(frozen=True)
class Ranks:
    """A tiktoken encoding, as another engine could load it."""

    pattern: str
    tokens: Iterable[tuple[bytes, int]]
    special: dict[str, int]


@dataclass(frozen=True)
class SpecialIds:
    """The ids that `add_special_tokens` puts around a text's own."""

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
    """

    source: Any  # A tokenizer of the user's class, which later changes to theirs do not reach.
    fingerprint: bytes  # Covers all that decides a text's ids, apart from the call's arguments.
    default_split = False
    special_ids: SpecialIds | None = (
        SpecialIds()
    )  # None: special tokens are more than a fixed prefix and suffix.
    limits: Limits | None = None
    chars_per_ms = 1000  # About how fast it encodes. It decides whether to ask a store.
    is_cheap = False  # Whether cutting and hashing a short text takes as long as encoding it.
    is_repeatable = True  # False if a text may get other ids next time: nothing is then reused.
    obstacle = ""  # Why there is no pipeline to read.

    def pipeline(self) -> Pipeline | None:
        return None

    @abstractmethod
    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        """A chunk of ids for each text, never truncated or padded, by the quickest exact way."""

    def short_encoder(self, *, split: bool, special: bool) -> EncodeShort:
        """`encode` for one text at a time, where texts are so short that each call matters."""
        return lambda text: array("I", self.encode([text], split=split, special=special)[0])

    def encode_with_limits(
        self, texts: Sequence[str], *, split: bool, special: bool
    ) -> list[bytes]:
        """As `encode`, under the reference's `limits`."""
        return self.encode(texts, split=split, special=special)

    def ask(self, text: str, *, split: bool, special: bool) -> bytes:
        """The ids from the very method that the user would call, for `verify`."""
        return self.encode([text], split=split, special=special)[0]

    def decode(self, ids: list[int], *, skip_special_tokens: bool) -> str:
        return str(self.source.decode(ids, skip_special_tokens=skip_special_tokens))

    def locate(self, text: str) -> tuple[Sequence[int], Sequence[int]] | None:
        """The text's ids, and the character at which each ends. None if the library cannot say."""
        return None

    def serialized(self) -> str | None:
        """The tokenizer.json that another engine could load in its place."""
        return None

    def ranks(self) -> Ranks | None:
        """What another engine could load in its place, if it is tiktoken's."""
        return None

    def is_intact(self) -> bool:
        """False once a vocabulary that the snapshot borrowed has been changed in place."""
        return True

    def is_like(self, other: "Reference") -> bool:
        """Whether either can stand for the other in everything: in chat and decoding too."""
        return (
            type(self.source) is type(other.source)
            and (self.fingerprint, self.default_split) == (other.fingerprint, other.default_split)
            and self.limits == other.limits
            and other.is_intact()
        )


def find_special_ids(reference: Reference) -> SpecialIds | None:
    """Measure the frame of a reference whose post-processing is known to be a template."""
    texts = ["", "a", "One 2, three.", "word " * 9]
    try:
        with panics_as_errors():
            bare, whole = (
                [reference.encode([text], split=False, special=special)[0] for text in texts]
                for special in (False, True)
            )
    except Exception:  # It may still encode the user's texts, and add their special tokens itself.
        return None
    frames = [
        SpecialIds(whole[0][:at], whole[0][at:]) for at in range(0, len(whole[0]) + 1, ID_BYTES)
    ]
    fits = [f for f in frames if [f.before + ids + f.after for ids in bare] == whole]
    return fits[0] if len(fits) == 1 else None


def flatten(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """The steps of a stage, with any sequences under `key` spelled out."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [leaf for inner in stage[key] for leaf in flatten(inner, key)]
