"""A new turn through `encode_chat`, beside transformers' `apply_chat_template`.

Every template is run over Qwen's vocabulary, so that only the template differs between rows.
Name templates to run only those: `python -m benchmarks.chat qwen3`.
"""

import json
import sys
from typing import Any

from benchmarks.harness import median_ms, table, timed
from tests.support import corpus, zoo
from tests.support.templates import template
from tokseam import StatefulTokenizer

TEMPLATES = ("qwen3", "llama3_1", "gptoss", "glm4moe", "gemma4")
TURNS = {300: 9, 1200: 3}
CHARS_EACH = 2220  # Tool calls have no text, so 300 messages come to 500,000 characters.


def conversation(seed: int, count: int) -> list[dict[str, Any]]:
    """With arguments as objects, which all five templates take."""
    messages = corpus.messages(seed, count, CHARS_EACH)
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return messages


def measure(stock: Any, tok: StatefulTokenizer, name: str, count: int) -> list[object]:

    options = {
        "chat_template": template(name),
        "tools": corpus.TOOLS,
        "add_generation_prompt": True,
    }
    messages = conversation(TEMPLATES.index(name) + count, count + 4 * TURNS[count] + 8)
    asked = [at + 1 for at, m in enumerate(messages) if m["role"] == "user" and at >= count - 4]
    tok.encode_chat(messages[: asked[0]], **options)
    stocks, wholes, encodings = [], [], []
    for end in asked[1 : TURNS[count] + 1]:
        seconds, expected = timed(
            stock.apply_chat_template, messages[:end], return_dict=False, **options
        )
        stocks.append(seconds)
        before = tok.stats().seconds
        seconds, ids = timed(tok.encode_chat, messages[:end], **options)
        wholes.append(seconds)
        encodings.append(tok.stats().seconds - before)
        assert ids == expected
    chars = len(stock.apply_chat_template(messages[:count], tokenize=False, **options))
    rendering = median_ms(whole - part for whole, part in zip(wholes, encodings, strict=True))
    slow, fast = median_ms(stocks), median_ms(wholes)
    times = [slow, fast, rendering, median_ms(encodings)]
    return [name, f"{count:,}", f"{chars:,}", *times, f"{slow / fast:.1f}x"]


def main() -> None:
    stock = zoo.transformers("qwen")
    stock.bos_token = "<|endoftext|>"  # Llama's and Gemma's templates write one.
    tok = StatefulTokenizer(stock)
    table(
        "A new turn of four messages (median ms)",
        ["template", "messages", "characters", "stock", "tokseam", "rendering", "encoding", "gain"],
        [measure(stock, tok, name, n) for name in sys.argv[1:] or TEMPLATES for n in TURNS],
    )


if __name__ == "__main__":
    main()
