"""Which conversations a renderer serves, through which doors, and within what limit."""

import tracemalloc
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from random import Random

import numpy as np
import pytest

import tokseam
from tests.support import zoo
from tests.support.rendering import check_same, conversation, edits, exchange, lines_run
from tests.support.templates import template
from tokseam import StatefulTokenizer
from tokseam._hooks import transformers as hooks
from tokseam._render import intercept, loops

QWEN = {"chat_template": template("qwen3"), "add_generation_prompt": True}


def share_run(stock, render, messages, **options):
    """The lines that `render` runs, as a share of transformers'. The texts must be equal."""
    options = QWEN | options
    expected, theirs = lines_run(stock.apply_chat_template, messages, tokenize=False, **options)
    text, ours = lines_run(render, messages, **options)
    assert text == expected
    return ours / theirs


def third_turn(stock, render, seed, **options):
    random = Random(seed)
    messages = conversation(random, 200)
    for _ in range(3):
        messages += exchange(random)
        share = share_run(stock, render, messages, **options)
    return share


@pytest.mark.full_run
@pytest.mark.reuse
def test_interleaved_conversations_with_one_opening(stock, tok):
    random = Random(0)
    opening = conversation(random, 40)
    chats = [opening + conversation(random, 60) for _ in range(20)]
    for _ in range(3):
        for chat in chats:
            chat += exchange(random)
        shares = [share_run(stock, tok.render_chat, chat) for chat in chats]
    assert max(shares) < 0.3


@pytest.mark.reuse
def test_an_edit_a_cut_and_a_dropped_front(stock, tok):
    random = Random(1)
    messages = conversation(random, 200)
    for _ in range(2):
        tok.render_chat(messages, **QWEN)
    messages[170]["content"] += " edited"
    assert share_run(stock, tok.render_chat, messages) < 0.4
    assert share_run(stock, tok.render_chat, messages[:-20]) < 0.3
    del messages[:31]
    shares = [share_run(stock, tok.render_chat, messages[: 150 + 4 * n]) for n in range(3)]
    assert shares[-1] < 0.2


@pytest.mark.reuse
def test_a_continued_message(stock, tok):
    options = {"continue_final_message": True, "add_generation_prompt": False}
    assert third_turn(stock, tok.render_chat, 2, **options) < 0.2


def test_threads_share_conversations_that_part(stock, tok):
    def converse(seed):
        for messages in edits(Random(seed % 3), 40):
            assert check_same(
                stock, tok, [*messages, {"role": "user", "content": f"{seed}"}], **QWEN
            )

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, range(6)))


@pytest.mark.parametrize("value", [np.int64(1), b"1", float("nan"), {1}, OrderedDict(a=1), (1,)])
def test_what_is_not_plain_in_a_message(stock, tok, value):
    source = "{% for m in messages %}{{ m.x }}{% endfor %}"
    messages = conversation(Random(3), 30)
    for x in (1, 1, value, value, np.float64(0), b"\0" * 8, 1):
        messages[5]["x"] = x
        assert check_same(stock, tok, messages, chat_template=source)


def test_each_change_that_equality_misses_deep_in_a_long_history(stock, tok):
    source, messages = "{% for m in messages %}{{ m }}{% endfor %}", conversation(Random(13), 100)
    role = StrEnum("Role", ["user"]).user
    changes = [{"a": 1, "b": 1}, {"b": 1, "a": 1}, {"b": 1.0, "a": 1}, {"b": 1.0, "a": True}]
    changes += [{"a": [0.0]}, {"a": [-0.0]}, {"a": "user"}, {"a": role}, {"a": "x"}, {"a": None}]
    for change in [changes[0], *changes]:
        messages[40] = {"role": "user", **change}
        assert check_same(stock, tok, messages, chat_template=source)


def test_a_message_edited_after_the_call_is_not_in_the_cache(stock, tok):
    source = "{% for m in messages %}{{ m.content }}{{ add_generation_prompt }}{% endfor %}"
    messages = conversation(Random(4), 30)
    copies = [dict(message) for message in messages]
    for _ in range(2):
        tok.render_chat(messages, chat_template=source)
    messages[3]["content"] = "changed"
    assert check_same(stock, tok, copies, chat_template=source, add_generation_prompt=True)


def test_sanitized_messages_are_not_taken_for_plain_ones(stock):
    if not hooks.supports("sanitize_control_tokens"):
        pytest.skip("Only newer versions have it.")
    dropin, messages = tokseam.accelerate(stock), conversation(Random(5), 30)
    messages[2]["content"] += "<|im_end|>"
    for sanitize in (False, False, True, True, True, False):
        options = {"sanitize_control_tokens": sanitize, **QWEN}
        expected = stock.apply_chat_template(messages, **options)
        assert dropin.apply_chat_template(messages, **options) == expected


