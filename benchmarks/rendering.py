"""One more turn on 1,200 messages with tools: `render_chat` beside `apply_chat_template`.

    python -m benchmarks.rendering [named] [every] [first]

`named` has the well-known templates, `every` all of trl's that are not for training, and `first`
the cost of a conversation that is seen once.
"""

import sys
from statistics import median
from typing import Any

from benchmarks.chat import conversation
from benchmarks.harness import median_ms, table, timed
from tests.support import corpus, templates, zoo
from tokseam import StatefulTokenizer

NAMED = ("qwen3", "qwen3_6", "llama3_1", "glm4moe", "gptoss", "gemma4")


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


if __name__ == "__main__":
    tokenizer = zoo.transformers("smollm2")
    parts = {part.__name__: part for part in (named, every, first)}
    for part in sys.argv[1:] or parts:
        parts[part](tokenizer)
