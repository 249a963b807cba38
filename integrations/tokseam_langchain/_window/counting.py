"""Fits a request into a window, with whatever counts for the model.

The core's `Window` chooses the messages. This module finds a way to count a whole request, tools
included, with one call to the counter.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from tokseam import StatefulTokenizer, TokseamError
from tokseam.extension import (
    Choice,
    Describer,
    History,
    Window,
    as_json,
    estimate_from_bytes,
    overhead_tokens,
    resolve,
    texts_of,
    warn,
    without_thinking,
)
from tokseam_langchain import _hooks as hooks
from tokseam_langchain._messages import ToolSchemas, to_openai
from tokseam_langchain._window.messages import describer_for, note_of
from tokseam_langchain._window.tools import RequestTools, sorted_tools

Messages = list[BaseMessage]
# A model, which may have tools or fallbacks bound, a tokenizer, or a function of messages.
MessageCounter = Runnable[Any, Any] | StatefulTokenizer | Callable[..., int]
# For each class of model that has been tried: whether it does.
_classes_that_count_tools: WeakKeyDictionary[type, bool] = WeakKeyDictionary()


class RequestCounter:
    """Counts requests in the way that suits one counter."""

    def __init__(self, counter: MessageCounter, model: object) -> None:
        self._counter = counter = _unbound(counter)
        self._method = getattr(counter, "get_num_tokens_from_messages", counter)
        self._owner = hooks.owner_of(self._method)
        self._is_for_claude = hooks.is_chat_anthropic(_unbound(model))

        self._tokenizer: StatefulTokenizer | None = None
        if isinstance(counter, StatefulTokenizer):
            self._tokenizer = counter
        elif self._owner == hooks.CHAT_OPENAI and hooks.has_stock_encoding(counter):
            # ChatOpenAI's own count leaves out tools, and raises on reasoning and others' models.
            self._tokenizer = resolve(hooks.encoding_model_of(counter)[1])
        self.describer: Describer = describer_for(self._tokenizer)

        self._is_ours = self._owner.startswith("tokseam_langchain.")
        is_model = self._method is not counter
        self.asks_provider = is_model and not self._is_ours and hooks.counts_remotely(counter)
        self._is_unknown_model = is_model and not self._is_ours and not self.asks_provider

    def fit(
        self, window: Window, messages: Messages, tools: Sequence[object], answer_format: object
    ) -> Choice[BaseMessage]:
        """Returns the window of the messages, which leaves room for the tools."""
        known = sorted_tools(tools, answer_format, is_claude=self._is_for_claude)
        count_text = self.describer.count_text or estimate_from_bytes
        history = History(
            messages,
            self.describer,
            fixed=overhead_tokens([*known.functions, *known.built_in], count_text),
            deferred={name: count_text(as_json(tool)) for name, tool in known.deferred.items()},
            note_of=note_of,
            # Where the provider counts, every reply gets a note, so a missing one may have been
            # lost. But no window moves while the history is this short.
            whole_without_note=window.max_tokens / 2 if self.asks_provider else math.inf,
        )
        if self._tokenizer is not None:
            return window.choose(history)
        count = self._count_by_provider if self.asks_provider else self._count
        # Any counter but our own may send a request for each count, so it is asked sparingly.
        return window.choose(
            history, partial(count, known), is_remote=not self._is_ours, by_usage=self.asks_provider
        )

    def _count(self, tools: RequestTools, messages: Messages) -> int:
        schemas = tools.functions
        if tools.deferred:
            all_facts = self.describer.describe(messages)
            schemas = tools.functions_with(name for facts in all_facts for name in facts.loads)
        if self._owner == hooks.CORE:
            # LangChain's default counts only a message's text, and each message apart, which for
            # Gemini is a request each.
            return _count_as_one_text(self._counter, [*schemas, *tools.built_in], messages)
        if self._counts_tools(schemas):
            built_in = sum(estimate_from_bytes(as_json(tool)) for tool in tools.built_in)
            options = {"tools": schemas} if schemas else {}
            return int(self._method(messages, **options)) + built_in
        # The counter is shown the tools as a system message.
        schemas = [*schemas, *tools.built_in]
        if schemas:
            messages = [SystemMessage(as_json(schemas)), *messages]
        return int(self._method(messages))

    def _counts_tools(self, schemas: ToolSchemas) -> bool:
        """Tells whether the counter counts its `tools`. Bedrock's models take and ignore them."""
        if not hooks.has_parameter(self._method, "tools"):
            return False
        if self.asks_provider:
            return self._owner == hooks.CHAT_ANTHROPIC
        if not self._is_unknown_model or not schemas:
            return True
        cls = type(self._counter)
        if cls not in _classes_that_count_tools:
            trial = [HumanMessage(".")]
            _classes_that_count_tools[cls] = self._method(trial, tools=schemas) > self._method(
                trial
            )
        return _classes_that_count_tools[cls]

    def _count_by_provider(self, tools: RequestTools, messages: Messages) -> int:
        """Asks the provider. If that fails, the agent's own request may still work."""
        all_facts = self.describer.describe(messages)
        # Claude's thinking is bound to the request's very tools, which a count cannot always have.
        unbound = [
            without_thinking(message) if facts.has_bound_thinking else message
            for message, facts in zip(messages, all_facts, strict=True)
        ]
        thinking_tokens = sum(facts.thinking_tokens for facts in all_facts)
        try:
            return (
                self._count(tools, list(map(_countable, filter(None, unbound)))) + thinking_tokens
            )
        except TokseamError:
            raise
        except Exception as error:  # Each SDK has errors of its own, which may quote the request.
            warn(
                f"The provider did not count a request ({type(error).__name__}), so the stable "
                "window goes by an estimate until a reply says how many tokens it had."
            )
        fixed = overhead_tokens([*tools.functions, *tools.built_in], estimate_from_bytes)
        return fixed + sum(facts.tokens for facts in all_facts)


def _unbound(counter: object) -> Any:
    """Returns the model inside any bindings and fallbacks, and anything else as it is."""
    while True:
        if isinstance(counter, RunnableBindingBase):
            counter = counter.bound
        elif isinstance(counter, RunnableWithFallbacks):
            counter = counter.runnable
        else:
            return counter


def _countable(message: BaseMessage) -> BaseMessage:
    """Turns LangChain's standard blocks into text, since a model's count does not convert them."""
    if message.response_metadata.get("output_version") != "v1" or message.type != "ai":
        return message
    reply = to_openai([message])[0]
    reply.pop("tool_calls", None)  # The message has them in a field of their own too.
    return message.model_copy(update={"content": "\n".join(texts_of(reply)).strip()})


def _count_as_one_text(
    model: "BaseLanguageModel[Any]", tools: ToolSchemas, messages: Messages
) -> int:
    """Counts the tools and all that the messages say as the lines of one text."""
    lines = list(map(as_json, tools))
    for message in to_openai(messages):
        calls = map(as_json, message.pop("tool_calls", ()))
        lines += [f"{message['role']}:", *texts_of(message), *calls]
    # Most tokenizers fail on half of a surrogate pair, so it is counted as U+FFFD.
    text = "\n".join(lines).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return int(model.get_num_tokens(text))
