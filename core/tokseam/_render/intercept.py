"""Has transformers do all of `apply_chat_template` but the render itself."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from tokseam._base.threads import cached_property
from tokseam._hooks.transformers import compiled_template
from tokseam._render.values import spelled

if TYPE_CHECKING:
    from tokseam._render.program import Program

Apply = Callable[..., Any]  # A tokenizer's own `apply_chat_template`.
Render = Callable[[dict[str, Any]], str]  # From a template's variables to its text.
_CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
_TRIAL: list[dict[str, Any]] = [
    {"role": "system", "content": "a"},
    {"role": "user", "content": "b"},
    {"role": "user", "content": [{"type": "text", "text": "c"}]},
    {"role": "assistant", "content": None, "reasoning": "d", "tool_calls": [_CALL]},
    {"role": "tool", "content": "e", "tool_call_id": "a"},
    {"role": "assistant", "content": "f", "reasoning_content": "g"},
]


class NotIntercepted(Exception):
    """transformers has not come to our render, or our render has given up."""


class Interceptor:
    """Stands in for the `render` of one compiled template. Others' calls go straight through."""

    def __init__(self, source: str, compiled: Any) -> None:
        self.source, self._compiled, self.stock = source, compiled, compiled.render
        self._waiting = threading.local()

    @cached_property
    def program(self) -> "Program":
        from tokseam._render.program import Program

        return Program(self.source, self._compiled)

    def __call__(self, *args: Any, **variables: Any) -> Any:
        render = vars(self._waiting).pop("render", None) if not args else None
        return render(variables) if render else self.stock(*args, **variables)

    def apply(self, apply: Apply, messages: Any, options: dict[str, Any], render: Render) -> Any:
        """Raises `NotIntercepted` in place of any result or error that `render` had no part in."""
        waiting = vars(self._waiting)
        outer, waiting["render"] = waiting.get("render"), render
        try:
            result = apply(messages, **{**options, "chat_template": self.source})
        except Exception:
            if waiting.get("render") is not render:
                raise
        finally:
            was_used, waiting["render"] = waiting.get("render") is not render, outer
        if not was_used:
            raise NotIntercepted
        return result

    def variables(self, apply: Apply, messages: Any, options: dict[str, Any]) -> dict[str, Any]:
        """What transformers hands the template. It is empty if that cannot be seen."""
        found: dict[str, Any] = {}

        def note(variables: dict[str, Any]) -> str:
            found.update(variables)
            raise NotIntercepted

        with suppress(NotIntercepted):
            self.apply(apply, messages, options, note)
        return found


def interceptor_of(source: str) -> Interceptor | None:
    """It lasts as long as transformers keeps the compiled template. Raises as that does."""
    compiled = compiled_template(source)
    if compiled is None:
        return None
    found: Interceptor = vars(compiled).get("render") or Interceptor(source, compiled)
    compiled.render = found
    return found


@cache
def prepares_messages_apart() -> bool:
    """Whether transformers prepares a message alike, whatever stands before and after it."""
    from transformers import PreTrainedTokenizerBase

    def prepared(messages: list[Any]) -> Any:
        interceptor, tokenizer = interceptor_of("{{ 0 }}"), PreTrainedTokenizerBase()
        assert interceptor
        return interceptor.variables(tokenizer.apply_chat_template, messages, {})["messages"]

    try:
        apart = [each for message in _TRIAL for each in prepared([message])]
        return len(apart) == len(_TRIAL) and spelled(prepared(_TRIAL)) == spelled(apart)
    except Exception:  # An unknown version may raise anything.
        return False
