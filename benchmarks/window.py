"""A stable window beside `trim_messages`: what a prompt shares with the last, and a real server.

    python -m benchmarks.window [shared] [server]

It runs on `corpus.real_transcripts()`, one after another, or else on generated messages.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import mean, median
from typing import Any

import numpy as np
import openai
from langchain.agents.middleware import ModelRequest
from langchain_core.messages import convert_to_messages, trim_messages
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage

from benchmarks.harness import table
from tests.support import corpus, servers, templates, zoo
from tokseam import InputTooLarge, StatefulTokenizer
from tokseam._messages import read, texts_of
from tokseam_langchain import StableWindowMiddleware, wrap
from tokseam_llama_index import StableWindowMemory, TokseamTokenizer

Chat = list[dict[str, Any]]
Way = Callable[[int], Chat]  # From the length of the history to the messages that are sent.


def conversation() -> Chat:
    real = [m for each in corpus.real_transcripts() for m in each["messages"]]
    chat = read(real or corpus.messages(0, 640, 2400)).chat
    print(f"{len(chat)} {'real' if real else 'generated'} messages", file=sys.stderr)
    return [message for message in chat if message["role"] != "system"]


def ways(chat: Chat, budget: int, tok: StatefulTokenizer, template: str) -> dict[str, Way]:
    model = ChatOpenAI(model="open", api_key="unused", base_url="http://127.0.0.1:9/v1")
    model = wrap(model, tok, chat_template=template)
    for_langchain = convert_to_messages(chat)
    for_llama_index = [
        ChatMessage(role=m["role"], content="", additional_kwargs={**m, "content": None})
        for m in chat
    ]
    for message, given in zip(for_llama_index, chat, strict=True):
        message.content = next(texts_of(given), "")
    both = [*zip(for_langchain, chat, strict=True), *zip(for_llama_index, chat, strict=True)]
    original = {id(message): given for message, given in both}

    def trim(end: int, start_on: Any = ("human", "ai")) -> list[Any]:
        options: dict[str, Any] = {"include_system": True, "start_on": start_on}
        return trim_messages(for_langchain[:end], max_tokens=budget, token_counter=model, **options)

    def middleware(end: int) -> list[Any]:
        request = ModelRequest(model=model, messages=for_langchain[:end])
        return StableWindowMiddleware(budget).wrap_model_call(request, lambda sent: sent.messages)

    def memory(end: int) -> list[Any]:
        options: dict[str, Any] = {"token_limit": budget, "tokenizer_fn": TokseamTokenizer(tok)}
        return StableWindowMemory.from_defaults(for_llama_index[:end], **options).get()

    def fit_chat(end: int) -> Chat:
        options = {"chat_template": template, "normalize": True, "add_generation_prompt": True}
        return tok.fit_chat(chat[:end], budget, step=0.25, split_turns=True, **options)

    def as_given(way: Callable[[int], list[Any]]) -> Way:
        return lambda end: [original[id(message)] for message in way(end)]

    return {
        "trim_messages": as_given(trim),
        "trim_messages, whole turns": as_given(partial(trim, start_on="human")),
        "fit_chat": fit_chat,
        "StableWindowMiddleware": as_given(middleware),
        "StableWindowMemory": as_given(memory),
    }


def calls(chat: Chat, budget: int, count: Callable[[str], int]) -> list[int]:
    """The history's length at each call to the model, once it has outgrown the budget."""
    sizes = np.cumsum([sum(map(count, texts_of(message))) for message in chat])
    return [at for at, m in enumerate(chat) if m["role"] == "assistant" and sizes[at - 1] > budget]


def shared() -> None:
    tok, template = StatefulTokenizer(zoo.transformers("qwen")), templates.template("qwen2_5")
    system = tok.decode(tok.encode(corpus.prose(0, 20_000))[:2000])
    chat, rows = [{"role": "system", "content": system}, *conversation()], []
    options = {"chat_template": template, "normalize": True, "add_generation_prompt": True}
    for budget in (32_000, 80_000):
        each, every, usual = ways(chat, budget, tok, template), calls(chat, budget, tok.count), None
        ends = [end for end in every if _has_window(each["fit_chat"], end)]
        print(f"At {budget:,}, no window fits in {len(every) - len(ends)} calls.", file=sys.stderr)
        for name, way in each.items():
            windows = [way(end) for end in ends]
            prompts = [np.asarray(tok.encode_chat(window, **options)) for window in windows]
            common = [_common(old, new) for old, new in pairwise(prompts)]
            sizes = list(map(len, prompts[1:]))
            new = mean(sizes) - mean(common)
            usual = usual or new
            share = mean(c / size for c, size in zip(common, sizes, strict=True))
            percents = [f"{x:.1%}" for x in (share, mean(sizes) / budget, max(sizes) / budget)]
            empty = sum(len(window) == 1 for window in windows)
            rows.append([budget, name, len(ends), *percents, new, usual / new, empty])
    header = ["Budget", "Way", "Calls", "Shared", "Used", "Most", "New", "Fewer by", "Empty"]
    table("Each prompt against the one before", header, rows)


def _has_window(way: Way, end: int) -> bool:
    """One message may be larger than the budget. Such calls are left out for every way."""
    try:
        return bool(way(end))
    except InputTooLarge:
        return False


def _common(old: Any, new: Any) -> int:
    size = min(len(old), len(new))
    return int(next(iter(np.flatnonzero(old[:size] != new[:size])), size))


class _Llama(servers.Llama):
    def command(self) -> list[str]:
        return [*super().command(), "--threads", "2", "--parallel", "1"]


def _first_token(url: str, chat: Chat) -> tuple[float, int, int]:
    """Seconds to the first token, the prompt's tokens that were evaluated, and all of them."""
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        started = time.perf_counter()
        reply: Any = client.chat.completions.create(model="smol", messages=chat, max_tokens=1)
        return time.perf_counter() - started, reply.timings["prompt_n"], reply.usage.prompt_tokens


def server() -> None:
    """SmolLM2 has a small context and no tools, so it gets the start of what each message says."""
    budget, tok = 2000, StatefulTokenizer(zoo.transformers("smollm2"))
    said = [text[:250] for message in conversation() if (text := " ".join(texts_of(message)))]
    chat = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
    chat.insert(0, {"role": "system", "content": corpus.prose(0, 1000)})
    each = ways(chat, budget, tok, tok.reference.chat_template)
    results: dict[str, list[Any]] = {"trim_messages": [], "StableWindowMiddleware": []}
    with _Llama() as first, _Llama() as second:
        for end in calls(chat, budget, tok.count)[:21]:
            for name, each_server in zip(results, (first, second), strict=True):
                results[name].append(_first_token(each_server.url, each[name](end)))
    rows = []
    for name, turns in results.items():
        seconds, evaluated, sent = zip(*turns[1:], strict=True)
        rows.append(
            [name, float(mean(sent)), float(mean(evaluated)), mean(seconds), median(seconds)]
        )
    header = ["Way", "Tokens sent", "Evaluated", "First token, mean s", "Median s"]
    table(f"llama.cpp's server, {len(turns) - 1} turns at a budget of {budget:,}", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shared, server)}
    for name in sys.argv[1:] or parts:
        parts[name]()
