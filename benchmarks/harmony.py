"""A new turn through the Harmony drop-in, beside openai-harmony."""

from typing import Any

import openai_harmony as harmony
from openai_harmony import Author, Conversation, Message, Role

import tokseam
from benchmarks.harness import median_ms, table, timed
from tests.support import corpus, zoo  # noqa: F401  (zoo points Harmony at a local vocabulary)

TURNS = 9
CHARS_EACH = 2080  # A tool call is short, so 300 messages come to 500,000 characters.


def turn(seed: int) -> list[Message]:
    """A request, reasoning, a tool call, its result and the answer."""

    def say(role: Role, part: int) -> Message:
        return Message.from_role_and_content(role, corpus.prose(3 * seed + part, CHARS_EACH))

    call = Message.from_role_and_content(Role.ASSISTANT, f'{{"path": "src/{seed}.py"}}')
    tool = Author.new(Role.TOOL, "functions.read_file")
    result = Message.from_author_and_content(tool, corpus.code(seed, CHARS_EACH))
    return [
        say(Role.USER, 0),
        say(Role.ASSISTANT, 1).with_channel("analysis"),
        call.with_channel("commentary").with_recipient("functions.read_file"),
        result.with_channel("commentary"),
        say(Role.ASSISTANT, 2).with_channel("final"),
    ]


def measure(stock: Any, count: int) -> list[object]:
    fast = tokseam.accelerate(stock)
    tool = harmony.ToolDescription.new(**corpus.TOOLS[0]["function"])
    offer = harmony.DeveloperContent.new().with_function_tools([tool])
    messages = [
        Message.from_role_and_content(Role.SYSTEM, harmony.SystemContent.new()),
        Message.from_role_and_content(Role.DEVELOPER, offer),
        *(message for seed in range(count // 5 - 1) for message in turn(seed)),
    ]
    fast.render_conversation(Conversation.from_messages(messages))
    stocks, ours = [], []
    for seed in range(count, count + TURNS):
        messages += turn(seed)
        arguments = Conversation.from_messages(messages), Role.ASSISTANT
        seconds, expected = timed(stock.render_conversation_for_completion, *arguments)
        stocks.append(seconds)
        seconds, ids = timed(fast.render_conversation_for_completion, *arguments)
        ours.append(seconds)
        assert ids == expected
    slow, quick = median_ms(stocks), median_ms(ours)
    return [f"{count:,}", f"{len(ids):,}", slow, quick, f"{slow / quick:.1f}x"]


def main() -> None:
    stock = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    table(
        "A new turn of five messages (median ms)",
        ["messages", "tokens at the end", "stock", "tokseam", "gain"],
        [measure(stock, count) for count in (300, 1200)],
    )


if __name__ == "__main__":
    main()
