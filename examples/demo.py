"""A coding agent's history through LlamaIndex and LangChain, stock beside tokseam, then a resume.

No model is called: what is timed is the work that the frameworks do before each request.
"""

import argparse
import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

import numpy as np
import tiktoken

from tokseam import StatefulTokenizer

# LlamaIndex ships OpenAI's vocabularies, so nothing has to be downloaded.
LLAMA_INDEX = Path(importlib.util.find_spec("llama_index.core").origin).parent
os.environ["TIKTOKEN_CACHE_DIR"] = str(LLAMA_INDEX / "_static" / "tiktoken_cache")
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would advise installing torch.

TIMED_TURNS = 5
Turn = list[dict]
Step = Callable[[Turn], list]


def agent_turns(count: int) -> Iterator[Turn]:
    """An agent reads Python's standard library: a request, a tool call, its result, an answer."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    for number in range(count):
        file, start = files[number % len(files)], number // len(files) * 4000
        source = file.read_text(encoding="utf-8")[start : start + 4000]
        function = {"name": "read_file", "arguments": f'{{"path": "{file.name}"}}'}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        yield [
            {"role": "user", "content": f"What does {file.name} do?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": source, "tool_call_id": call["id"]},
            {"role": "assistant", "content": f"It defines {source.count('def ')} functions."},
        ]


def llama_index_memory(history: Turn, limit: int, with_tokseam: bool) -> Step:
    from llama_index.core import Settings
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import ChatMemoryBuffer

    from tokseam_llama_index import TokseamTokenizer

    def convert(messages: Turn) -> list:
        return [ChatMessage(role=m["role"], content=m["content"]) for m in messages]

    if with_tokseam:
        Settings.tokenizer = TokseamTokenizer()  # The only change to the app.
    memory = ChatMemoryBuffer.from_defaults(convert(history), token_limit=limit)

    def step(turn: Turn) -> list:
        memory.put_messages(convert(turn))
        return memory.get()

    return step


def langchain_trimming(history: Turn, limit: int, with_tokseam: bool) -> Step:
    from langchain_core.messages import convert_to_messages, trim_messages
    from langchain_openai import ChatOpenAI

    from tokseam_langchain import wrap

    model = ChatOpenAI(model="gpt-4o", api_key="unused")
    if with_tokseam:
        model = wrap(model)  # The only change to the app.
    messages = convert_to_messages(history)

    def step(turn: Turn) -> list:
        messages.extend(convert_to_messages(turn))
        return trim_messages(messages, max_tokens=limit, token_counter=model, start_on="human")

    return step


def compare(title: str, app: Callable[[Turn, int, bool], Step], turns: list[Turn], limit: int):
    history = [message for turn in turns[: -TIMED_TURNS - 1] for message in turn]
    kept, seconds = {}, {}
    for with_tokseam in False, True:
        step = app(history, limit, with_tokseam)
        runs = [timed(step, turn) for turn in turns[-TIMED_TURNS - 1 :]]
        seconds[with_tokseam] = median(took for took, _ in runs[1:])  # The first turn is cold.
        kept[with_tokseam] = [messages for _, messages in runs]
    outcome = f"{len(kept[True][-1])} messages kept"
    report(title, seconds[False], seconds[True], kept[False] == kept[True], outcome)


def resume(store: str) -> None:
    """Runs in a new process, which knows nothing but the store and the session's name."""
    with StatefulTokenizer.from_tiktoken("gpt-4o", store=store) as tok:
        took, ids = timed(lambda: np.asarray(tok.session("demo", create=False).ids))
        print(took, tok.stats().chars_encoded, hashlib.sha256(ids).hexdigest())


def compare_resume(texts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as store:
        with StatefulTokenizer.from_tiktoken("gpt-4o", store=store) as tok:
            session = tok.session("demo")
            for text in texts:
                session.append(text)
                session.save()
        child = [sys.executable, __file__, "--resume", store]
        took, encoded, digest = subprocess.check_output(child, text=True).split()
    stock, ids = timed(tiktoken.encoding_for_model("gpt-4o").encode, "".join(texts))
    same = digest == hashlib.sha256(np.array(ids, np.uint32)).hexdigest()
    outcome = f"{len(ids):,} ids, {encoded} encoded anew"
    report("Resume in a new process", stock, float(took), same, outcome)


def compare_windows(turns: list[Turn], limit: int) -> None:
    """What a provider's prompt cache can serve is the messages that the last request began with."""
    from langchain.agents.middleware import ModelRequest
    from langchain_core.messages import convert_to_messages, trim_messages
    from langchain_openai import ChatOpenAI

    from tokseam_langchain import StableWindowMiddleware, wrap

    model = wrap(ChatOpenAI(model="gpt-4o", api_key="unused"))
    history = convert_to_messages([message for turn in turns for message in turn])
    middleware = StableWindowMiddleware(limit)  # For create_agent(..., middleware=[middleware]).

    def trimmed(messages: list) -> list:
        return trim_messages(messages, max_tokens=limit, token_counter=model, start_on="human")

    def stable(messages: list) -> list:
        request = ModelRequest(model=model, messages=messages)
        return middleware.wrap_model_call(request, lambda sent: sent.messages)

    print(f"\nWhat the model is sent in a call, under a budget of {limit:,} tokens.\n")
    print(f"{'':27}{'tokens':>11}{'uncached':>10}")
    count = model.get_num_tokens_from_messages
    for title, choose in ("trim_messages", trimmed), ("StableWindowMiddleware", stable):
        calls = [choose(history[:end]) for end in range(len(turns) // 2 * 4 + 1, len(history), 2)]
        new = [now[len(last) :] if now[0] is last[0] else now for last, now in pairwise(calls)]
        print(f"{title:27}{mean(map(count, calls)):11,.0f}{mean(map(count, new)):10,.0f}")


def timed(call: Callable, *arguments: object) -> tuple:
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def report(title: str, stock: float, ours: float, same: bool, outcome: str) -> None:
    if not same:
        sys.exit(f"{title}: tokseam's result differs from stock. Please report this.")
    times = f"{stock * 1000:8.1f} ms{ours * 1000:7.1f} ms{stock / ours:6.0f}x"
    print(f"{title:27}{times}   same {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=110, help="the length of the history")
    parser.add_argument("--resume", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.resume:
        return resume(options.resume)
    if options.turns < 10:
        parser.error("--turns must be at least 10")
    turns = list(agent_turns(options.turns))
    texts = ["".join(f"{m['role']}: {m['content']}\n" for m in turn) for turn in turns]
    limit = options.turns * 800
    print(f"An agent's history of {len(turns) * 4} messages, trimmed to {limit:,} tokens.\n")
    print(f"{'':27}{'stock':>11}{'tokseam':>10}{'faster':>7}", flush=True)
    compare("LlamaIndex memory, a turn", llama_index_memory, turns, limit)
    compare("LangChain trimming, a turn", langchain_trimming, turns, limit)
    compare_resume(texts)
    compare_windows(turns, options.turns * 300)


if __name__ == "__main__":
    main()