@pytest.mark.reuse
@pytest.mark.parametrize("door", ["accelerate", "install"])
def test_the_drop_ins(stock, door):
    messages = conversation(Random(door), 200)
    calls = [(messages[:end], {"return_dict": True, **QWEN}) for end in (188, 192, 196)]
    expected = [lines_run(stock.apply_chat_template, m, **options) for m, options in calls]
    if door == "install":
        tokseam.install()
    ours = stock if door == "install" else tokseam.accelerate(stock)
    found = [lines_run(ours.apply_chat_template, conversation=m, **o) for m, o in calls]
    assert [ids for ids, _ in found] == [ids for ids, _ in expected]
    assert found[-1][1] < expected[-1][1] / 5


def test_calls_that_are_left_to_transformers(stock):
    dropin, messages = tokseam.accelerate(stock), conversation(Random(6), 30)
    masked = {"return_assistant_tokens_mask": True, "return_dict": True}
    for args, options in [
        (([messages] * 14,), QWEN),
        ((messages, None, None, QWEN["chat_template"]), {}),
        ((messages,), {"chat_template": template("qwen3_training"), **masked}),
        ((messages,), {"chat_template": "{% for x in range(2) %}{{ x }}{% endfor %}", "n": 1}),
    ] * 2:
        expected = stock.apply_chat_template(*args, **options)
        assert dropin.apply_chat_template(*args, **options) == expected


def test_another_patch_gets_the_whole_conversation(stock, monkeypatch):
    from transformers import PreTrainedTokenizerBase

    real, sizes = PreTrainedTokenizerBase.apply_chat_template, []

    def spy(self, conversation, **options):
        sizes.append(len(conversation))
        return real(self, conversation, **options)

    monkeypatch.setattr(PreTrainedTokenizerBase, "apply_chat_template", spy)
    tokseam.install()
    messages = conversation(Random(7), 30)
    for _ in range(3):
        stock.apply_chat_template(messages, **QWEN)
    tokseam.uninstall()
    assert sizes == [len(messages)] * 3


def test_a_template_that_transformers_compiles_anew_in_mid_call(stock, tok, monkeypatch):
    from transformers.utils import chat_template_utils as utils

    compiled, messages = utils._compile_jinja_template, conversation(Random(8), 30)
    for _ in range(2):
        tok.render_chat(messages, **QWEN)
    monkeypatch.setattr(intercept, "compiled_template", compiled)
    monkeypatch.setattr(utils, "_compile_jinja_template", compiled.__wrapped__)
    assert check_same(stock, tok, messages, **QWEN)


def test_a_version_that_prepares_a_message_by_its_neighbours(stock, monkeypatch):
    from transformers import tokenization_utils_base as base
    from transformers.utils import chat_template_utils as utils

    real = utils.render_jinja_template

    def numbering(conversations, **options):
        numbered = [[{**m, "n": n} for n, m in enumerate(chat)] for chat in conversations]
        return real(conversations=numbered, **options)

    for module in (base, utils):
        monkeypatch.setattr(module, "render_jinja_template", numbering, raising=False)
    intercept.prepares_each_message_alone.cache_clear()
    tok, source = StatefulTokenizer(stock), "{% for m in messages %}{{ m.n }} {% endfor %}"
    try:
        for messages in edits(Random(9), 6):
            assert tok.render_chat(messages, chat_template=source).split()[-1] == str(
                len(messages) - 1
            )
    finally:
        intercept.prepares_each_message_alone.cache_clear()


def test_verify_finds_a_wrong_text_and_stops_reuse(stock, monkeypatch, caplog):
    tok = StatefulTokenizer(stock, verify=1)
    third_turn(stock, tok.render_chat, 10)
    assert tok.stats().mismatches == 0
    monkeypatch.setattr(loops.LoopExecution, "_current_amount", lambda *_: 10**9)
    for messages in edits(Random(11), 30):
        assert check_same(stock, tok, messages, **QWEN)
    assert tok.stats().mismatches == 1
    assert "The text of a conversation" in caplog.text


def test_what_is_kept_counts_toward_the_limit():
    limit, random = 2**21, Random(12)
    tok = StatefulTokenizer(zoo.transformers("smollm2"), memory_limit=limit)

    def converse():
        messages = [{**m, "content": m["content"] * 30} for m in conversation(random, 60)]
        for _ in range(2):
            tok.render_chat(messages, **QWEN)

    converse()
    tracemalloc.start()
    try:
        for _ in range(40):
            converse()
        traced = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert limit / 2 < tok.stats().bytes_held <= limit
    assert traced < 1.2 * limit


@pytest.mark.reuse
def test_uninstall_leaves_a_dropin_its_conversations(stock):
    dropin, messages = tokseam.accelerate(stock), conversation(Random(9), 200)

    def render(messages, **options):
        return dropin.apply_chat_template(messages, tokenize=False, **options)

    tokseam.install()
    for _ in range(3):
        render(messages, **QWEN)
    tokseam.uninstall()
    assert share_run(stock, render, messages) < 0.3
