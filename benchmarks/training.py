"""The CPU time of `training_samples`, beside transformers' `apply_chat_template`.

Each row is new to both, and they take turns row by row. Name `rows` or `growth` to run only that
table: `python -m benchmarks.training rows`.
"""

import json
import re
import sys
import time
import warnings
from typing import Any

from benchmarks.harness import table
from tests.support import corpus, zoo
from tests.support.templates import template
from tokseam import StatefulTokenizer

# Each template, with its model's vocabulary where the tests have that, and else with Qwen's.
VOCABULARIES = {
    "smollm2": "smollm2",
    "llama3_1": "llama3",
    "qwen2_5": "qwen",
    "qwen3": "qwen",
    "glm4moe": "qwen",
    "gptoss": "o200k",
    "gemma4": "qwen",
}
ROWS = 100
WARM_UP_ROWS = 5


def chat(seed: int, count: int, chars: int) -> list[dict[str, Any]]:
    """Returns questions and answers. Half of each answer's characters are its reasoning."""
    messages: list[dict[str, Any]] = []
    for turn in range(count // 2):
        text = corpus.prose(seed * 10_000 + turn, 2 * chars)
        thought, answer = text[chars : chars * 3 // 2], text[chars * 3 // 2 :]
        reply = {"content": answer, "reasoning_content": thought, "thinking": thought}
        messages += [{"role": "user", "content": text[:chars]}, {"role": "assistant", **reply}]
    return messages


def agent(seed: int, count: int, chars: int) -> list[dict[str, Any]]:
    """Returns rounds of a question, a call, its result and an answer."""
    messages = corpus.messages(seed, count + 1, chars)[1:]
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return messages


def measure(
    stock: Any, tok: StatefulTokenizer, rows: list[list[dict[str, Any]]], **options: Any
) -> tuple[float, float, float]:
    """Returns the mean milliseconds of stock and of ours, and the mean number of samples."""
    stock_seconds = our_seconds = 0.0
    sample_count = 0
    for messages in rows:
        started = time.process_time()
        stock.apply_chat_template(messages, return_dict=False, **options)
        between = time.process_time()
        samples = tok.training_samples(messages, **options)
        our_seconds += time.process_time() - between
        stock_seconds += between - started
        sample_count += len(samples)
        prompt = stock.apply_chat_template(
            messages[:-1], add_generation_prompt=True, return_dict=False, **options
        )
        assert samples[-1].ids[: len(prompt)] == prompt
        assert samples[-1].assistant_mask[len(prompt) - 1 : len(prompt) + 1] == [0, 1]
    count = len(rows)
    return stock_seconds * 1000 / count, our_seconds * 1000 / count, sample_count / count


def rows_of_eight() -> None:
    shapes = {"Chat, 150": (chat, 150), "Chat, 600": (chat, 600), "Tools, 600": (agent, 600)}
    lines = []
    for name, vocabulary in VOCABULARIES.items():
        stock = zoo.transformers(vocabulary)
        # A model's own vocabulary has a token for each of its template's tags.
        stock.add_tokens(sorted(set(re.findall(r"<[|/]?[a-z_]+\|?>", template(name)))))
        tok = StatefulTokenizer(stock)
        for number, (label, (make, chars)) in enumerate(shapes.items()):
            options: dict[str, Any] = {"chat_template": template(name)}
            if make is agent:
                options["tools"] = corpus.TOOLS
            rows = [make(1000 * number + seed, 8, chars) for seed in range(WARM_UP_ROWS + ROWS)]
            measure(stock, tok, rows[:WARM_UP_ROWS], **options)
            theirs, ours, samples = measure(stock, tok, rows[WARM_UP_ROWS:], **options)
            lines.append([name, label, samples, theirs, ours, ours / theirs])
    header = ["Template", "Row, characters a message", "Samples", "Stock", "tokseam", "Ratio"]
    table("Rows of eight messages, mean CPU ms", header, lines)


def growth() -> None:
    stock = zoo.transformers("qwen")
    tok = StatefulTokenizer(stock)
    options = {"chat_template": template("qwen2_5"), "tools": corpus.TOOLS}
    measure(stock, tok, [agent(0, 32, 600)], **options)
    lines = []
    for count in (32, 128, 512, 2048):
        theirs, ours, _ = measure(stock, tok, [agent(count, count, 600)], **options)
        lines.append([count, theirs, ours, ours / theirs])
    table("One long sample, CPU ms", ["Messages", "Stock", "tokseam", "Ratio"], lines)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "A reply ends with no stop token")
    tables = {"rows": rows_of_eight, "growth": growth}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
