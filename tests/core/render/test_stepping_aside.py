"""The renderer records nothing while resuming does not pay, and comes back when it does."""

from random import Random

import pytest

from tests.support.rendering import check_same, conversation, lines_run
from tests.support.templates import template
from tokseam import StatefulTokenizer
from tokseam._render.diagnose import template_route
from tokseam._render.rewrite import RewrittenTemplate

pytestmark = pytest.mark.usefixtures("still_clock")


def tool_run(count):
    messages = [{"role": "user", "content": "Find it."}]
    for number in range(count):
        call = {"function": {"name": "read", "arguments": {"line": number}}}
        messages.append({"role": "assistant", "thinking": f"Try {number}.", "tool_calls": [call]})
        messages.append({"role": "tool", "content": f"Line {number}"})
    return messages


@pytest.mark.reuse
@pytest.mark.parametrize(("name", "recorded"), [("gptoss", 5), ("qwen3", 20)])
def test_a_tool_run_is_recorded_only_while_that_pays(stock, monkeypatch, name, recorded):
    tok, resume, calls = StatefulTokenizer(stock), RewrittenTemplate.resume, []
    monkeypatch.setattr(RewrittenTemplate, "resume", lambda *a: calls.append(1) or resume(*a))
    for count in range(20, 41):
        assert check_same(stock, tok, tool_run(count), chat_template=template(name))
    assert len(calls) == recorded


@pytest.mark.reuse
def test_resuming_comes_back_after_the_answer(stock):
    tok, options = StatefulTokenizer(stock), {"chat_template": template("gptoss")}
    for count in range(20, 28):
        tok.render_chat(tool_run(count), **options)
    messages = [*tool_run(28), {"role": "assistant", "content": "Found."}]
    messages[2]["content"] = "This was edited while nothing was recorded."
    for turn in range(16):
        messages += conversation(Random(turn), 2, "plain")
        assert check_same(stock, tok, messages, **options)
    messages += conversation(Random(99), 2, "plain")
    _, theirs = lines_run(stock.apply_chat_template, messages, tokenize=False, **options)
    assert lines_run(tok.render_chat, messages, **options)[1] < theirs / 10


@pytest.mark.parametrize(("name", "steps_aside"), [("gptoss", True), ("qwen3", False)])
def test_the_route_says_so(stock, name, steps_aside):
    route, reason = template_route(stock.apply_chat_template, template(name))
    assert (route == "partly incremental") == steps_aside
    assert ("resuming it does not pay" in reason) == steps_aside
