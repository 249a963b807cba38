"""From Python 3.14, an annotation may use a name that only a type checker imports.

Reading such an annotation raises `NameError`, so tokseam must take these functions unread.
"""

import sys
from functools import partial
from typing import TYPE_CHECKING

import pytest
from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage

from tests.support import zoo
from tokseam_langchain import StableWindowMiddleware, wrap

if TYPE_CHECKING:
    from collections.abc import Sequence

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")

MESSAGES = [HumanMessage("Which file?")]
TOOL = {"name": "read", "description": "Reads a file.", "parameters": {"type": "object"}}


def sent_with(counter):
    model = FakeListChatModel(responses=["ok"])
    request = ModelRequest(model=model, messages=MESSAGES, tools=[TOOL])
    window = StableWindowMiddleware(1000, token_counter=counter)
    return window.wrap_model_call(request, lambda trimmed: trimmed.messages)


@pytest.mark.parametrize("kind", ["function", "partial", "object", "model"])
def test_a_counter_that_takes_tools_is_given_them(kind):
    given = []

    def count(messages: Sequence, tools: Sequence = ()) -> int:
        given.extend(tools)
        return len(messages)

    class Counter:
        def __call__(self, messages: Sequence, tools: Sequence = ()) -> int:
            return count(messages, tools)

    class Model(FakeListChatModel):
        def get_num_tokens_from_messages(self, messages: Sequence, tools: Sequence = ()) -> int:
            return count(messages, tools)

    counters = {
        "function": count,
        "partial": partial(count),
        "object": Counter(),
        "model": Model(responses=["ok"]),
    }
    assert sent_with(counters[kind]) == MESSAGES
    assert given[0]["function"] == TOOL


def test_a_counter_that_takes_no_tools_is_given_their_text():
    given = []

    def count(messages: Sequence) -> int:
        given.extend(messages)
        return len(messages)

    assert sent_with(count) == MESSAGES
    assert TOOL["description"] in given[0].content


def test_a_model_with_such_methods_can_be_wrapped():
    class Model(FakeListChatModel):
        def get_num_tokens_from_messages(self, messages: Sequence, tools: Sequence = ()) -> int:
            return len(messages)

        def bind_tools(self, tools: Sequence, **options):
            return self.bind(tools=tools)

    model, encoding = Model(responses=["ok"]), zoo.tiktoken("cl100k_base")
    assert sent_with(wrap(model)) == MESSAGES
    assert sent_with(wrap(model, tokenizer=encoding).bind_tools([TOOL])) == MESSAGES
