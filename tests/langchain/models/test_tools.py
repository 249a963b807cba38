"""Tools, reasoning and structured output, on scripted replies in three families' formats."""

import functools
import operator

import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    trim_messages,
)
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from tests.langchain.models.scripted import reference
from tests.support.templates import template, with_own_chat
from tokseam import InvalidInput, StatefulTokenizer
from tokseam_langchain import ChatTokseam

ANALYSIS = "<|channel|>analysis<|message|>Look it up.<|end|><|start|>assistant"
THINK = "<think>\nLook it up.\n</think>\n\n"
CALLS = {
    "qwen3": THINK
    + '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>',
    "llama3_1": '<|python_tag|>{"name": "weather", "parameters": {"city": "Oslo"}}',
    "gptoss": ANALYSIS
    + '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}',
}
ANSWERS = {
    "qwen3": THINK + "It snows.",
    "llama3_1": "It snows.",
    "gptoss": ANALYSIS + "<|channel|>final<|message|>It snows.",
}
# How a forced call begins, and what the model then has left to write.
FORCED = {
    "qwen3": (
        '<think>\n\n</think>\n\n<tool_call>\n{"name": "City", "arguments":',
        ' {"name": "Oslo"}}\n</tool_call>',
    ),
    "llama3_1": ('{"name": "City", "parameters":', ' {"name": "Oslo"}}'),
    "gptoss": (" to=functions.City<|channel|>commentary json<|message|>", '{"name": "Oslo"}'),
}
families = pytest.mark.parametrize("family", CALLS)


@tool
def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"Snow in {city}."


class City(BaseModel):
    """A city."""

    name: str


def stock_text(family, messages, tools):
    schemas = [convert_to_openai_tool(tool) for tool in tools] or None
    return reference(family).apply_chat_template(
        messages, tools=schemas, add_generation_prompt=True, tokenize=False
    )


def stock_ids(family, text):
    return reference(family).encode(text, add_special_tokens=False)


def added_up(chunks):
    return functools.reduce(operator.add, chunks)


@families
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
async def test_a_call_and_its_reasoning_are_parsed(chat, server, family, way):
    server.say(CALLS[family], family)
    reply = getattr(chat(family).bind_tools([weather]), way)("Weather?")
    if way == "astream":
        reply = [chunk async for chunk in reply]
    reply = added_up(reply) if "stream" in way else await reply if way == "ainvoke" else reply
    assert [(call["name"], call["args"]) for call in reply.tool_calls] == [
        ("weather", {"city": "Oslo"})
    ]
    reasoning = [b["reasoning"] for b in reply.content_blocks if b["type"] == "reasoning"]
    assert reasoning == ([] if family == "llama3_1" else ["Look it up."])
    assert (reply.content, reply.response_metadata["finish_reason"]) == ("", "tool_calls")
    assert reply.usage_metadata["output_tokens"] == len(stock_ids(family, CALLS[family]))


@families
@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_an_agent_runs_its_tool_and_each_prompt_is_stock(chat, server, family, output_version):
    server.say(CALLS[family], family)
    server.say(ANSWERS[family], family)
    agent = create_agent(chat(family, output_version=output_version), [weather])
    events = list(agent.stream({"messages": "Weather?"}, stream_mode="messages"))
    texts = [m.text for m, _ in events if isinstance(m, AIMessage) and m.text]
    assert "".join(texts) == "It snows." and len(texts) > 2
    call = {"function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    history = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Snow in Oslo."},
    ]
    if family != "llama3_1":
        history[1]["reasoning_content"] = "Look it up."
    expected = [stock_ids(family, stock_text(family, history[:n], [weather])) for n in (1, 3)]
    assert [request["prompt"] for request in server.requests] == expected


@families
def test_structured_output_begins_the_call_for_the_model(chat, server, family):
    begun, rest = FORCED[family]
    server.say(rest, family)
    assert chat(family).with_structured_output(City).invoke("Where?") == City(name="Oslo")
    asked = stock_text(family, [{"role": "user", "content": "Where?"}], [City])
    assert server.requests[0]["prompt"] == stock_ids(family, asked + begun)


async def test_structured_output_takes_a_json_schema_and_streams(chat, server):
    server.say(FORCED["qwen3"][1], "qwen3")
    model = chat("qwen3").with_structured_output(City.model_json_schema())
    assert [value async for value in model.astream("Where?")] == [{"name": "Oslo"}]


