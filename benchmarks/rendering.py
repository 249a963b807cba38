"""One more turn on 1,200 messages with tools: `render_chat` beside `apply_chat_template`.

    python -m benchmarks.rendering [named] [every] [first] [tool_run] [every_tool_run] [normalize]

`named` has the well-known templates, `every` all of trl's that are not for training, and `first`
the cost of a conversation that is seen once. `tool_run` is a step of an agent that has made 200
calls and given no answer yet, `every_tool_run` finds the templates that gain least in such a run,
and `normalize` is a turn with `normalize=True` beside one without. Those three take CPU time,
with the sides in turn.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from statistics import mean, median
from typing import Any

from benchmarks.chat import conversation
from benchmarks.harness import median_ms, table, timed
from tests.support import corpus, templates, zoo
from tokseam import StatefulTokenizer

NAMED = ("qwen3", "qwen3_6", "llama3_1", "glm4moe", "gptoss", "gemma4")
SLOWEST_IN_TOOL_RUNS = ("gptoss", "deepseekv4_1_flash", "muse_glimmer", "qwen3", "qwen3_6")


def options_for(stock: Any, name: str, messages: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """A template that refuses the calls gets the rest, in the first form that it takes."""
    options = {"chat_template": templates.template(name), "add_generation_prompt": True}
    said = [m for m in messages if m["role"] != "tool" and "tool_calls" not in m]
    parts = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in said]
    for form in (messages, said, said[1:], parts[1:]):
        try:
            stock.apply_chat_template(form[:10], tokenize=False, tools=corpus.TOOLS, **options)
        except Exception:
            continue
        return form, {"tools": corpus.TOOLS, **options}
    raise SystemExit(f"{name} takes no form of the conversation.")


def turn(stock: Any, name: str, size: int, timings: int) -> tuple[float, float]:
    """Stock is timed on the last turns only, as one of them can take seconds."""
    tok = StatefulTokenizer(stock)
    messages, options = options_for(stock, name, conversation(0, size + 44))
    ends = [at + 1 for at, m in enumerate(messages) if m["role"] == "user"][-11:]
    theirs, ours = [], []
    for number, end in enumerate(ends):
        seconds, text = timed(tok.render_chat, messages[:end], **options)
        ours.append(seconds)
        if number >= len(ends) - timings:
            seconds, expected = timed(
                stock.apply_chat_template, messages[:end], tokenize=False, **options
            )
            theirs.append(seconds)
            assert text == expected or "strftime_now" in options["chat_template"]
    return median_ms(theirs), median_ms(ours[2:])


def named(stock: Any) -> None:
    rows = []
    for name in NAMED:
        short, long = (turn(stock, name, n, 2 if name == "gemma4" else 9) for n in (300, 1200))
        rows.append([name, *short, *long, long[0] / long[1]])
    header = ["Template", "300: stock", "tokseam", "1,200: stock", "tokseam", "Faster by"]
    table("One more turn, median ms", header, rows)


def every(stock: Any) -> None:
    """The quadratic Gemmas are counted as the one that is measured."""
    names = [name for name in templates.names() if "training" not in name]
    gains = {}
    for name in names:
        if not name.startswith("gemma4_"):
            theirs, ours = turn(stock, name, 1200, 1 if "gemma" in name else 3)
            gains[name] = theirs / ours
    every = [gains.get(name, gains["gemma4"]) for name in names]
    slowest = min(gains, key=gains.__getitem__)
    row = [len(names), median(every), sum(g >= 10 for g in every), slowest, gains[slowest]]
    table("One more turn", ["Templates", "Median gain", "10x or more", "Least", "Its gain"], [row])


def first(stock: Any) -> None:
    tok, rows = StatefulTokenizer(stock), []
    for name in ("smollm2", "llama3_1", "qwen3", "gptoss"):
        row: list[object] = [name]
        for size, rounds in ((6, 200), (14, 200), (102, 40), (1202, 5)):
            messages, options = options_for(stock, name, conversation(1, size))
            theirs, ours = [], []
            for number in range(rounds + 1):
                new = [{**m, "content": f"{number} {size} {m['content']}"} for m in messages]
                ours.append(timed(tok.render_chat, new, **options)[0])
                theirs.append(timed(stock.apply_chat_template, new, tokenize=False, **options)[0])
            row.append(median(ours[1:]) / median(theirs[1:]))
        rows.append(row)
    table("Our time over stock's, by messages", ["Template", "6", "14", "102", "1,202"], rows)


def cpu_timed(call: Callable[..., str], *args: Any, **options: Any) -> tuple[float, str]:
    """The seconds of CPU time that a call took, and its result."""
    started = time.process_time()
    result = call(*args, **options)
    return time.process_time() - started, result


def unanswered_calls(count: int, *, as_json: bool) -> list[dict[str, Any]]:
    """One question, and then calls with their reasoning and results."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Find the bug."}]
    for number in range(count):
        arguments: object = {"path": f"src/file_{number}.py"}
        if as_json:
            arguments = json.dumps(arguments)
        function = {"name": "read_file", "arguments": arguments}
        call = {"id": f"{number:09}", "type": "function", "function": function}
        thought = f"File {number} may have it."
        reply = {"role": "assistant", "content": "", "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": call["id"], "content": f"line {number}\n" * 60}
        messages += [reply | {"reasoning_content": thought, "thinking": thought}, result]
    return messages


