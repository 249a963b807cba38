"""Reads what a completions server says: its models, a reply's chunks, and its refusals."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tokseam_langchain._models.contract import Failure, Finish
from tokseam_langchain._models.logprobs import SampledTokens, TokenDetails
from tokseam_langchain._models.text import StopSequences

if TYPE_CHECKING:
    from openai import APIError

_DEFAULT_REPLY_TOKENS = 4096  # The longest reply, if the server does not tell its context length.
_MAX_RESERVED_TOKENS = 16  # How much of the context a server may keep for itself, as SGLang does.
_MAX_QUOTED_CHARS = 500  # A server's complaint may echo the whole prompt, so we quote its start.
# Servers share no error code for a prompt that is too long, so we go by their words.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|allowed) length|max_model_len", re.I
)
# The requests that a server is running have used up the memory that they share. This can read
# like an overflow, but calls for a retry and not for trimming.
_POOL_IS_FULL = re.compile(r"context size has been exceeded|KV cache pool is full", re.I)
_ADVICE_BY_STATUS = {
    401: " Check api_key.",
    403: " Check api_key.",
    404: " Check model, and that base_url ends in /v1.",
}


class ModelInfo(NamedTuple):
    """What `/v1/models` says of a model."""

    context: int | None = None  # In tokens, for the prompt and the reply together.
    server: str = ""  # The kind of server, such as "vllm" or "llamacpp".

    @classmethod
    def among(cls, cards: Any, name: str) -> "ModelInfo":
        """Reads the named model's card, or else the first. Any other JSON gives an empty result."""
        try:
            by_name = {card["id"]: card for card in cards["data"]}
            card = by_name.get(name, cards["data"][0])
            if not card.get("max_model_len"):  # A LoRA adapter has its parent's.
                card = by_name.get(card.get("parent"), card)
            # vLLM and SGLang give the first, and llama.cpp the second.
            context = card.get("max_model_len") or card.get("meta", {}).get("n_ctx")
            return cls(int(context) if context else None, str(card.get("owned_by")))
        except (AttributeError, LookupError, TypeError, ValueError):
            return cls()

    def room(self, prompt_tokens: int) -> int:
        """Returns the `max_tokens` that lets a reply fill the rest of the context.

        We must send one: left to themselves, vLLM and SGLang stop after 16 tokens.

        >>> ModelInfo(1000, "vllm").room(400), ModelInfo(1000, "sglang").room(400)
        (600, 584)
        """
        if self.context is None:
            return _DEFAULT_REPLY_TOKENS
        rest = self.context - prompt_tokens
        if self.server not in ("vllm", "llamacpp"):  # These two are known to reserve nothing.
            rest -= min(max(rest // 8, 1), _MAX_RESERVED_TOKENS)
        return max(rest, 1)


class StreamedReply:
    """Reads the chunks of one reply.

    Args:
        stop: The stop sequences that the server was not given, and that we must look for.
        details: What to collect of each sampled token, if anything.
    """

    def __init__(
        self, prompt_tokens: int, stop: Sequence[str], details: TokenDetails | None = None
    ) -> None:
        self.stops = StopSequences(stop)
        self.has_begun = False
        self._prompt_tokens = prompt_tokens
        self._reason: str | None = None
        self._usage: dict[str, Any] = {}
        self._sampled = SampledTokens(details) if details else None

    def take(self, chunk: Any) -> str:
        """Notes the usage and the finish reason in a chunk's JSON, and returns its text."""
        self.has_begun = True
        try:
            usage = chunk.get("usage") or _usage_so_far(chunk)
            if usage:
                self._usage = dict(usage)
            if not chunk.get("choices"):
                return ""
            choice = chunk["choices"][0]
            self._reason = choice.get("finish_reason") or self._reason
            if self._sampled:
                self._sampled.take(choice)
            return self.stops.push(choice["text"] or "")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Failure(
                f"The server sent something other than a text completion ({error!r})."
            ) from error

    def rest(self, address: str) -> list[str | Finish]:
        """Returns any text that was held back in case it began a stop, and then the `Finish`."""
        reason = "stop" if self.stops.met else self._reason
        if reason in (None, "abort", "error"):
            raise Failure(
                f"The server at {address} ended its stream before the reply was finished.",
                "incomplete",
            )
        details = self._usage.get("prompt_tokens_details") or {}
        output_tokens = self._usage.get("completion_tokens")
        finish = Finish(
            reason=str(reason),
            input_tokens=self._usage.get("prompt_tokens") or self._prompt_tokens,
            output_tokens=output_tokens,
            cached_tokens=details.get("cached_tokens"),
            metadata=self._sampled.metadata(output_tokens) if self._sampled else {},
        )
        held = self.stops.flush()
        if held:
            return [held, finish]
        return [finish]


def _usage_so_far(chunk: Any) -> dict[str, Any] | None:
    """Returns llama.cpp's running counts, which stand in for the usage of a reply that we end."""
    timings = chunk.get("timings")
    if not timings:
        return None
    details = {"cached_tokens": timings.get("cache_n")}
    return {"completion_tokens": timings.get("predicted_n"), "prompt_tokens_details": details}


def refusal(error: "APIError", server: str, prompt_tokens: int) -> Failure:
    """Explains a server's error, and finds its cause. `server` names the server in the message."""
    body = error.body if isinstance(error.body, dict) else {"message": error.body}
    said = repr(str(body.get("message") or error.message)[:_MAX_QUOTED_CHARS])
    status = getattr(error, "status_code", None)  # An error inside a stream has none.
    if _POOL_IS_FULL.search(said):
        return Failure(f"{server} has no room for more requests now. Try again: {said}", 503)
    if status == 413 or _OVERFLOW.search(said):
        return Failure(
            f"The prompt of {prompt_tokens:,} tokens and its reply do not fit the model's context. "
            f"Trim the history or lower max_tokens. {server} said: {said}",
            "overflow",
        )
    if status is None:
        code = body.get("code")
        if not isinstance(code, int) or not 400 <= code < 600:
            code = 500
        return Failure(f"{server} failed during the reply: {said}", code)
    advice = _ADVICE_BY_STATUS.get(status, "")
    return Failure(f"{server} answered HTTP {status}: {said}.{advice}", status)