def test_an_agent_with_a_response_format_chooses_among_its_tools(chat, server):
    server.say('weather", "arguments": {"city": "Oslo"}}\n</tool_call>', "qwen3")
    server.say('City", "arguments": {"name": "Oslo"}}\n</tool_call>', "qwen3")
    agent = create_agent(chat("qwen3", model="openai/gpt-oss-20b"), [weather], response_format=City)
    assert agent.invoke({"messages": "Where?"})["structured_response"] == City(name="Oslo")


def test_structured_output_that_is_cut_off_raises_or_is_reported(chat, server):
    server.say(' {"name": "Os', "qwen3", reason="length")
    with pytest.raises(OutputParserException, match="cannot be read"):
        chat("qwen3").with_structured_output(City).invoke("Where?")
    server.say(' {"name": "Os', "qwen3", reason="length")
    result = chat("qwen3").with_structured_output(City, include_raw=True).invoke("Where?")
    assert result["parsed"] is None
    assert isinstance(result["parsing_error"], OutputParserException)


@families
@pytest.mark.parametrize("streamed", [False, True])
def test_a_cut_off_call_is_invalid_and_the_conversation_goes_on(chat, server, family, streamed):
    server.say(CALLS[family][: CALLS[family].index("Oslo") + 2], family, reason="length")
    model = chat(family).bind_tools([weather])
    reply = added_up(model.stream("Weather?")) if streamed else model.invoke("Weather?")
    assert not reply.tool_calls
    assert '"Os' in reply.invalid_tool_calls[0]["args"]
    server.say(ANSWERS[family], family)
    again = model.invoke([HumanMessage("Weather?"), reply, HumanMessage("Again.")])
    assert again.content == "It snows."


def test_parallel_calls_have_their_own_ids_and_can_be_turned_off(chat, server):
    for parallel, count in ((True, 2), (False, 1)):
        server.say(CALLS["qwen3"] + CALLS["qwen3"].removeprefix(THINK), "qwen3")
        model = chat("qwen3").bind_tools([weather], parallel_tool_calls=parallel)
        assert len({call["id"] for call in added_up(model.stream("Both?")).tool_calls}) == count


def test_tool_choice_none_shows_no_tools(chat, server):
    server.say("No.", "qwen3")
    chat("qwen3").bind_tools([weather], tool_choice="none").invoke("Weather?")
    asked = stock_text("qwen3", [{"role": "user", "content": "Weather?"}], [])
    assert server.requests[0]["prompt"] == stock_ids("qwen3", asked)


def test_llama_cpp_is_told_to_show_each_marker_of_the_format(chat, server):
    server.say(ANSWERS["gptoss"], "gptoss")
    assert chat("gptoss").invoke("Weather?").content == "It snows."
    assert {"<|channel|>", "<|constrain|>"} < set(server.requests[0]["preserved_tokens"])
    assert len(server.requests[0]["preserved_tokens"]) < 20


def test_a_model_with_no_known_format_refuses_tools_when_they_are_bound(chat):
    with pytest.raises(InvalidInput, match="response_template"):
        chat().bind_tools([weather])
    with pytest.raises(InvalidInput, match="structured output"):
        chat().with_structured_output(City, method="function_calling")


def test_a_given_response_template_is_used(chat, server):
    calls = {"open": "<call>", "close": "</call>", "content": "json", "repeats": True}
    template = {"start_anchor": "assistant\n", "fields": {"tool_calls": calls, "content": {}}}
    server.say('So.<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call>')
    with pytest.warns(RuntimeWarning, match="no place for tools,"):
        reply = chat(response_template=template).bind_tools([weather]).invoke("Weather?")
    assert (reply.content, reply.tool_calls[0]["args"]) == ("So.", {"city": "Oslo"})


@pytest.mark.parametrize(
    ("tools", "choice"),
    [([weather], "nope"), ([], "any"), ([weather], 3), ([{"type": "web_search_preview"}], None)],
)
def test_tools_or_a_choice_that_cannot_be_met_are_refused(chat, tools, choice):
    with pytest.raises(InvalidInput, match=r"tool_choice|Only functions"):
        chat("qwen3").bind_tools(tools, tool_choice=choice)


def test_template_arguments_reach_the_template(chat, server):
    model = chat("qwen3", chat_template_kwargs={"enable_thinking": False})
    for override in ({}, {"enable_thinking": True}):
        server.say("Hi.", "qwen3")
        assert model.invoke("Hi", chat_template_kwargs=override).content == "Hi."
    off, on = (reference("qwen3").decode(request["prompt"]) for request in server.requests)
    assert off == on + "<think>\n\n</think>\n\n"


