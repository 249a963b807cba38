"""Reads what a completions server says: its models, a reply's chunks, and its refusals."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokseam_langchain._models.contract import Failure, Finish
from tokseam_langchain._models.text import StopSequences

_DEFAULT_REPLY = 4096  # Tokens, where the server does not tell its context length.
_SLACK = 16  # Tokens of the context that a server may keep for itself, as SGLang does.
_QUOTED = 500  # Characters of a server's complaint, which may echo the whole prompt.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|allowed) length|max_model_len", re.I
)
# The requests that a server is running have used up the memory that they share.
_POOL_IS_FULL = re.compile(r"context size has been exceeded|KV cache pool is full", re.I)
_MENDS = {
    401: " Check api_key.",
    403: " Check api_key.",
    404: " Check model, and that base_url ends in /v1.",
}


class ModelInfo(NamedTuple):
    """What `/v1/models` says of a model."""

    context: int | None = None
    server: str = ""

    @classmethod
    def among(cls, cards: Any, name: str) -> "ModelInfo":
        try:
            by_name = {card["id"]: card for card in cards["data"]}
            card = by_name.get(name, cards["data"][0])
            if not card.get("max_model_len"):  # A LoRA adapter has its parent's.
                card = by_name.get(card.get("parent"), card)
            context = card.get("max_model_len") or card.get("meta", {}).get("n_ctx")
            return cls(int(context) if context else None, str(card.get("owned_by")))
        except (AttributeError, LookupError, TypeError, ValueError):
            return cls()

    def room(self, prompt_tokens: int) -> int:
        """The rest of the context. Left to themselves, vLLM and SGLang stop after 16 tokens."""
        if self.context is None:
            return _DEFAULT_REPLY
        rest = self.context - prompt_tokens
        slack = 0 if self.server in ("vllm", "llamacpp") else min(max(rest // 8, 1), _SLACK)
        return max(rest - slack, 1)


class StreamedReply:
    """One reply's chunks. It ends at any of `stop`, which the server was not given."""

    def __init__(self, prompt_tokens: int, stop: Sequence[str]) -> None:
        self.stops, self.has_begun = StopSequences(stop), False
        self._prompt_tokens = prompt_tokens
        self._reason: str | None = None
        self._usage: dict[str, Any] = {}

    def take(self, chunk: Any) -> str:
        self.has_begun = True
        try:
            self._usage = dict(chunk.get("usage") or _usage_so_far(chunk) or self._usage)
            if not chunk.get("choices"):
                return ""
            choice = chunk["choices"][0]
            self._reason = choice.get("finish_reason") or self._reason
            return self.stops.push(choice["text"] or "")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Failure(
                f"The server sent something other than a text completion ({error!r})."
            ) from error

    def rest(self, address: str) -> list[str | Finish]:
        """The text that was held back in case it began a stop, and then the `Finish`."""
        reason = "stop" if self.stops.met else self._reason
        if reason in (None, "abort", "error"):
            raise Failure(
                f"The server at {address} ended its stream before the reply was finished.",
                "incomplete",
            )
        finish = Finish(
            str(reason),
            self._usage.get("prompt_tokens") or self._prompt_tokens,
            self._usage.get("completion_tokens"),
            (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        )
        return [held, finish] if (held := self.stops.flush()) else [finish]


def _usage_so_far(chunk: Any) -> dict[str, Any] | None:
    """llama.cpp's running counts, which stand in for the usage of a reply that we end."""
    if timings := chunk.get("timings"):
        cached = {"cached_tokens": timings.get("cache_n")}
        return {"completion_tokens": timings.get("predicted_n"), "prompt_tokens_details": cached}
    return None


def refusal(error: Any, server: str, prompt_tokens: int) -> Failure:
    body = error.body if isinstance(error.body, dict) else {"message": error.body}
    said = repr(str(body.get("message") or error.message)[:_QUOTED])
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
        code = code if isinstance(code, int) and 400 <= code < 600 else 500
        return Failure(f"{server} failed during the reply: {said}", code)
    return Failure(f"{server} answered HTTP {status}: {said}.{_MENDS.get(status, '')}", status)
