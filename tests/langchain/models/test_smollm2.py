"""SmolLM2-135M-Instruct for real, in this process and behind llama.cpp, against the stock paths."""

import asyncio

import pytest
import torch
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langchain_openai import ChatOpenAI, OpenAI
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, pipeline

from tests.langchain.models.scripted import reference, stateful
from tests.support import servers, zoo
from tests.support.templates import template
from tokseam import InputTooLarge, InvalidInput
from tokseam_langchain import ChatTokseam, TokseamLLM

GREEDY = {"temperature": 0, "max_tokens": 8}
ASKED = [SystemMessage("Be brief."), HumanMessage("What is the capital of France?")]


@pytest.fixture(scope="module")
def weights():
    # In half precision, a prompt that is prefilled in two parts may round to another token.
    return AutoModelForCausalLM.from_pretrained(zoo.SMOL, dtype=torch.float32)


@pytest.fixture(scope="module", params=["local", "llama.cpp"])
def place(request):
    """The options that put a model there."""
    if request.param == "local":
        where = {"model": request.getfixturevalue("weights")}
    else:
        where = {"model": zoo.SMOL, "base_url": request.getfixturevalue("llama_url")}
    return {**where, **GREEDY, "tokenizer": stateful("smollm2")}


@pytest.fixture(scope="module")
def stock(place):
    """The stock chat model and LLM for the same place."""
    if "base_url" in place:
        options = {"model": zoo.SMOL, "base_url": place["base_url"], "api_key": "none", **GREEDY}
        return ChatOpenAI(**options), OpenAI(**options)
    options = {"max_new_tokens": 8, "do_sample": False, "return_full_text": False}
    pipe = pipeline("text-generation", place["model"], tokenizer=reference("smollm2"), **options)
    llm = HuggingFacePipeline(pipeline=pipe, model_id=zoo.SMOL)
    return ChatHuggingFace(llm=llm, tokenizer=reference("smollm2")), llm


def test_a_greedy_conversation_is_stock_and_its_prefix_is_not_prefilled_again(place, stock):
    model = ChatTokseam(**place)
    first = model.invoke(ASKED)
    assert "Paris" in first.content
    history = [*ASKED, first, HumanMessage("And of Italy?")]
    second = model.invoke(history)
    assert [first.content, second.content] == [stock[0].invoke(h).content for h in (ASKED, history)]
    usage = second.usage_metadata
    assert usage["input_tokens"] == model.get_num_tokens_from_messages(history)
    assert usage["input_token_details"]["cache_read"] > first.usage_metadata["input_tokens"]


def test_a_greedy_completion_is_stock(place, stock):
    result = TokseamLLM(**place).generate(["One, two, three,"])
    assert result.generations[0][0].text == stock[1].invoke("One, two, three,")
    assert result.generations[0][0].generation_info["finish_reason"] == "length"
    assert result.llm_output["token_usage"]["completion_tokens"] == 8


async def test_streams_hold_whole_characters(place):
    llm, prompt = TokseamLLM(**{**place, "max_tokens": 5}), "你好你好你好"
    pieces = list(llm.stream(prompt))
    assert pieces == [piece async for piece in llm.astream(prompt)]
    assert llm.get_num_tokens("！") == 2  # So the fifth token is half of a character.
    assert list(filter(None, pieces)) == ["！", "！"]


async def test_a_stop_sequence_across_tokens_ends_the_reply(place):
    model = ChatTokseam(**place)
    stopped, other = await asyncio.gather(
        model.ainvoke(ASKED, stop=["al of Fr"]), model.ainvoke(ASKED, max_tokens=2)
    )
    assert (stopped.content, stopped.response_metadata["finish_reason"]) == ("The capit", "stop")
    assert stopped.usage_metadata["output_tokens"] == 4
    assert (other.content, other.response_metadata["finish_reason"]) == ("The capital", "length")


def test_an_overlong_prompt_is_refused_and_the_session_stays(place):
    session = stateful("smollm2").session()
    model = ChatTokseam(**{**place, "max_tokens": None}, session=session)
    model.invoke(ASKED, stop=[" of"])
    before = session.ids
    with pytest.raises(ContextOverflowError, match=r"9,0\d\d tokens") as raised:
        model.invoke("word " * 9000)
    assert isinstance(raised.value, InputTooLarge)
    assert session.ids == before and session.text.endswith("assistant\nThe capital")


