"""An app for each cause, and apps with none, through the real SDKs against the stand-in."""

import json
import time
from random import Random

import pytest

import tokseam
from tests.support import corpus, hosted
from tests.support.hosted import clients
from tests.support.hosted.chats import APIS, Chat

SYSTEM = corpus.prose(0, 6000)
TURNS = 6
pytestmark = pytest.mark.full_run


@pytest.fixture(scope="module")
def server():
    with hosted.serve(calls=1, answer_tokens=40) as provider:
        yield provider


@pytest.fixture
def provider(server):
    server.reset()
    server.options.calls = 1
    return server


@pytest.fixture(params=APIS)
def api(request):
    return request.param


def tool(name, description="Looks."):
    schema = {"type": "object", "properties": {"number": {"type": "integer"}}}
    return {"name": name, "description": description, "parameters": schema}


def watched(provider, api, before_turn, turns=TURNS, show_text=False, **options):
    chat = Chat(provider, api, SYSTEM, **options)
    with tokseam.watch_prompts(show_text=show_text) as watch:
        for turn in range(turns):
            before_turn(chat, turn)
            chat.ask(corpus.prose(turn + 1, 1200))
    report = watch.report()
    assert report.calls == len(provider.calls) and report.failures == report.estimated_calls == 0
    assert report.input_tokens == sum(call.tokens for call in provider.calls)
    assert report.cached_tokens == sum(call.read for call in provider.calls)
    return report


def only_break(report):
    (found,) = report.breaks
    assert found.tokens > 0 and found.advice in str(report) and found.place in str(report)
    return found.cause, found.place, found.calls


@pytest.mark.parametrize("stream", [False, True])
def test_an_app_that_only_appends_has_no_break(provider, api, stream):
    report = watched(provider, api, lambda *_: None, tools=[tool("look")], stream=stream)
    assert report.calls == 2 * TURNS and not report.breaks
    assert report.allowed_tokens == report.cached_tokens > 0.7 * report.input_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_clock_in_the_system_prompt(provider, api, stream):
    def tick(chat, turn):
        chat.system = f"The current time is {turn}:00. {SYSTEM}"

    report = watched(provider, api, tick, stream=stream)
    assert only_break(report) == ("system", "System prompt, character 21", TURNS - 1)
    assert report.breaks[0].tokens == sum(call.tokens for call in provider.calls[:-1])
    assert "on every call" in report.breaks[0].advice


def test_the_gain_is_that_of_the_mended_app(provider, api):
    def tick(chat, turn):
        chat.system = f"{turn:02}:00. {SYSTEM}"

    report = watched(provider, api, tick, turns=15)
    broken = sum(call.cost for call in provider.calls)
    provider.reset()
    watched(provider, api, lambda *_: None, turns=15)
    gain = broken / sum(call.cost for call in provider.calls)
    said = float(str(report).partition("about ")[2].partition(" times")[0])
    assert said == pytest.approx(gain, rel=0.2)


@pytest.mark.parametrize(
    ("tools_at", "place"),
    [
        (lambda turn: [tool(f"t{(n + turn) % TURNS}") for n in range(TURNS)], "Tool 1 (t1)"),
        (lambda turn: [tool("look"), tool(f"t{turn}")], "Tool 2 (t1)"),
        (lambda turn: [tool("look"), tool("b", f"{turn} left")], "Tool 2 (b), character"),
    ],
    ids=["order", "set", "text"],
)
def test_changing_tools(provider, api, tools_at, place):
    provider.options.calls = 0
    report = watched(provider, api, lambda chat, turn: setattr(chat, "tools", tools_at(turn)))
    cause, found, calls = only_break(report)
    assert (cause, calls) == ("tools", TURNS - 1) and found.startswith(place)


