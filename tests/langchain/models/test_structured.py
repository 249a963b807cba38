"""Structured output and logprobs on scripted servers, which answer as each kind's source does."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import HumanMessage
from pydantic import BaseModel, RootModel
from typing_extensions import TypedDict

from tests.langchain.models.scripted import piece, reference, stateful
from tests.langchain.models.test_tools import FORCED, City, added_up, stock_ids, stock_text, weather
from tests.support.templates import template
from tokseam import InvalidInput, ModelError
from tokseam_langchain import TokseamLLM

OSLO = '{"name": "Oslo"}'
ASKED = [{"role": "user", "content": "Where?"}]
REFUSED = (400, '{"error": {"message": "JSON schema conversion failed"}}')


class Town(TypedDict):
    name: str


def be(server, kind):
    server.cards = [{"id": "served", "owned_by": kind, "max_model_len": 4096}]


@pytest.mark.parametrize("kind", ["llamacpp", "vllm", "sglang", "other"])
def test_each_server_gets_the_schema_in_its_own_field(chat, server, kind):
    be(server, kind)
    server.say(OSLO)
    assert chat().with_structured_output(City).invoke("Where?") == City(name="Oslo")
    (body,), schema = server.requests, City.model_json_schema()
    assert body["response_format"]["json_schema"] == {"name": "reply", "schema": schema}
    assert body.get("json_schema") == {"llamacpp": schema}.get(kind)


@pytest.mark.parametrize("family", ["smollm2", *FORCED])
@pytest.mark.parametrize("schema", [Town, {"type": "object", "properties": {"name": {}}}])
async def test_other_schemas_give_a_dict_in_a_stream_too(chat, server, family, schema):
    server.say(OSLO, family)
    model = chat(family).with_structured_output(schema, include_raw=True)
    (result,) = [value async for value in model.astream("Where?")]
    assert result["parsed"] == {"name": "Oslo"}
    assert bool(result["raw"].tool_calls) == (family != "smollm2")
    assert "name" in server.requests[0]["response_format"]["json_schema"]["schema"]["properties"]
    assert "strict" not in server.requests[0]


NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
OF_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
LISTED = {"type": "array", "items": {"type": "string"}}


@pytest.mark.parametrize("family", ["smollm2", "qwen3"])
@pytest.mark.parametrize(("schema", "said"), [(NAMED, OSLO), (OF_STRINGS, OSLO), (LISTED, '["a"]')])
def test_a_schema_reaches_the_server_whole_in_each_of_its_forms(chat, server, family, schema, said):
    named = {"name": "place", "schema": schema, "strict": True}
    for given in (schema, named, {"type": "json_schema", "json_schema": named}):
        server.say(said, family)
        assert chat(family).with_structured_output(given).invoke("Where?") == json.loads(said)
        sent = server.requests[-1]["response_format"]["json_schema"]["schema"]
        assert schema.items() <= sent.items()


def test_only_an_object_can_be_a_call(chat, server):
    server.say('["a"]', "qwen3")
    assert chat("qwen3").with_structured_output(RootModel[list[str]]).invoke("Where?").root == ["a"]
    with pytest.raises(InvalidInput, match="the schema must be one"):
        chat("qwen3").with_structured_output(LISTED, method="function_calling")


@pytest.mark.parametrize("schema", [{"name": "place", "schema": LISTED}, RootModel[list[str]]])
def test_a_list_that_an_earlier_release_took_as_a_call_only_warns(chat, schema):
    with pytest.warns(RuntimeWarning, match="the schema must be one"):
        chat("qwen3").with_structured_output(schema, method="function_calling")


def test_a_schema_in_llama_cpps_own_form_is_sent_in_one_that_all_servers_read(chat, server):
    be(server, "vllm")
    server.say(OSLO)
    chat().invoke("Where?", response_format={"type": "json_object", "schema": NAMED})
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == NAMED


def test_a_call_in_tags_is_constrained_to_json_too(chat, server):
    server.say(OSLO, "qwen3")
    model = chat("qwen3", chat_template_kwargs={"chat_template": template("qwen3_6")})
    assert model.with_structured_output(City).invoke("Where?") == City(name="Oslo")


def test_json_mode_needs_no_schema(chat, server):
    be(server, "llamacpp")
    server.say(OSLO, "qwen3")
    model = chat("qwen3").with_structured_output(method="json_mode")
    assert model.invoke("Where?") == {"name": "Oslo"}
    assert server.requests[0]["json_schema"] == {"type": "object"}
    with pytest.raises(InvalidInput, match="Pass a schema"):
        chat().with_structured_output()


@pytest.mark.parametrize(
    ("family", "name", "end"),
    [
        ("qwen3", "qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3", "qwen3_6", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3", "deepseek_r1_distill", "<think>\n\n</think>\n\n"),
        ("gptoss", "gptoss", "<|start|>assistant<|channel|>final<|message|>"),
        ("llama3_1", "llama3_1", "assistant<|end_header_id|>\n\n"),
    ],
)
def test_a_constrained_answer_starts_after_any_thought(chat, server, family, name, end):
    session, options = stateful(family).session(), {"chat_template": template(name)}
    if name.startswith("deepseek"):
        options["bos_token"] = ""
    model = chat(family, chat_template_kwargs=options).bind(response_format=City)
    server.say(OSLO, family)
    server.say(OSLO, family)
    for reply in (model.invoke("Where?", session=session), added_up(model.stream("Where?"))):
        assert (reply.content, reply.additional_kwargs) == (OSLO, {})
    sent = server.requests[0]["prompt"]
    text = reference(family).decode(sent)
    assert text.endswith(end) and sent == stock_ids(family, text) == server.requests[1]["prompt"]
    assert session.text == text + OSLO
    assert model.get_num_tokens_from_messages([HumanMessage("Where?")]) == len(sent)


def test_a_server_that_ignores_the_schema_is_warned_of(chat, server):
    llm = TokseamLLM(model="served", base_url=server.url, tokenizer=stateful("smollm2"))
    for model, said in ((chat(), "In Oslo."), (chat(), '{"city": "Oslo"}'), (llm, "Oslo")):
        server.say(said)
        with pytest.warns(RuntimeWarning, match="ignored the JSON schema"):
            model.invoke("Where?", response_format=City)
    for family in ("smollm2", "qwen3"):
        server.say("In Oslo.", family)
        with pytest.warns(RuntimeWarning, match="ignored"), pytest.raises(OutputParserException):
            chat(family).with_structured_output(City).invoke("Where?")


def test_an_unconstrained_call_is_still_read_and_is_logged(chat, server, caplog):
    server.say(FORCED["qwen3"][1], "qwen3")
    assert chat("qwen3").with_structured_output(City).invoke("Where?") == City(name="Oslo")
    assert "did not constrain" in caplog.text


def test_an_answer_that_is_cut_off_is_not_completed(chat, server):
    server.say('{"name": "Os', reason="length")
    with pytest.raises(OutputParserException, match="'length'"):
        chat().with_structured_output(Town).invoke("Where?")


async def test_a_refused_schema_is_dropped_only_where_the_reply_can_do_without(chat, server):
    server.script.append(REFUSED)
    server.say(FORCED["qwen3"][1], "qwen3")
    with pytest.warns(RuntimeWarning, match="not constrained"):
        assert await chat("qwen3").with_structured_output(City).ainvoke("Where?")
    assert ["response_format" in body for body in server.requests] == [True, False]
    server.script.append(REFUSED)
    with pytest.raises(ModelError, match="conversion failed"):
        chat().with_structured_output(City).invoke("Where?")


@pytest.mark.parametrize("family", ["smollm2", "qwen3"])
def test_an_agents_response_format_is_constrained(chat, server, family):
    server.say(OSLO, family)
    agent = create_agent(chat(family), response_format=City)
    assert agent.invoke({"messages": "Where?"})["structured_response"] == City(name="Oslo")
    assert "response_format" in server.requests[0]


def test_tools_are_constrained_only_on_request(chat, server):
    for strict in (None, True):
        server.say('{"city": "Oslo"}', "gptoss")
        chat("gptoss").bind_tools([weather], tool_choice="any", strict=strict).invoke("Where?")
    assert ["response_format" in body for body in server.requests] == [False, True]
    with pytest.warns(RuntimeWarning, match="strict has no effect"):
        chat("qwen3").bind_tools([weather], strict=True)
    server.say(OSLO, "qwen3")
    with pytest.warns(RuntimeWarning, match="does not go with tools"):
        chat("qwen3").bind_tools([weather], response_format=City).invoke("Where?")
    assert server.requests[2]["prompt"] == stock_ids("qwen3", stock_text("qwen3", ASKED, [weather]))


def test_a_recursive_schema_is_sent_whole(chat, server):
    class Tree(BaseModel):
        children: list["Tree"]

    server.say('{"children": [{"children": []}]}')
    assert chat().with_structured_output(Tree).invoke("Draw.").children == [Tree(children=[])]
    assert "$defs" in server.requests[0]["response_format"]["json_schema"]["schema"]


@pytest.mark.parametrize("kind", ["llamacpp", "vllm"])
def test_a_field_that_the_server_drops_is_warned_of(chat, server, kind):
    be(server, kind)
    server.say("A")
    with pytest.warns(RuntimeWarning, match="guided_json has no effect"):
        chat().invoke("Hi", extra_body={"guided_json": {}})


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_logprobs_in_parallel_lists_arrive_in_the_chat_apis_form(chat, server, kind):
    be(server, kind)
    events = [piece("A"), piece("B", "stop")]
    for id_, event in enumerate(events):
        text = event["choices"][0]["text"]
        lists = {"tokens": [text], "token_logprobs": [-2], "top_logprobs": [{text: -2, "C": -1}]}
        event["choices"][0].update(logprobs=lists, token_ids=[id_])
    server.script += [events, events]
    model = chat().bind(logprobs=True, top_logprobs=1)
    top = [{"token": "C", "logprob": -1}]
    entries = [{"token": text, "logprob": -2, "top_logprobs": top} for text in "AB"]
    for reply in (model.invoke("Hi"), added_up(model.stream("Hi"))):
        assert reply.response_metadata["logprobs"] == {"content": entries}
        assert reply.response_metadata["token_ids"] == [0, 1]
    body = server.requests[0]
    assert repr((body["logprobs"], body["return_token_ids"])) == "(1, True)"


def test_logprobs_that_do_not_come_are_warned_of(chat, server):
    server.say("A")
    with pytest.warns(RuntimeWarning, match="sent no logprobs"):
        assert "logprobs" not in chat().invoke("Hi", logprobs=True).response_metadata
