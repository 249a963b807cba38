"""Remembers a provider's answer to a request for a count.

The model's own code still builds each request. Only the client's `count_tokens` is stood in for,
so whatever goes into a request is in its key.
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

_ANSWER_BYTES = 3000  # Gemini's comes with the response's headers.
_answers: Any = shared_memo("answers of providers", lambda *_: _ANSWER_BYTES)
# For each SDK, whether it is still trusted: `verify` may have found that an answer changed.
_switches: defaultdict[str, ReuseSwitch] = defaultdict(ReuseSwitch)


def remembering(stock: Callable[..., int], lease: EngineLease) -> Callable[..., int]:
    """A counting method that asks its provider only what it has not asked before."""

    def count(self: Any, /, *args: Any, **kwargs: Any) -> int:
        if lease.is_disabled:
            return stock(self, *args, **kwargs)
        return stock(_CountTokensProxy(self, partial(_ask, lease, self)), *args, **kwargs)

    return count


class _CountTokensProxy:
    """The model, or an object between it and `count_tokens`, which goes to `ask`."""

    def __init__(self, real: Any, ask: Callable[..., Any]) -> None:
        self.__real, self.__ask = real, ask

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__real, name)
        if name == "count_tokens":
            return partial(self.__ask, value)
        is_on_the_way = name in hooks.PATH_TO_COUNT_TOKENS and value is not None
        return _CountTokensProxy(value, self.__ask) if is_on_the_way else value


def _ask(lease: EngineLease, model: Any, send: Callable[..., Any], /, **request: Any) -> Any:
    server = [getattr(model, name, None) for name in hooks.SERVER_ATTRIBUTES]
    try:
        sent = json.dumps(request, default=_as_json, ensure_ascii=False)
        key = digest(send.__module__, repr(server), sent)
    except (TypeError, ValueError):
        return send(**request)
    switch = _switches[send.__module__]
    known = lease.using(_answers).get(key) if switch.reuses else None
    if known is not None and not lease.verifier.is_due():
        lease.counters.count(len(sent), 0, perf_counter())
        return known
    answer = send(**request)
    lease.counters.count(len(sent), len(sent), perf_counter())
    if known is not None:
        subject = "A provider's remembered count"
        lease.verifier.check(_tokens_in(known), _tokens_in(answer), switch, subject)
    _answers.put(key, answer)
    return answer


def _as_json(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    raise TypeError(type(value).__name__)


def _tokens_in(answer: Any) -> list[Any]:
    return [getattr(answer, name, None) for name in ("input_tokens", "total_tokens")]
