"""Lets transformers do all of `apply_chat_template` but run the template.

transformers prepares the messages and tools before it renders, and trims or tokenizes the text
afterwards. Those steps differ between its versions, so tokseam does not copy them. It replaces only
the `render` method of the compiled template, and only for the length of its own call.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from tokseam._base.digest import serialized
from tokseam._base.threads import cached_property
from tokseam._hooks.transformers import compiled_template

if TYPE_CHECKING:
    from jinja2 import Template

    from tokseam._render.rewrite import RewrittenTemplate

# transformers' own `apply_chat_template`, bound to a tokenizer.
ApplyChatTemplate = Callable[..., Any]
# A function that takes a template's variables, and returns its text.
RenderFunction = Callable[[dict[str, Any]], str]

_CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
_MESSAGES_OF_EACH_KIND: list[dict[str, Any]] = [
    {"role": "system", "content": "a"},
    {"role": "user", "content": "b"},
    {"role": "user", "content": [{"type": "text", "text": "c"}]},
    {"role": "assistant", "content": None, "reasoning": "d", "tool_calls": [_CALL]},
    {"role": "tool", "content": "e", "tool_call_id": "a"},
    {"role": "assistant", "content": "f", "reasoning_content": "g"},
]


class NotRendered(Exception):
    """tokseam has not rendered the conversation, so transformers must do the whole call."""


class Interceptor:
    """Stands in for the `render` method of one compiled template.

    It sends a call to our render function if this thread has one waiting, which is then used up.
    Every other call, as from the app's own code or another thread, goes straight through.
    """

    def __init__(self, source: str, compiled: "Template") -> None:
        self.source = source
        self._compiled = compiled
        self._stock_render = compiled.render
        self._thread = threading.local()  # Its `render` is the function that is waiting.

    @cached_property
    def template(self) -> "RewrittenTemplate":
        from tokseam._render.rewrite import RewrittenTemplate  # This imports Jinja.

        return RewrittenTemplate(self.source, self._compiled)

    @property
    def is_stock_quicker(self) -> bool:
        """Whether transformers renders a conversation sooner than we could recognise it."""
        return hands_messages_over_as_they_are() and self.template.is_light

    def __call__(self, *args: Any, **variables: Any) -> str:
        render: RenderFunction | None = None
        if not args:  # transformers passes the variables by name.
            render = vars(self._thread).pop("render", None)
        if render is None:
            return self._stock_render(*args, **variables)
        return render(variables)

    def apply(
        self,
        stock: ApplyChatTemplate,
        messages: object,
        options: dict[str, Any],
        render: RenderFunction,
    ) -> Any:
        """Calls transformers, with `render` in the place of the template's own.

        If transformers returns or raises without having called `render`, this raises
        `NotRendered`. Its answer would be of no use, as it may have got only the new messages.
        """
        waiting = vars(self._thread)
        outer = waiting.get("render")  # A signal handler may start a call in the middle of another.
        waiting["render"] = render
        try:
            result = stock(messages, **{**options, "chat_template": self.source})
        except Exception:
            if waiting.get("render") is not render:
                raise
        finally:
            was_called = waiting.get("render") is not render
            waiting["render"] = outer
        if not was_called:
            raise NotRendered
        return result

    def variables(
        self, stock: ApplyChatTemplate, messages: object, options: dict[str, Any]
    ) -> dict[str, Any]:
        """Returns what transformers would hand the template, or nothing if that cannot be seen."""
        captured: dict[str, Any] = {}

        def capture(variables: dict[str, Any]) -> str:
            captured.update(variables)
            raise NotRendered

        with suppress(NotRendered):
            self.apply(stock, messages, options, capture)
        return captured


def interceptor_of(source: str) -> Interceptor | None:
    """Returns the template's interceptor, or None under an unknown version of transformers.

    It lasts as long as transformers keeps the compiled template. A template that does not compile
    raises transformers' error.
    """
    compiled = compiled_template(source)
    if compiled is None:
        return None
    interceptor: Interceptor = vars(compiled).get("render") or Interceptor(source, compiled)
    compiled.render = interceptor
    return interceptor


@cache
def prepares_each_message_alone() -> bool:
    """Tries whether transformers prepares a message alike, whatever stands before and after it.

    If so, it need be given only a conversation's new messages. That holds in every known version.
    """
    try:
        together = _prepared(_MESSAGES_OF_EACH_KIND)
        alone = [each for message in _MESSAGES_OF_EACH_KIND for each in _prepared([message])]
        has_all = len(alone) == len(_MESSAGES_OF_EACH_KIND)
        return has_all and serialized(together) == serialized(alone)
    except Exception:  # An unknown version may raise anything.
        return False


@cache
def hands_messages_over_as_they_are() -> bool:
    """Tries whether transformers spends no time on preparing messages, as version 4 does not."""
    try:
        return _prepared(_MESSAGES_OF_EACH_KIND) is _MESSAGES_OF_EACH_KIND
    except Exception:  # An unknown version may raise anything.
        return False


def _prepared(messages: list[Any]) -> Any:
    """Returns what transformers would hand a template for these messages."""
    from transformers import PreTrainedTokenizerBase

    interceptor, tokenizer = interceptor_of("{{ 0 }}"), PreTrainedTokenizerBase()
    assert interceptor
    return interceptor.variables(tokenizer.apply_chat_template, messages, {})["messages"]
