"""Defines what every backend takes, yields and raises."""

from collections.abc import AsyncGenerator, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tokseam import ModelError, TokenIds
from tokseam_langchain._models.constraints import Constraint
from tokseam_langchain._models.logprobs import TokenDetails

# Why a request failed, if no HTTP status says it. `errors` has a class for each.
Cause = Literal["overflow", "connection", "timeout", "incomplete", "model"]


@dataclass(frozen=True)
class GenerationRequest:
    """A prompt and how to continue it. None leaves a setting to the model or its server."""

    ids: TokenIds
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    # The special tokens that must show in the reply's text, to be parsed. None hides them all.
    markers: tuple[str, ...] | None = None
    # Further fields of a server's request, or further arguments of a local `generate`.
    extra: Mapping[str, Any] = field(default_factory=dict)
    constraint: Constraint | None = None
    details: TokenDetails | None = None

    def check_answer(self, answer: str, finish: "Finish") -> None:
        """Warns if the answer shows that the constraint was ignored."""
        if self.constraint:
            may_be_cut = finish.reason == "length" or bool(self.stop)
            self.constraint.warn_if_ignored(answer, cut_short=may_be_cut)


@dataclass(frozen=True)
class Finish:
    """Why a reply ended, and its usage. A server may leave out the counts that can be None."""

    reason: str
    input_tokens: int
    output_tokens: int | None
    cached_tokens: int | None
    # The logprobs and the sampled ids, if the request asked for them.
    metadata: Mapping[str, Any] = field(default_factory=dict)


class Backend(Protocol):
    """Runs a model. A stream yields text in whole characters, and then one `Finish`.

    Closing a stream ends its generation.
    """

    name: str

    def context(self) -> int | None:
        """Returns how many tokens a prompt and its reply may have, if that can be found out."""

    def stream(self, request: GenerationRequest) -> Generator[str | Finish, None, None]: ...

    def astream(self, request: GenerationRequest) -> AsyncGenerator[str | Finish, None]: ...


class Failure(ModelError):
    """A request that failed. Frameworks sort it by `cause`, which may be an HTTP status."""

    def __init__(self, message: str, cause: Cause | int = "model") -> None:
        super().__init__(message)
        self.cause = cause
