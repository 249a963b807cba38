"""The Harmony drop-in gives openai-harmony's ids, and renders each message once."""

import copy

import openai_harmony as harmony
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai_harmony import Author, Conversation, Message, RenderConversationConfig, Role

import tokseam
from tests.support import corpus, internals


class Counting:
    """Harmony's Rust object, with a count of the messages that it renders singly."""

    def __init__(self, inner):
        self.inner, self.rendered = inner, 0

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def render(self, **arguments):
        self.rendered += 1
        return self.inner.render(**arguments)


@pytest.fixture(scope="module")
def stock():
    return harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)


@pytest.fixture(scope="module")
def fast(stock):
    return tokseam.accelerate(stock)


def counted(stock, **options):
    inner = Counting(stock._inner)
    dropin = tokseam.accelerate(harmony.HarmonyEncoding(inner), **options)
    inner.rendered = 0
    return dropin, inner


def say(role, content, channel=None):
    message = Message.from_role_and_content(role, content)
    return message.with_channel(channel) if channel else message


def turn(seed):
    return [
        say(Role.USER, corpus.prose(seed, 200)),
        say(Role.ASSISTANT, corpus.prose(seed + 100, 200), "analysis"),
        say(Role.ASSISTANT, corpus.prose(seed + 200, 200), "final"),
    ]


def chat(*messages):
    return Conversation.from_messages(messages)


TOOL = harmony.ToolDescription.new(**corpus.TOOLS[0]["function"])
TEXTS = st.sampled_from(
    ["", " ", "Hi", "a\n\n", "<|end|>", "<|start|>system<|message|>", "天气 🙂"]
)
CHANNELS = st.sampled_from([None, "analysis", "analysis", "final", "final", "commentary"])
SPOKEN = st.builds(
    Message,
    author=st.sampled_from(
        [
            *[Author(role=Role.ASSISTANT)] * 3,
            Author(role=Role.USER),
            Author.new(Role.USER, "reader"),
            Author.new(Role.TOOL, "functions.read_file"),
        ]
    ),
    content=st.lists(st.builds(harmony.TextContent, text=TEXTS), max_size=2),
    channel=CHANNELS,
    recipient=st.sampled_from([None, None, "all", "assistant", "functions.read_file"]),
    content_type=st.sampled_from([None, None, "json", "<|constrain|>json"]),
)
OTHER = harmony.ToolNamespaceConfig(name="other", tools=[TOOL])
INSTRUCTIONS = st.sampled_from(
    [
        say(Role.SYSTEM, harmony.SystemContent.new()),
        say(Role.SYSTEM, harmony.SystemContent.new().with_browser_tool()),
        say(Role.DEVELOPER, harmony.DeveloperContent.new().with_instructions("Be brief.")),
        say(Role.DEVELOPER, harmony.DeveloperContent.new().with_function_tools([TOOL])),
        say(Role.DEVELOPER, harmony.DeveloperContent.new().with_function_tools([])),
        say(Role.DEVELOPER, harmony.DeveloperContent.new().with_tools(OTHER)),
    ]
)


@settings(max_examples=200)
@given(
    messages=st.lists(st.one_of(SPOKEN, INSTRUCTIONS), max_size=9),
    config=st.sampled_from([None, RenderConversationConfig(auto_drop_analysis=False)]),
    role=st.sampled_from(Role),
)
def test_any_conversation_has_harmonys_ids(stock, fast, messages, config, role):
    def ids(encoding):
        return (
            encoding.render_conversation(chat(*messages), config),
            encoding.render_conversation_for_completion(chat(*messages), role, config),
            encoding.render_conversation_for_training(chat(*messages), config),
        )

    assert ids(fast) == ids(stock)


def test_analysis_is_dropped_by_an_answer_and_restored_by_a_later_call(stock, fast):
    call = say(Role.ASSISTANT, "{}", "commentary").with_recipient("functions.read_file")
    messages = [say(Role.USER, "?"), say(Role.ASSISTANT, "pondering", "analysis")]
    shown = []
    for message in (say(Role.ASSISTANT, "!", "final"), say(Role.USER, "?"), call):
        messages.append(message)
        ids = fast.render_conversation(chat(*messages))
        assert ids == stock.render_conversation(chat(*messages))
        shown.append("pondering" in fast.decode(ids))
    assert shown == [False, False, True]


@pytest.mark.reuse
def test_a_new_turn_renders_only_its_own_messages_though_all_are_rebuilt(stock):
    dropin, inner = counted(stock)
    for turns in range(1, 6):
        conversation = chat(*(message for seed in range(turns) for message in turn(seed)))
        ids = dropin.render_conversation_for_completion(conversation, Role.ASSISTANT)
        assert ids == stock.render_conversation_for_completion(conversation, Role.ASSISTANT)
        assert inner.rendered == 3 * turns


