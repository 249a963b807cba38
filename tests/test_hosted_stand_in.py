"""Each rule of the stand-in for hosted models bites, as the real SDKs see it."""

import threading

import pytest

from tests.support import hosted
from tests.support.hosted import clients

anthropic = pytest.importorskip("anthropic")
openai = pytest.importorskip("openai")
genai = pytest.importorskip("google.genai")

LONG = "Be brief. " * 800
MARK = {"type": "ephemeral"}
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}
LOOK = {"name": "look", "input_schema": SCHEMA}
FUNCTION = {"name": "look", "parameters": SCHEMA}
WEB = {"type": "web_search_20250305", "name": "web_search"}
THINKS = {"thinking": {"type": "adaptive"}}


def user(content="Hello"):
    return {"role": "user", "content": content}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


@pytest.fixture
def provider():
    with hosted.serve() as provider:
        yield provider


class Claude:
    def __init__(self, provider):
        self.provider = provider
        self.api = clients.anthropic(provider).beta.messages

    def send(self, messages, **fields):
        """Returns the record of the call."""
        self.reply = self.api.create(
            model=clients.CLAUDE, max_tokens=9, messages=messages, **fields
        )
        return self.provider.calls[-1]

    def count(self, messages, **fields):
        return self.api.count_tokens(model=clients.CLAUDE, messages=messages, **fields).input_tokens

    def talk(self, replies, messages=None, **fields):
        """Returns the conversation after more replies, each followed by the user's message."""
        messages = messages or [user()]
        for _ in range(replies):
            self.send(messages, **fields)
            content = [block.to_dict() for block in self.reply.content]
            ids = [block["id"] for block in content if block["type"] == "tool_use"]
            results = [{"type": "tool_result", "tool_use_id": each, "content": "1"} for each in ids]
            messages = [*messages, {"role": "assistant", "content": content}, user(results or "On")]
        return messages

    def refuses(self, reason, messages, **fields):
        for request in (self.send, self.count):
            with pytest.raises(anthropic.BadRequestError, match=reason):
                request(messages, **fields)


@pytest.fixture
def claude(provider):
    return Claude(provider)


def without_first_block(messages, *places):
    return [
        message | {"content": message["content"][1:]} if at in places else message
        for at, message in enumerate(messages)
    ]


def test_claude_caches_only_at_a_breakpoint_that_is_far_enough_in(claude):
    assert [claude.send([user(LONG)]).read for _ in range(2)] == [0, 0]
    assert claude.send([user()], cache_control=MARK).written == 0
    first = claude.send([user([text(LONG, cache_control=MARK)])])
    assert first.cost == first.tokens * 1.25
    assert claude.send([user(LONG)], cache_control=MARK).cost == first.tokens * 0.1
    usage = claude.reply.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (0, first.tokens)
    assert claude.send([user(LONG)], cache_control=MARK, tools=[LOOK]).read == 0


@pytest.mark.parametrize(("added", "hits"), [(19, True), (20, False)])
def test_claude_looks_back_twenty_blocks(claude, added, hits):
    claude.send([user(LONG)], cache_control=MARK)
    longer = [user([text(LONG), *[text("More")] * added])]
    assert bool(claude.send(longer, cache_control=MARK).read) == hits


@pytest.mark.parametrize(("ttl", "seconds", "price"), [("5m", 300, 1.25), ("1h", 3600, 2)])
def test_an_entry_expires_unless_it_is_read(provider, claude, ttl, seconds, price):
    prices = []
    for pause in (0, seconds - 1, seconds - 1, seconds):
        provider.advance(pause)
        call = claude.send([user(LONG)], cache_control=MARK | {"ttl": ttl})
        prices.append(call.cost / call.tokens)
    assert prices == pytest.approx([price, 0.1, 0.1, price])


def test_claude_takes_four_breakpoints(claude):
    messages = [user([text("A", cache_control=MARK)] * 4 + [text("B")])]
    claude.send(messages)
    claude.refuses("maximum of 4", messages, cache_control=MARK)


@pytest.mark.parametrize("redact_every", [0, 1])
def test_thinking_is_bound_to_what_came_before_it(provider, claude, redact_every):
    provider.options.redact_every = redact_every
    messages = claude.talk(3, **THINKS)
    assert claude.send([user([text("Hello", cache_control=MARK)]), *messages[1:]]).thinking == 3
    for places in ([1], [5], [1, 5], [1, 3, 5]):
        assert claude.send(without_first_block(messages, *places)).thinking == 3 - len(places)
    claude.refuses("unbroken", without_first_block(messages, 3))
    claude.refuses("different conversation", messages[2:])
    claude.refuses("different conversation", messages, system="New")
    claude.refuses("different conversation", messages, tools=[LOOK])
    remedy = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    assert claude.send(messages[2:], thinking=remedy).thinking == 0
    messages[1]["content"][0]["data" if redact_every else "thinking"] += "!"
    claude.refuses("modified", messages)


