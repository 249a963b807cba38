"""`StableWindowMiddleware` in real agents: what the model is sent, and what the state keeps."""

from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import BaseModel

from tests.support import corpus, zoo
from tests.support.providers import claude, gemini
from tests.support.templates import template
from tokseam import InputTooLarge, InvalidInput
from tokseam_langchain import StableWindowMiddleware, wrap

HISTORY = convert_to_messages(corpus.messages(1, 202, 400)[1:])
SYSTEM = SystemMessage("Be brief.")
LONG = {"name": "long", "description": "word " * 2000, "parameters": {"type": "object"}}


def tokens(text):
    return len(zoo.tiktoken("o200k_base").encode(text))


def read_file(number: int) -> str:
    """Read a file."""
    return corpus.code(number, 600)


class Reader(BaseChatModel):
    """Reads forty files, thinking aloud, and then answers. It counts as most models do."""

    sent: list = []  # noqa: RUF012
    _llm_type = "reader"

    def bind_tools(self, tools, **options):
        return self

    def get_num_tokens(self, text):
        return tokens(text)

    def _generate(self, messages, *args, **kwargs):
        self.sent.append(messages)
        number = len(self.sent)
        call = {"name": "read_file", "args": {"number": number}, "id": f"c{number}"}
        thought = [{"type": "reasoning", "reasoning": corpus.prose(number, 400)}]
        reply = AIMessage(thought, tool_calls=[call]) if number <= 40 else AIMessage("Done.")
        return ChatResult(generations=[ChatGeneration(message=reply)])


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_long_run_is_sent_in_a_stable_window_and_stored_whole(is_async):
    model, middleware = Reader(), [StableWindowMiddleware(5000)]
    agent = create_agent(model, [read_file], system_prompt="Be brief.", middleware=middleware)
    arguments = {"messages": ["Mend the parser."]}, {"recursion_limit": 200}
    stored = (await agent.ainvoke(*arguments) if is_async else agent.invoke(*arguments))["messages"]
    assert len(stored) == 82
    for number, sent in enumerate(model.sent):
        assert sent[:2] == [SYSTEM, stored[0]] and sent[-1] == stored[2 * number]
        assert [m.type for m in sent[2:]] == ["ai", "tool"] * (len(sent) // 2 - 1)
        said = (m.content if m.type != "ai" else m.content[0]["reasoning"] for m in sent)
        assert sum(map(tokens, said)) <= 5000
    moves = sum(new[: len(old)] != old for old, new in pairwise(model.sent))
    assert 2 <= moves <= 7 and len(model.sent[-1]) > 20


@pytest.mark.parametrize("added", [{"role": "user", "content": "A."}, ("user", "A."), "A."])
def test_other_middleware_may_add_a_message_in_any_form_that_a_model_takes(added):
    assert sent(Reader(), [*HISTORY, added]) == sent(Reader(), [*HISTORY, HumanMessage("A.")])


def sent(model, messages=HISTORY, budget=6000, counter=None, **more):
    request = ModelRequest(model=model, messages=messages, system_message=SYSTEM, **more)
    middleware = StableWindowMiddleware(budget, token_counter=counter)
    return middleware.wrap_model_call(request, lambda trimmed: trimmed.messages)


@pytest.mark.parametrize("wrapping", [wrap, lambda model: model], ids=["wrapped", "stock"])
@pytest.mark.parametrize("make", [claude, gemini])
def test_a_provider_is_asked_three_times_at_most(provider, make, wrapping):
    model, windows = wrapping(make(provider.url)), []
    for end in range(121, 201, 4):
        provider.asked.clear()
        windows.append(sent(model, HISTORY[:end], 40_000, tools=[LONG]))
        assert 1 <= len(provider.asked) <= 3
        assert all(b"word word" in body for body in provider.asked)
        body = max((body for body in provider.asked if len(body) <= 40_000), key=len)
        assert len(body) > 27_000
        said = [m for m in HISTORY[:end] if m.type == "tool" and m.tool_call_id in str(body)]
        assert said == [m for m in windows[-1] if m.type == "tool"]
    assert sum(new[: len(old)] == old for old, new in pairwise(windows)) >= 13


def test_chat_openai_fits_by_its_own_count_and_with_what_that_leaves_out(model):
    kept = sent(model)
    assert 4000 < model.get_num_tokens_from_messages([SYSTEM, *kept]) <= 6000
    assert sent(wrap(model)) == sent(model.bind(seed=1).with_fallbacks([model])) == kept
    assert model.get_num_tokens_from_messages(sent(model, tools=[LONG])) <= 4000

    class Answer(BaseModel):
        __doc__ = LONG["description"]

    from langchain.agents.structured_output import ProviderStrategy, ToolStrategy

    for strategy in (ToolStrategy(Answer), ProviderStrategy(Answer)):
        assert model.get_num_tokens_from_messages(sent(model, response_format=strategy)) <= 4000
    other = model.model_copy(update={"model_name": "not-openais"})
    thought = AIMessage([{"type": "reasoning", "reasoning": "word " * 3000}, "<|endoftext|>"])
    assert len(sent(other, [*HISTORY, thought, HumanMessage("So?")])) < len(kept) * 0.6


def test_true_counts_make_the_rendered_prompt_fit(model, tok):
    true = wrap(model, tok, chat_template=template("qwen3"))
    kept = sent(true, tools=corpus.TOOLS)
    assert 4000 < true.get_num_tokens_from_messages([SYSTEM, *kept], corpus.TOOLS) <= 6000
    assert sent(model, counter=true, tools=corpus.TOOLS) == kept


def test_any_counter(model):
    assert 14 <= len(sent(model, budget=21, counter=len)) <= 20
    assert sent(model, counter="gpt-4o") == sent(model)
    for counter in ("approximate", lambda messages: count_tokens_approximately(messages)):
        kept = sent(model, counter=counter, tools=[LONG])
        assert 4000 < count_tokens_approximately([SYSTEM, *kept], tools=[LONG]) <= 6000


@pytest.mark.parametrize("counts_tools", [False, True])
def test_tools_count_once_whether_or_not_a_model_ignores_them(counts_tools):
    class Model(Reader):
        def get_num_tokens_from_messages(self, messages, tools=None):
            return count_tokens_approximately(messages, tools=tools if counts_tools else None)

    kept = sent(Model(), tools=[LONG])
    assert 4000 < count_tokens_approximately([SYSTEM, *kept], tools=[LONG]) <= 6000


def test_what_cannot_fit_and_bad_options_are_named(model):
    with pytest.raises(InputTooLarge, match="more than max_tokens"):
        sent(model, budget=2000, tools=[LONG])
    for options in ({"max_tokens": "9"}, {"step": 25}, {"token_counter": 3}):
        with pytest.raises(InvalidInput, match=next(iter(options))):
            StableWindowMiddleware(**{"max_tokens": 9, **options})
