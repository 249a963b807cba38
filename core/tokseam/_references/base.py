"""What the engine needs from the user's tokenizer, whichever library it comes from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tokseam._ids import WIDTH


@dataclass(frozen=True)
class Pipeline:
    """The steps from text to ids, spelled as in a tokenizer.json and with sequences flattened."""

    added_tokens: list[dict[str, Any]]
    normalizers: list[dict[str, Any]]
    pre_tokenizers: list[dict[str, Any]]
    model: dict[str, Any]
    normalize: Callable[[str], str] = str  # All the normalizers, run by the reference's library.


@dataclass(frozen=True)
class Frame:
    """The ids that `add_special_tokens` puts around a text's own."""

    before: bytes = b""
    after: bytes = b""


@dataclass(frozen=True)
class Limits:
    """Truncation and padding stored in a reference, in the form of a tokenizer.json."""

    truncation: dict[str, Any] | None
    padding: dict[str, Any] | None


class Reference(ABC):
    """A snapshot of the user's tokenizer. Its methods are safe under threads."""

    source: Any  # A tokenizer of the user's class, which later changes to theirs do not reach.
    fingerprint: bytes  # Covers all that decides a text's ids, apart from the call's arguments.
    default_split = False
    frame: Frame | None = Frame()  # None: special tokens are more than a fixed prefix and suffix.
    limits: Limits | None = None
    repeatable = True  # False if the ids are sampled, so that nothing may be reused.
    opaque = ""  # Why there is no pipeline to read.

    @abstractmethod
    def pipeline(self) -> Pipeline | None:
        """Read the pipeline. It holds the whole vocabulary, so callers do not keep it."""

    @abstractmethod
    def encode(self, texts: Sequence[str], split: bool, framed: bool = False) -> list[bytes]:
        """A chunk of ids for each text, never truncated or padded."""

    def encode_limited(self, texts: Sequence[str], split: bool, framed: bool) -> list[bytes]:
        """As `encode`, under the reference's `limits`."""
        return self.encode(texts, split, framed)

    @abstractmethod
    def decode(self, ids: list[int], skip_special_tokens: bool) -> str: ...

    def serialized(self) -> str | None:
        """The tokenizer.json that another engine could load in its place."""
        return None


def digest(*parts: str | bytes) -> bytes:
    """One fingerprint for several parts, which no other list of parts shares."""
    outer = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        outer.update(hashlib.sha256(data).digest())
    return outer.digest()


def find_frame(reference: Reference) -> Frame | None:
    """Measure the frame of a reference whose post-processing is known to be a template."""
    texts = ["", "a", "One 2, three.", "word " * 9]
    bare, framed = reference.encode(texts, False), reference.encode(texts, False, framed=True)
    frames = [Frame(framed[0][:at], framed[0][at:]) for at in range(0, len(framed[0]) + 1, WIDTH)]
    fits = [f for f in frames if [f.before + ids + f.after for ids in bare] == framed]
    return fits[0] if len(fits) == 1 else None


def flatten(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [leaf for inner in stage[key] for leaf in flatten(inner, key)]