def test_thinking_that_was_left_out_cannot_come_back(claude):
    whole = claude.talk(2, **THINKS)
    later = claude.talk(1, without_first_block(whole, 1), **THINKS)
    claude.send(later)
    claude.refuses("come back", whole + later[len(whole) :])


def test_claude_checks_the_order_and_content_of_messages(claude):
    messages = claude.talk(1, tools=[LOOK])
    claude.refuses("needs one tool_result", messages[:2])
    claude.refuses("needs one tool_result", [*messages[:2], user(), messages[2]])
    claude.refuses("Unexpected tool_use_id", messages[2:])
    claude.refuses("first message", messages[1:])
    claude.refuses("non-empty", [user([])])
    claude.refuses("non-empty", [user([text("")])])


def test_a_server_call_is_not_parted_from_its_result(provider, claude):
    provider.options.server_tool = True
    messages = claude.talk(2, tools=[WEB, LOOK])
    assert messages[3]["content"][0]["type"] == "web_search_tool_result"
    claude.send(messages, tools=[WEB, LOOK])
    claude.refuses("no server_tool_use", [user(), *messages[3:]])
    claude.refuses("no corresponding result", without_first_block(messages, 3))
    with pytest.raises(anthropic.BadRequestError, match="Server tools"):
        claude.count([user()], tools=[WEB])


def test_a_deferred_tool_is_counted_once_it_is_loaded(provider, claude):
    search = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    tools = [search, LOOK | {"description": LONG, "defer_loading": True}]
    provider.options.server_tool = True
    messages = claude.talk(2, tools=tools)
    assert provider.calls[0].tokens < 100 < 2000 < provider.calls[1].tokens
    with pytest.raises(anthropic.BadRequestError, match="not available"):
        claude.send([user(), *messages[3:]], tools=tools)


def test_system_messages_add_and_remove_tools(claude):
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": LOOK}}
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "look"}}
    adds, removes = ({"role": "system", "content": [block]} for block in (addition, removal))
    messages = claude.talk(1, [user(), adds])
    assert claude.reply.stop_reason == "tool_use"
    claude.send([*messages, removes])
    assert claude.reply.stop_reason == "end_turn"
    claude.refuses("not available", [user(), *messages[2:]])
    claude.refuses("names no tool", [user(), removes])


def test_claudes_stream_adds_up_to_a_reply_of_the_stated_size(provider, claude):
    provider.options.parallel = 2
    fields = {"tools": [LOOK], **THINKS}
    with claude.api.stream(model=clients.CLAUDE, max_tokens=9, messages=[user()], **fields) as s:
        reply = s.get_final_message()
    _, first, second = reply.content
    assert first.input != second.input
    results = [{"type": "tool_result", "tool_use_id": use.id} for use in (first, second)]
    claude.send([user(), {"role": "assistant", "content": reply.content}, user(results)], **fields)
    before = claude.count([user()], **fields)
    answer = claude.talk(1)[:2]
    assert before == reply.usage.input_tokens
    assert claude.count(answer) - claude.count([user()]) == claude.reply.usage.output_tokens


@pytest.fixture(params=["chat", "responses"])
def gpt(request, provider):
    """Sends messages to either API, checks the type of the reply and returns the record."""
    client = clients.openai(provider)

    def send(model, *messages, **fields):
        if request.param == "chat":
            reply = client.chat.completions.create(model=model, messages=messages, **fields)
            details = reply.usage.prompt_tokens_details
        else:
            reply = client.responses.create(model=model, input=messages, **fields)
            details = reply.usage.input_tokens_details
        type(reply).model_validate(reply.to_dict())
        call = provider.calls[-1]
        assert (details.cached_tokens, details.cache_write_tokens) == (call.read, call.written)
        return call

    return send


def test_an_older_gpt_reads_any_prefix_in_steps(provider, gpt):
    first = gpt("gpt-4o", user(LONG))
    assert first.cost == first.tokens
    assert gpt("gpt-4o", user(LONG[:6000] + "!" * 900)).read == 1408
    assert gpt("gpt-4o", user(LONG[:4000] + "!" * 900)).read == 0
    assert gpt("gpt-4.1", user(LONG)).read == 0
    provider.advance(300)
    assert gpt("gpt-4o", user(LONG)).read == 0


