"""What watching prompts adds to the CPU of a LangChain agent's call.

    python -m benchmarks.prompt_report

One agent takes turns with and without a watch. Each has a conversation of its own, which grows by
a question and an answer on every call. The stand-in runs in another process.
"""

import gc
import time

from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages

import tokseam
from benchmarks.harness import median_ms, table
from tests.support import corpus, hosted
from tests.support.hosted import clients
from tokseam._prompts import tap

CHARS_PER_TOKEN = 5  # The messages come out shorter than was asked for, and so about 100K tokens.
MODELS = {
    "gpt-4o": clients.chat_openai,
    "Claude": lambda provider: clients.chat_anthropic(
        provider, model_kwargs={"cache_control": {"type": "ephemeral"}}
    ),
}


def measure(name: str, tokens: int, chars_each: int, calls: int) -> list[object]:
    count = tokens * CHARS_PER_TOKEN // chars_each // 4 * 4 + 1
    histories = [convert_to_messages(corpus.messages(seed, count, chars_each)) for seed in (0, 1)]
    seconds: list[list[float]] = [[], []]
    with hosted.spawn(calls=0) as provider, tokseam.watch_prompts() as watch:
        agent = create_agent(MODELS[name](provider))
        for turn in range(calls + 1):
            for is_watched in (False, True):
                # The watch keeps what it knows while the clients are not patched.
                (tap.listen if is_watched else tap.stop_listening)(watch._add)
                # A full collection adds over half to a long call's time, and recurs about every
                # second call. Left to itself, it falls on the same side for many turns in a row.
                gc.collect()
                started = time.process_time()
                state = agent.invoke({"messages": [*histories[is_watched], f"Question {turn}."]})
                seconds[is_watched].append(time.process_time() - started)
                histories[is_watched] = state["messages"]
    report = watch.report()
    assert report.calls == calls + 1 and not report.breaks and not report.failures
    plain, watched = (median_ms(each[1:]) for each in seconds)
    sent = report.input_tokens // report.calls
    return [name, f"{sent:,}", count, plain, watched, f"{watched / plain - 1:.1%}"]


if __name__ == "__main__":
    sizes = [(100_000, 400, 40), (100_000, 4000, 40), (1_000_000, 400, 9), (1_000_000, 4000, 15)]
    rows = [measure(name, *size) for name in MODELS for size in sizes]
    header = ["Model", "Tokens", "Messages", "Without, ms", "With, ms", "Added"]
    table("Median CPU of an agent's call", header, rows)
