"""`StableWindowMemory` in real agents and chat engines: what is sent, and what is stored."""

import copy
import json
import pickle
from itertools import pairwise

import pytest
from llama_index.core import SummaryIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage, ChatResponse, LLMMetadata, MockLLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.tools import ToolSelection

from tests.support import corpus, zoo
from tests.support.stock_work import encoded_by
from tests.support.versions import needs
from tokseam import InputTooLarge, InvalidInput
from tokseam_llama_index import StableWindowMemory

PROMPT = "Be brief. " * 200


def tokens(text):
    return len(zoo.tiktoken("cl100k_base").encode(text))


def read_file(path: str) -> str:
    return corpus.code(int(path.split()[0]), 500)


read_file.__doc__ = "Reads. " * 300


class Model(MockLLM, FunctionCallingLLM):
    """With tools it reads forty files, by long names. Without, it answers at once."""

    sent: list = []  # noqa: RUF012

    @property
    def metadata(self):
        return LLMMetadata(is_chat_model=True, is_function_calling_model=True, context_window=10**6)

    def _prepare_chat_with_tools(self, tools, chat_history=None, **options):
        return {"messages": chat_history, "tools": tools}

    def chat(self, messages, tools=(), **options):
        self.sent.append(list(messages))
        number = len(self.sent)
        if not tools or number > 40:
            return ChatResponse(message=ChatMessage(corpus.prose(number, 600), role="assistant"))
        arguments = json.dumps({"path": f"{number} {corpus.prose(number, 500)}"})
        call = {"id": f"c{number}", "function": {"name": "read_file", "arguments": arguments}}
        reply = ChatMessage(role="assistant", additional_kwargs={"tool_calls": [call]})
        return ChatResponse(message=reply)

    async def achat(self, messages, **options):
        return self.chat(messages, **options)

    def get_tool_calls_from_response(self, response, **options):
        return [
            ToolSelection(
                tool_id=call["id"],
                tool_name="read_file",
                tool_kwargs=json.loads(call["function"]["arguments"]),
            )
            for call in response.message.additional_kwargs.get("tool_calls", ())
        ]


def size(messages):
    calls = [c for m in messages for c in m.additional_kwargs.get("tool_calls", ())]
    texts = [m.content or "" for m in messages] + [c["function"]["arguments"] for c in calls]
    return sum(map(tokens, texts))


def moves(windows):
    return sum(new[: len(old)] != old for old, new in pairwise(windows))


@needs("llama-index-core", "0.14")
@pytest.mark.parametrize("in_workflow", [False, True])
async def test_an_agents_long_run_fits_with_its_prompt_and_tools_and_is_stored_whole(in_workflow):
    async def run(memory):
        model = Model()
        agent = FunctionAgent(llm=model, tools=[read_file], system_prompt=PROMPT, streaming=False)
        runner = AgentWorkflow([agent]) if in_workflow else agent
        for question in ("Mend the parser.", "And then?"):
            await runner.run(question, memory=memory, max_iterations=50)
        return model.sent, memory.get_all()

    whole, expected = await run(ChatMemoryBuffer.from_defaults(token_limit=10**6))
    sent, stored = await run(StableWindowMemory.from_defaults(token_limit=6000))
    assert stored == expected and len(stored) == 84
    for kept, everything in zip(sent, whole, strict=True):
        assert (
            kept[:2] == everything[:2] and kept[2:] == everything[len(everything) - len(kept) + 2 :]
        )
        assert size(kept) + tokens(read_file.__doc__) <= 6000
        assert len(kept) == 2 or kept[2].role == "assistant"
    assert 2 <= moves(sent) <= 7 and len(sent[-1]) > 20


@pytest.mark.parametrize("kind", ["simple", "context"])
async def test_a_chat_engine_fits_with_its_question(kind):
    model, memory = Model(), StableWindowMemory.from_defaults(token_limit=4000)
    options = {"llm": model, "memory": memory}
    if kind == "simple":
        engine = SimpleChatEngine.from_defaults(system_prompt=PROMPT, **options)
    else:
        from llama_index.core import Document

        index = SummaryIndex.from_documents([Document(text="x")])
        engine = ContextChatEngine.from_defaults(index.as_retriever(), **options)
    for number in range(40):
        question = corpus.prose(-number, 400)
        await engine.achat(question) if number % 2 else engine.chat(question)
    assert len(memory.get_all()) == 80 and 3500 < max(map(size, model.sent)) <= 4000
    assert 2 <= moves(model.sent) <= 7


def history():
    said = corpus.messages(1, 120, 400)
    return [ChatMessage(m.pop("content"), role=m.pop("role"), additional_kwargs=m) for m in said]


def test_given_tools_and_prompts_and_reasoning_count():
    def kept(messages, **options):
        return StableWindowMemory.from_defaults(messages, token_limit=3000, **options).get()

    messages = history()
    usual = kept(messages, step=0)
    assert usual[0] == messages[0] and usual[-1] == messages[-1] and 2700 < size(usual) <= 3000
    for options in ({"tools": [read_file]}, {"system_prompt": PROMPT}):
        assert size(kept(messages, step=0, **options)) <= 2400
    messages[-3].additional_kwargs["reasoning_content"] = "word " * 1000
    assert size(kept(messages, step=0)) <= 2000
    assert kept([]) == [] and kept(messages[:3]) == messages[:3]


def test_copies_give_the_same_window():
    memory = StableWindowMemory.from_defaults(
        history(), token_limit=3000, step=0.5, tools=[read_file]
    )
    empty = StableWindowMemory.from_defaults(token_limit=3000, step=0.5, tools=[read_file])
    restored = StableWindowMemory.from_string(empty.to_string())
    restored.set(history())
    for other in (restored, copy.deepcopy(memory), pickle.loads(pickle.dumps(memory))):
        assert type(other) is StableWindowMemory and other.get() == memory.get()


@pytest.mark.reuse
def test_a_turn_encodes_only_what_is_new(cold):
    memory = StableWindowMemory.from_defaults(history(), token_limit=3000)
    memory.get()
    memory.put(ChatMessage("Go on."))
    assert encoded_by(memory.get) < 1000


def test_what_cannot_fit_and_bad_options_are_named():
    with pytest.raises(InputTooLarge):
        StableWindowMemory.from_defaults([ChatMessage(PROMPT)], token_limit=100).get()
    with pytest.raises(InvalidInput, match="step must"):
        StableWindowMemory.from_defaults(token_limit=100, step=25)