def tool_step(stock: Any, name: str, count: int, steps: int) -> tuple[float, float] | None:
    """The mean ms of stock's step and of ours from `count` calls on, or None if calls are refused.

    It is the mean so that a render which records its loops now and then is paid for.
    """
    options = {"chat_template": templates.template(name), "add_generation_prompt": True}
    options["tools"] = corpus.TOOLS
    for as_json in (False, True):
        messages = unanswered_calls(count + steps, as_json=as_json)
        with suppress(Exception):
            stock.apply_chat_template(messages[:5], tokenize=False, **options)
            break
    else:
        return None
    tok = StatefulTokenizer(stock)
    for calls in range(count - 4, count):
        tok.render_chat(messages[: 1 + 2 * calls], **options)
    theirs, ours = [], []
    for calls in range(count, count + steps):
        chat = messages[: 1 + 2 * calls]
        seconds, text = cpu_timed(tok.render_chat, chat, **options)
        ours.append(seconds)
        if (calls - count) % 3:  # Stock's steps are all alike, and can take a second each.
            continue
        seconds, expected = cpu_timed(stock.apply_chat_template, chat, tokenize=False, **options)
        theirs.append(seconds)
        assert text == expected or "strftime_now" in options["chat_template"]
    return 1000 * mean(theirs), 1000 * mean(ours)


def tool_run(stock: Any) -> None:
    """Sixteen steps are one whole cycle of stepping aside and trying again."""
    rows = []
    for name in SLOWEST_IN_TOOL_RUNS:
        step = tool_step(stock, name, 200, 16)
        assert step
        rows.append([name, *step, step[0] / step[1]])
    table("A step after 200 calls, mean ms", ["Template", "Stock", "tokseam", "Faster by"], rows)


def every_tool_run(stock: Any) -> None:
    """Does as `tool_run` under every template, which takes some minutes."""
    names = [name for name in templates.names() if "training" not in name]
    steps = {name: tool_step(stock, name, 200, 16) for name in names}
    gains = {name: step[0] / step[1] for name, step in steps.items() if step}
    rows = [[name, gains[name]] for name in sorted(gains, key=gains.__getitem__)[:10]]
    title = f"A step after 200 calls: the least gains of {len(gains)} templates"
    table(title, ["Template", "Faster by"], rows)


def normalize(stock: Any) -> None:
    """Each side has a tokenizer of its own, so that neither finds the other's render."""
    warnings.filterwarnings("ignore", "The chat template has no place")
    rows = []
    for name in NAMED:
        messages, options = options_for(stock, name, conversation(0, 1300))
        ends = [at + 1 for at, m in enumerate(messages) if m["role"] == "user"][-25:]
        plain, normalizing = StatefulTokenizer(stock), StatefulTokenizer(stock)
        without, with_it = [], []
        for end in ends:
            chat = messages[:end]
            without.append(cpu_timed(plain.render_chat, chat, **options)[0])
            with_it.append(cpu_timed(normalizing.render_chat, chat, normalize=True, **options)[0])
        times = median_ms(without[4:]), median_ms(with_it[4:])
        rows.append([name, *times, times[1] / times[0]])
    header = ["Template", "Without", "With normalize", "Ratio"]
    table("One more turn of render_chat on 1,200 messages, median ms", header, rows)


if __name__ == "__main__":
    tokenizer = zoo.transformers("smollm2")
    parts = {
        part.__name__: part for part in (named, every, first, tool_run, every_tool_run, normalize)
    }
    for part in sys.argv[1:] or parts:
        parts[part](tokenizer)