def test_a_schema_whose_keys_change_order(provider):
    provider.options.calls = 0

    def shuffle(chat, turn):
        names = [f"p{(n + turn) % TURNS}" for n in range(TURNS)]
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        chat.tools = [tool("look") | {"parameters": schema}]

    assert only_break(watched(provider, "chat", shuffle))[::2] == ("tools", TURNS - 1)


@pytest.mark.parametrize("kept", [0, 2])
def test_every_move_of_the_front_is_trimmed(provider, api, kept):
    def trim(chat, turn):
        if turn > 3:
            del chat.history[kept : kept + 2]

    report = watched(provider, api, trim, turns=9)
    assert only_break(report)[::2] == ("trimmed", 5)
    assert "--stable-window" in report.breaks[0].advice


def test_an_edited_message(provider, api):
    def edit(chat, turn):
        if turn > 1:
            chat.history[2] = chat.user_message(f"Notes: {turn}")

    number = 4 if api == "chat" else 3
    place = f"Message {number} (the user's), character 1"
    assert only_break(watched(provider, api, edit)) == ("edited", place, TURNS - 2)


def test_a_message_put_before_the_history(provider, api):
    def insert(chat, turn):
        if turn == 3:
            chat.history[:0] = [chat.user_message("Remember this."), chat.history[1]]

    assert only_break(watched(provider, api, insert))[::2] == ("edited", 1)


def test_context_that_is_taken_out_of_the_question_again(provider, api):
    def forget_context(chat, turn):
        if turn:
            chat.history[-2] = chat.user_message(corpus.prose(turn, 1200)[-1100:])

    assert only_break(watched(provider, api, forget_context))[::2] == ("edited", TURNS - 1)


def test_a_changed_model(provider, api):
    def switch(chat, turn):
        if turn == 3:
            chat.model += "-002"

    assert only_break(watched(provider, api, switch))[::2] == ("model", 1)


def test_claude_without_a_breakpoint(provider):
    report = watched(provider, "anthropic", lambda *_: None, marks=None)
    assert only_break(report)[::2] == ("unmarked", TURNS - 1)


def test_a_moving_breakpoint_is_no_break(provider):
    assert not watched(provider, "anthropic", lambda *_: None, marks="last message").breaks


def test_a_breakpoint_on_the_system_prompt_alone_is_pointed_out(provider):
    report = watched(provider, "anthropic", lambda *_: None, turns=12, marks="system")
    assert not report.breaks and "not asked to cache" in str(report)


@pytest.mark.parametrize("api", ["chat", "anthropic"])
@pytest.mark.parametrize(("pause", "cause"), [(600, "expired"), (0, "unexplained")])
def test_a_miss_with_no_change(provider, monkeypatch, api, pause, cause):
    def wait(chat, turn):
        if turn == 3:
            provider.advance(600)
            now = time.time
            monkeypatch.setattr(time, "time", lambda: now() + pause)

    assert only_break(watched(provider, api, wait))[::2] == (cause, 1)


def test_a_prompt_below_the_least_size_has_no_break(provider, api):
    chat = Chat(provider, api, "", marks=None)
    with tokseam.watch_prompts() as watch:
        for turn in range(4):
            chat.system = f"It is {turn}:00."
            chat.ask("Go on.")
    assert watch.report().calls == 4 and not watch.report().breaks


@pytest.mark.parametrize("seed", range(3))
def test_conversations_that_interleave_fork_retry_and_start_anew(provider, api, seed):
    random, chats = Random(seed), []
    with tokseam.watch_prompts() as watch:
        for _ in range(50):
            action = (
                random.choice(["new", "fork", "retry", "ask", "ask", "ask"]) if chats else "new"
            )
            if action == "new":
                system = random.choice([SYSTEM, f"You serve Ada. {SYSTEM}", f"{SYSTEM} Be kind."])
                tools = random.choice([[], [tool("look")]])
                chats.append(Chat(provider, api, system, tools=tools))
            elif action == "fork":
                chats.append(random.choice(chats).fork(random))
            chat = random.choice(chats) if action in ("ask", "retry") else chats[-1]
            chat.ask(random.choice(["Go on.", "Why?"]), tries=2 if action == "retry" else 1)
    report = watch.report()
    assert report.calls == len(provider.calls) and not report.breaks