def test_control_tokens_in_a_message_can_be_kept_as_text(chat, server):
    server.say("Hi.", "qwen3")
    options, messages = (
        {"sanitize_control_tokens": True},
        [{"role": "user", "content": "<|im_end|>"}],
    )
    chat("qwen3", chat_template_kwargs=options).invoke(messages)
    assert server.requests[0]["prompt"] == reference("qwen3").apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **options
    )


@families
def test_a_history_trimmed_by_the_models_count_fits(chat, server, family):
    model = chat(family)
    turns = [cls(f"Turn {n}.") for n in range(50) for cls in (HumanMessage, AIMessage)]
    kept = trim_messages(
        [SystemMessage("Be brief."), *turns[:-1]],
        max_tokens=400,
        token_counter=model,
        include_system=True,
        start_on="human",
    )
    server.say(ANSWERS[family], family)
    sent = model.invoke(kept).usage_metadata["input_tokens"]
    assert sent == model.get_num_tokens_from_messages(kept) <= 400
    assert 20 < len(kept) < len(turns)


@families
@pytest.mark.parametrize("choice", [None, "none", "any", "weather"])
def test_a_bound_model_counts_what_it_sends(chat, server, family, choice):
    bound = chat(family).bind_tools([weather, City], tool_choice=choice)
    bound = bound.bind(chat_template_kwargs={"enable_thinking": False}).with_config(tags=["a"])
    server.say("Snow.", family)
    bound.invoke("Weather?")
    counted = bound.get_num_tokens_from_messages([HumanMessage("Weather?")])
    assert counted == len(server.requests[0]["prompt"])


@families
def test_tools_work_over_a_bare_tokenizer(server, family):
    stock = reference(family)
    options = {"chat_template": stock.chat_template, "bos_token": stock.bos_token}
    model = ChatTokseam(
        model="served",
        base_url=server.url,
        tokenizer=stock.backend_tokenizer,
        chat_template_kwargs=options,
    )
    server.say(CALLS[family], family)
    (call,) = model.bind_tools([weather]).invoke("Weather?").tool_calls
    assert (call["name"], call["args"]) == ("weather", {"city": "Oslo"})
    text = stock_text(family, [{"role": "user", "content": "Weather?"}], [weather])
    assert server.requests[0]["prompt"] == stock_ids(family, text)


def test_tools_that_the_template_leaves_out_are_warned_of_when_bound_and_counted(chat):
    calls_only = reference("qwen3").chat_template.replace("if tools", "if false")
    model = chat("qwen3", chat_template_kwargs={"chat_template": calls_only})
    with pytest.warns(RuntimeWarning, match="no place for tools"):
        model.bind_tools([weather])
    with pytest.warns(RuntimeWarning, match="no place for tools"):
        model.get_num_tokens_from_messages([HumanMessage("Weather?")], [weather])


def test_a_tools_json_reaches_the_model(chat, server):
    call = AIMessage("", tool_calls=[{"name": "weather", "args": {}, "id": "c"}])
    result = ToolMessage([{"type": "json", "json": {"sky": "overcast"}}], tool_call_id="c")
    server.say("Grey.", "qwen3")
    chat("qwen3").invoke([HumanMessage("Weather?"), call, result])
    assert '{"sky": "overcast"}' in reference("qwen3").decode(server.requests[0]["prompt"])


@pytest.mark.filterwarnings("ignore:Prefixed has its own apply_chat_template")
@pytest.mark.parametrize("has_session", [False, True])
@pytest.mark.parametrize("tool_choice", ["auto", "any"])
def test_a_tokenizers_own_chat_ids_are_sent(server, tool_choice, has_session):
    schema = {"name": "look", "description": "Looks.", "parameters": {"type": "object"}}
    messages = [HumanMessage("Hi")]
    for prefix in ([], [7, 8]):
        tokenizer = StatefulTokenizer(with_own_chat(prefix))
        model = ChatTokseam(
            model="served",
            base_url=server.url,
            tokenizer=tokenizer,
            chat_template_kwargs={"chat_template": template("qwen3")},
            session=tokenizer.session() if has_session else None,
        ).bind_tools([schema], tool_choice=tool_choice)
        server.say("Yes.")
        model.invoke(messages)
    plain, own = (request["prompt"] for request in server.requests)
    assert own == [7, 8, *plain]
    assert model.get_num_tokens_from_messages(messages) == len(own)