def test_a_newer_gpt_reads_only_up_to_a_breakpoint(provider, gpt):
    first = gpt("gpt-5.6", user(LONG), user("A"))
    assert first.cost == first.tokens * 1.25
    assert gpt("gpt-5.6", user(LONG), user("A"), user("B")).read == first.tokens
    marked = user([text(LONG, prompt_cache_breakpoint={"mode": "explicit"})])
    assert gpt("gpt-5.6", marked, user("C")).read == 0
    provider.advance(1799)
    assert gpt("gpt-5.6", marked, user("D")).read > 2000
    provider.advance(1800)
    assert gpt("gpt-5.6", marked, user("D")).read == 0


def test_openai_pairs_calls_with_their_outputs(provider):
    create = clients.openai(provider).responses.create
    tools = [{"type": "function", **FUNCTION}]
    (call,) = create(model="gpt-4o", input="Hello", tools=tools).output
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "1"}
    create(model="gpt-4o", input=[user(), call, output])
    for half in (call, output):
        with pytest.raises(openai.BadRequestError, match="No tool"):
            create(model="gpt-4o", input=[user(), half])


def test_deepseek_wants_tool_messages_paired_and_the_turns_reasoning_back(provider):
    def send(*messages):
        create = clients.openai(provider).chat.completions.create
        tools = [{"type": "function", "function": FUNCTION}]
        return create(model="deepseek-v4", messages=messages, tools=tools).choices[0].message

    call = send(user()).to_dict()
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "1"}
    bare = call | {"reasoning_content": None}
    send(user(), call, result)
    send(user(), bare, result, user())
    broken = {"reasoning_content": [bare, result], "followed by": [call], "preceding": [result]}
    for reason, messages in broken.items():
        with pytest.raises(openai.BadRequestError, match=reason):
            send(user(), *messages)


@pytest.mark.parametrize("usage", [False, True])
def test_a_chat_stream_can_be_held_and_has_usage_only_on_request(provider, usage):
    provider.options.hold = threading.Event()
    chunks = clients.openai(provider, timeout=5).chat.completions.create(
        model="gpt-4o", messages=[user()], stream=True, stream_options={"include_usage": usage}
    )
    assert next(chunks).choices[0].delta.role == "assistant"
    provider.options.hold.set()
    assert any(chunk.usage for chunk in list(chunks)) == usage


def test_gemini_caches_a_prefix_and_checks_function_calls(provider):
    client = clients.gemini(provider)
    config = {"tools": [{"function_declarations": [FUNCTION]}], "system_instruction": LONG}
    asked = {"role": "user", "parts": [{"text": "Hello"}]}
    result = {"role": "user", "parts": [{"function_response": {"name": "look", "response": {}}}]}

    def send(*contents):
        fields = {"model": clients.GEMINI, "contents": list(contents), "config": config}
        return list(client.models.generate_content_stream(**fields))[-1]

    call = send(asked).candidates[0].content
    assert send(asked, call, result).usage_metadata.cached_content_token_count == 1920
    unsigned = {"role": "model", "parts": [{"function_call": call.parts[0].function_call}]}
    send(asked, unsigned, result, asked)
    for reason, rest in [("signature", [unsigned, result]), ("each", [call]), ("each", [result])]:
        with pytest.raises(genai.errors.ClientError, match=reason):
            send(asked, *rest)
    assert client.models.count_tokens(model=clients.GEMINI, contents=LONG).total_tokens == 2003
    assert (len(provider.counts), len(provider.refusals)) == (1, 3)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("make", "settings", "server_tools"),
    [
        (clients.chat_openai, {}, []),
        (clients.chat_openai, {"use_responses_api": True, "reasoning": {"effort": "low"}}, []),
        (clients.chat_anthropic, THINKS, [WEB]),
        (clients.chat_gemini, {"include_thoughts": True}, []),
    ],
)
def test_a_langchain_agent_keeps_every_rule(make, settings, server_tools, streaming):
    from langchain.agents import create_agent

    def look(query: str) -> str:
        """Looks something up."""
        return query

    with hosted.serve(parallel=2, redact_every=2, server_tool=True) as provider:
        model = make(provider, streaming=streaming, **settings)
        messages = create_agent(model, [look, *server_tools]).invoke({"messages": [user()]})
    assert len({m.content for m in messages["messages"] if m.type == "tool"}) == 3
    assert [(call.status, call.stream) for call in provider.calls] == [(200, streaming)] * 3


def test_it_runs_in_a_process_of_its_own():
    with hosted.spawn(characters_per_token=2) as provider:
        claude = Claude(provider)
        assert claude.send([user(LONG)], cache_control=MARK).written > 4000
        provider.advance(300)
        assert claude.send([user(LONG)], cache_control=MARK).read == 0
        provider.reset()
        assert provider.calls == []
