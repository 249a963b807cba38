"""Reads a call's options for logprobs and sampled ids, and collects them from a server's chunks."""

from dataclasses import dataclass
from typing import Any

from tokseam.extension import warn


@dataclass(frozen=True)
class TokenDetails:
    """What a call wants to know of each sampled token. It always gets their ids."""

    logprobs: bool
    alternatives: int  # How many of the likeliest tokens to list at each position.


def pop_details(options: dict[str, Any]) -> TokenDetails | None:
    """Pops the options in the chat API's spelling, or in that of the completions API.

    >>> pop_details({"logprobs": True, "top_logprobs": 3}) == pop_details({"logprobs": 3})
    True
    """
    logprobs = options.pop("logprobs", None)
    alternatives = options.pop("top_logprobs", None)
    wants_ids = options.pop("return_token_ids", None)
    if logprobs is None or logprobs is False:
        if alternatives:
            warn("top_logprobs is ignored without logprobs=True.")
        if wants_ids:
            return TokenDetails(logprobs=False, alternatives=0)
        return None
    if alternatives is None and logprobs is not True:
        alternatives = logprobs
    if not isinstance(alternatives, int | None) or (alternatives or 0) < 0:
        warn(f"No alternatives are listed, as {alternatives!r} is not a number of them.")
        alternatives = 0
    return TokenDetails(logprobs=True, alternatives=alternatives or 0)


class SampledTokens:
    """Collects one reply's logprobs and ids, in the form in which ChatOpenAI gives logprobs."""

    def __init__(self, wanted: TokenDetails) -> None:
        self._wanted = wanted
        self._entries: list[dict[str, Any]] = []
        self._ids: list[int] = []

    def take(self, choice: dict[str, Any]) -> None:
        """Reads llama.cpp's list of entries, or the parallel lists of vLLM and SGLang."""
        logprobs = choice.get("logprobs") or {}
        entries = logprobs.get("content") or _entries_of(logprobs)
        self._ids += choice.get("token_ids") or [each["id"] for each in entries if "id" in each]
        for entry in entries:
            listed = entry.get("top_logprobs") or []
            likeliest = sorted(listed, key=lambda each: each["logprob"] or 0, reverse=True)
            self._entries.append({**entry, "top_logprobs": likeliest[: self._wanted.alternatives]})

    def metadata(self, output_tokens: int | None) -> dict[str, Any]:
        """Returns what was collected, and warns of what the server left out."""
        metadata: dict[str, Any] = {}
        if self._wanted.logprobs:
            if not self._entries:
                warn("The server sent no logprobs, so the reply has neither them nor token_ids.")
                return metadata
            metadata["logprobs"] = {"content": self._entries}
        if not self._ids:
            warn("The server sent no sampled ids, so the reply has no token_ids.")
        elif output_tokens and len(self._ids) < output_tokens:
            # A list with gaps would pass for the sampled ids, and decode to another text.
            warn(
                "The server reported only some of the sampled tokens, so the reply has no "
                "token_ids, and any logprobs have gaps. llama.cpp skips a token that ends inside "
                "a character."
            )
        else:
            metadata["token_ids"] = self._ids
        return metadata


def _entries_of(logprobs: dict[str, Any]) -> list[dict[str, Any]]:
    """Turns the completions API's parallel lists into one entry for each token."""
    tokens = logprobs.get("tokens") or []
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    entries = []
    for token, logprob, top in zip(
        tokens, logprobs.get("token_logprobs") or [], tops, strict=False
    ):
        listed = [{"token": text, "logprob": value} for text, value in (top or {}).items()]
        entries.append({"token": token, "logprob": logprob, "top_logprobs": listed})
    return entries
