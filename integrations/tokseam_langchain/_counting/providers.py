"""Remembers a provider's answer to a request for a count.

Only Anthropic's API can count Claude's tokens, and only Google's can count Gemini's. The model's
own code still builds each request. We stand in only for the SDK's `count_tokens`, so whatever goes
into a request is also in its key.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from pydantic import BaseModel

from tokseam.extension import EngineLease, ReuseSwitch, digest, shared_memo
from tokseam_langchain import _hooks as hooks

_ANSWER_BYTES = 3000  # About what an answer holds. Gemini's comes with the response's headers.
_answers: Any = shared_memo("answers of providers", lambda *_: _ANSWER_BYTES)
# For each SDK, whether it is still trusted: `verify` may have found that an answer changed.
_switches: defaultdict[str, ReuseSwitch] = defaultdict(ReuseSwitch)


def remembering(stock: Callable[..., int], lease: EngineLease) -> Callable[..., int]:
    """Returns a counting method that asks its provider only what it has not asked before."""

    def count(self: object, /, *args: Any, **kwargs: Any) -> int:
        if lease.is_disabled:
            return stock(self, *args, **kwargs)
        return stock(_CountTokensProxy(self, partial(_ask, lease, self)), *args, **kwargs)

    return count


class _CountTokensProxy:
    """Stands in for the model, and for each object on the path from there to `count_tokens`.

    So stock code that calls `self._client.messages.count_tokens(...)` calls `ask` instead, with
    the real method as the first argument. The model and its SDK client are never changed.
    """

    def __init__(self, real: object, ask: Callable[..., object]) -> None:
        # These names are mangled, so that they hide no attribute of the real object.
        self.__real = real
        self.__ask = ask

    def __getattr__(self, name: str) -> object:
        value = getattr(self.__real, name)
        if name == "count_tokens":
            return partial(self.__ask, value)
        if name in hooks.PATH_TO_COUNT_TOKENS and value is not None:
            return _CountTokensProxy(value, self.__ask)
        return value


def _ask(
    lease: EngineLease, model: object, send: Callable[..., object], /, **request: Any
) -> object:
    """Returns `send(**request)`, from memory if the same server has answered that before."""
    sdk = send.__module__
    server = [getattr(model, name, None) for name in hooks.SERVER_ATTRIBUTES]
    try:
        serialized = json.dumps(request, default=_as_json, ensure_ascii=False)
        key = digest(sdk, repr(server), serialized)
    except (TypeError, ValueError):  # We cannot tell this request from another.
        return send(**request)

    switch = _switches[sdk]
    known = lease.using(_answers).get(key) if switch.reuses else None
    # The counters take the request's JSON as its text.
    if known is not None and not lease.verifier.is_due():
        lease.counters.count(len(serialized), 0, perf_counter())
        return known

    answer = send(**request)
    lease.counters.count(len(serialized), len(serialized), perf_counter())
    if known is not None:
        subject = "A provider's remembered count"
        lease.verifier.check(_tokens_in(known), _tokens_in(answer), switch, subject)
    _answers.put(key, answer)
    return answer


def _as_json(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    raise TypeError(type(value).__name__)


def _tokens_in(answer: object) -> list[int | None]:
    """Returns the count in an answer, under Anthropic's name for it and under Google's."""
    return [getattr(answer, name, None) for name in ("input_tokens", "total_tokens")]
