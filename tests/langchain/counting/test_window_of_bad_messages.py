"""The middleware counts what it can of a bad message, or refuses it with tokseam's own error."""

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.support import zoo
from tests.support.hostile_chats import BAD_ARGUMENTS
from tokseam import InvalidInput, StatefulTokenizer
from tokseam_langchain import StableWindowMiddleware


class Counting(FakeListChatModel):
    def get_num_tokens(self, text):
        return len(zoo.load("smollm2").encode(text))


def answer(messages, counter=None):
    middleware = [StableWindowMiddleware(500, token_counter=counter)]
    agent = create_agent(Counting(responses=["Done."]), middleware=middleware)
    return agent.invoke({"messages": messages})["messages"][-1].content


def test_half_of_a_surrogate_pair_is_counted():
    messages = [HumanMessage("Half of an emoji: \ud83d")]
    assert answer(messages) == answer(messages, zoo.load("smollm2")) == "Done."


def test_an_old_message_past_max_chars_is_dropped():
    counter = StatefulTokenizer(zoo.load("smollm2"), max_chars=2000)
    messages = [HumanMessage("word " * 1000), AIMessage("Yes."), HumanMessage("Go on.")]
    assert answer(messages, counter) == "Done."


def test_deep_arguments_are_refused():
    call = {"name": "scan", "args": BAD_ARGUMENTS["deep"](), "id": "c1"}
    reply, result = AIMessage("", tool_calls=[call]), ToolMessage("Boxes.", tool_call_id="c1")
    with pytest.raises(InvalidInput):
        answer([HumanMessage("Scan."), reply, result])