def test_a_formats_special_tokens_reach_the_parser(place):
    """Made to write <|im_start|>, which this template takes for the start of some reasoning."""
    fields = {"reasoning_content": {"open": "<|im_start|>", "close": "!"}, "content": {}}
    template = {"start_anchor": "<|im_start|>assistant\n", "fields": fields}
    if "base_url" in place:
        forcing = {"logit_bias": [[1, 60]], "presence_penalty": 200, "repeat_last_n": 2}
    else:
        forcing = {"sequence_bias": [[[198, 1], 60.0]]}
    reply = ChatTokseam(**place, response_template=template).invoke(ASKED, max_tokens=3, **forcing)
    assert reply.additional_kwargs["reasoning_content"] and not reply.content


def test_a_name_is_enough_for_a_local_model():
    assert ChatTokseam(model=zoo.SMOL, max_tokens=1, temperature=0).invoke(ASKED).content == "The"


async def test_a_reply_keeps_an_end_that_looks_like_the_start_of_a_stop(place):
    llm, prompt = TokseamLLM(**{**place, "max_tokens": 3}), "One, two, three,"
    stop = [" five hundred"]
    assert llm.invoke(prompt, stop=stop) == await llm.ainvoke(prompt, stop=stop) == " four, five"


def test_the_profile_has_the_context(place):
    context = 4096 if "base_url" in place else 8192
    assert ChatTokseam(**place).profile["max_input_tokens"] == context


async def test_requests_that_fill_llama_cpps_pool_together_may_be_tried_again():
    with servers.Llama(context=256) as server:
        options = {"model": "m", "base_url": server.url, "tokenizer": stateful("smollm2")}
        llm = TokseamLLM(**options, max_retries=0, max_tokens=40, model_kwargs={"ignore_eos": True})
        prompts = [f"{number} " + "word " * 70 for number in range(4)]
        results = await asyncio.gather(*map(llm.ainvoke, prompts), return_exceptions=True)
        errors = [result for result in results if isinstance(result, Exception)]
        assert errors and all(error.is_retryable and "Try again" in str(error) for error in errors)
        with pytest.raises(ContextOverflowError):
            llm.invoke("word " * 300)
        nearly_full = TokseamLLM(**options, model_kwargs={"ignore_eos": True})
        result = nearly_full.generate(["word " * 242])
        assert result.llm_output["token_usage"]["completion_tokens"] >= 12


class Capital(BaseModel):
    """A country's capital."""

    city: str = Field(max_length=20)


@pytest.fixture(scope="module")
def served(llama_url):
    where = {"model": zoo.SMOL, "base_url": llama_url, "tokenizer": stateful("smollm2")}
    return {**where, "temperature": 0, "max_tokens": 150}


@pytest.mark.parametrize("name", ["own", "qwen2_5"])
def test_llama_cpp_gives_valid_structured_output_six_times_of_six(served, name):
    options = {} if name == "own" else {"chat_template": template(name)}
    # The grammar allows the end only after whole JSON, so this only spares the trailing spaces.
    end_soon = {"logit_bias": [[reference("smollm2").eos_token_id, 100]]}
    model = ChatTokseam(**served, chat_template_kwargs=options, model_kwargs=end_soon)
    model = model.with_structured_output(Capital)
    countries = ("France", "Japan", "Kenya", "Peru", "Norway", "Egypt")
    replies = [model.invoke(f"What is the capital of {country}?") for country in countries]
    assert [type(reply) for reply in replies] == [Capital] * 6


def test_llama_cpp_gives_logprobs_and_the_sampled_ids(served):
    reply = ChatTokseam(**served).invoke(ASKED, logprobs=True, top_logprobs=2)
    ids, entries = (reply.response_metadata[key] for key in ("token_ids", "logprobs"))
    assert reference("smollm2").decode(ids) == reply.content + "<|im_end|>"
    assert [len(entry["top_logprobs"]) for entry in entries["content"]] == [2] * len(ids)
    result = TokseamLLM(**served).generate(["One, two,"], max_tokens=2, return_token_ids=True)
    (generation,) = result.generations[0]
    assert reference("smollm2").decode(generation.generation_info["token_ids"]) == generation.text


def test_ids_with_gaps_are_not_passed_off_as_the_sampled_ones(served):
    with pytest.warns(RuntimeWarning, match="only some of the sampled tokens"):
        result = TokseamLLM(**served).generate(["你好你好你好"], max_tokens=4, logprobs=1)
    assert "token_ids" not in result.generations[0][0].generation_info


@pytest.mark.parametrize("option", [{"logprobs": True}, {"response_format": Capital}])
def test_a_local_model_refuses_what_needs_a_server(weights, option):
    with pytest.raises(InvalidInput, match="Pass base_url"):
        ChatTokseam(model=weights, tokenizer=stateful("smollm2")).invoke(ASKED, **option)