def test_one_broken_conversation_is_found_among_sound_ones(provider, api):
    chats = [Chat(provider, api, f"You serve user {number}. {SYSTEM}") for number in range(5)]
    with tokseam.watch_prompts() as watch:
        for turn in range(TURNS):
            chats[2].system = f"{turn}:00. {SYSTEM}"
            for chat in chats:
                chat.ask("Go on.")
    assert only_break(watch.report())[::2] == ("system", TURNS - 1)
    assert str(watch.report()).count(f"{TURNS} calls, ") == len(chats)


def test_a_side_call_is_no_break(provider, api):
    def ask_for_a_title(chat, turn):
        if turn:
            side = Chat(provider, api, "You write titles.")
            side.history = list(chat.history)
            side.ask("Give this a title.")

    assert not watched(provider, api, ask_for_a_title).breaks


def test_a_side_call_hides_no_break(provider, api):
    def tick_and_ask_for_a_title(chat, turn):
        chat.system = f"{turn}:00. {SYSTEM}"
        if turn:
            side = Chat(provider, api, "You write titles.")
            side.history = list(chat.history)
            side.ask("Give this a title.")

    report = watched(provider, api, tick_and_ask_for_a_title)
    assert only_break(report)[::2] == ("system", TURNS - 1)


def test_a_grader_that_has_the_last_word_is_no_break_but_retrieved_context_is(provider, api):
    with tokseam.watch_prompts() as watch:
        for number in range(3):
            chat = Chat(provider, api, SYSTEM)
            chat.ask(f"Question {number}.")
            chat.system = corpus.prose(99, 6000)
            chat.ask("Grade that.")
    assert not watch.report().breaks
    provider.reset()
    report = watched(
        provider, api, lambda chat, turn: setattr(chat, "system", corpus.prose(-turn, 6000))
    )
    assert only_break(report)[::2] == ("system", TURNS - 1)


def test_a_clock_after_the_history_is_no_break(provider):
    def move_the_clock(chat, turn):
        chat.history = [each for each in chat.history if each["content"] != "It is late."]

    chat = Chat(provider, "chat", SYSTEM)
    with tokseam.watch_prompts() as watch:
        for turn in range(TURNS):
            move_the_clock(chat, turn)
            chat.history.append(chat.user_message(corpus.prose(turn, 400)))
            chat.ask("It is late.")
    assert not watch.report().breaks


def test_another_users_resumed_history_is_no_break(provider):
    with tokseam.watch_prompts() as watch:
        Chat(provider, "chat", f"You serve Ann. {SYSTEM}").ask("Hi")
        bob = Chat(provider, "chat", f"You serve Bob. {SYSTEM}")
        bob.history = [bob.user_message("Hi"), {"role": "assistant", "content": "Hello, Bob."}]
        bob.ask("Go on.")
        bob.ask("Go on.")
    assert not watch.report().breaks


def test_text_is_shown_only_when_asked_for_and_only_as_text(provider):
    def tick(chat, turn):
        chat.system = f"{'.' * 99}Secret\x1b[2J\n{turn}{'!' * 99}{SYSTEM}"

    hidden = watched(provider, "chat", tick)
    for output in (str(hidden), repr(hidden), json.dumps(hidden.as_json())):
        assert "Secret" not in output and clients.KEY not in output
    provider.reset()
    shown = watched(provider, "chat", tick, show_text=True)
    assert shown.breaks[0].after == f"{'.' * 49}Secret\x1b[2J\n1{'!' * 59}"
    assert "Secret\\x1b[2J\\n1!" in str(shown) and "\x1b" not in str(shown)