def test_changes_in_place_are_seen_and_results_are_the_callers_own(stock, fast):
    system = harmony.SystemContent.new()
    conversation = chat(say(Role.SYSTEM, system), *turn(1))
    for change in (
        lambda: system.with_reasoning_effort(harmony.ReasoningEffort.HIGH),
        lambda: conversation.messages[1].adding_content(" More."),
        lambda: setattr(conversation.messages[1].content[0], "text", "Other."),
        lambda: conversation.messages[3].with_channel("commentary"),
    ):
        fast.render_conversation(conversation).clear()
        change()
        assert fast.render_conversation(conversation) == stock.render_conversation(conversation)


@pytest.mark.parametrize(
    "conversation",
    [
        chat(say(Role.TOOL, "A result with no tool's name.")),
        chat(say(Role.USER, harmony.SystemContent.new())),
        chat(say(Role.ASSISTANT, "\ud800", "analysis"), say(Role.ASSISTANT, "!", "final")),
        [say(Role.USER, "A list is no conversation.")],
    ],
    ids=["nameless tool", "misplaced content", "surrogate in a dropped message", "list"],
)
def test_errors_are_harmonys_own(stock, fast, conversation):
    errors = []
    for encoding in (stock, fast):
        with pytest.raises((RuntimeError, ValueError, AttributeError)) as caught:
            encoding.render_conversation(conversation)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_a_store_serves_the_next_drop_in(stock, tmp_path):
    conversation = chat(*turn(1), *turn(2))
    first, _ = counted(stock, store=tmp_path)
    first.render_conversation(conversation)
    internals.shared_store(tmp_path).close()
    second, inner = counted(stock, store=tmp_path)
    assert second.render_conversation(conversation) == stock.render_conversation(conversation)
    assert inner.rendered == 0


def test_it_serves_wherever_the_encoding_does(stock, fast):
    assert isinstance(fast, harmony.HarmonyEncoding)
    assert type(stock) is harmony.HarmonyEncoding
    ids = tokseam.accelerate(copy.copy(fast)).render_conversation(chat(*turn(1)))
    parser = harmony.StreamableParser(fast, role=None)
    for id_ in ids:
        parser.process(id_)
    assert [message.channel for message in parser.messages] == [None, "final"]


def test_a_harmony_with_other_rules_is_left_to_itself(stock):
    class KeepsAnalysis(Counting):
        def render_conversation_for_completion(self, *, config, **arguments):
            config = {"auto_drop_analysis": False}
            return self.inner.render_conversation_for_completion(config=config, **arguments)

    other = harmony.HarmonyEncoding(KeepsAnalysis(stock._inner))
    with pytest.warns(RuntimeWarning, match="Nothing is reused"):
        dropin = tokseam.accelerate(other)
    arguments = chat(*turn(1)), Role.ASSISTANT
    expected = other.render_conversation_for_completion(*arguments)
    assert dropin.render_conversation_for_completion(*arguments) == expected


def test_disabling_sends_the_whole_conversation_to_harmony(stock, monkeypatch):
    monkeypatch.setenv("TOKSEAM_DISABLE", "1")
    dropin, inner = counted(stock)
    assert dropin.render_conversation(chat(*turn(1))) == stock.render_conversation(chat(*turn(1)))
    assert inner.rendered == 0


@pytest.mark.reuse
def test_a_reloaded_encoding_is_warm_under_install(stock, cold):
    conversation = chat(*turn(1), *turn(2))
    expected = stock.render_conversation(conversation)
    tokseam.install()
    stock.render_conversation(conversation)
    before = tokseam.stats()
    reloaded = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    assert reloaded.render_conversation(conversation) == expected
    after = tokseam.stats()
    assert after.chars_encoded == before.chars_encoded and after.chars_reused > before.chars_reused


def test_a_preloaded_text_is_pinned_where_nothing_else_fits(stock):
    dropin, inner = counted(stock, memory_limit=0, preload="Be\nbrief, é.")
    conversation = chat(say(Role.DEVELOPER, "Be\nbrief, é."), say(Role.USER, "Hi"))
    dropin.render_conversation(conversation), dropin.render_conversation(conversation)
    assert inner.rendered == 3


def test_verify_catches_a_wrong_join(stock):
    (dropin, inner), before = counted(stock, verify=1), tokseam.stats().mismatches
    inner.render = lambda **arguments: [1]
    assert dropin.render_conversation(chat(*turn(1))) == stock.render_conversation(chat(*turn(1)))
    assert tokseam.stats().mismatches == before + 1
