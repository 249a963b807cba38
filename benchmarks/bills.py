"""What each way to trim a history costs by the stand-in's bill, and the window's own CPU.

    python -m benchmarks.bills [agent] [chat] [cpu]

Real LangChain and LlamaIndex clients call `tests.support.hosted`, which follows the providers'
documentation. No real provider is called. Only `cpu` measures time and needs an idle machine.
"""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random
from statistics import mean

import langchain_core.messages
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    ModelRequest,
    ModelResponse,
    SummarizationMiddleware,
)
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import ChatMemoryBuffer

import tokseam
from benchmarks.harness import median_ms, table
from tests.support import corpus, hosted
from tests.support.hosted import clients
from tokseam_langchain import StableWindowMiddleware
from tokseam_llama_index import StableWindowMemory

BUDGET = 24_000
AGENT_TURNS = 30
CHAT_TURNS = 120
SYSTEM_PROMPT = corpus.prose(0, 9200)  # The stand-in counts this as about 2,300 tokens.
LONG_HISTORY = 1000
TIMED_CALLS = 60

THINKING = {"type": "adaptive"}
CACHED = {"cache_control": {"type": "ephemeral"}}
LANGCHAIN_MODELS = {
    "gpt-4o": clients.chat_openai,
    "gpt-5.6": partial(clients.chat_openai, model="gpt-5.6-sol"),
    "Claude": clients.chat_anthropic,
    "Claude with thinking": partial(clients.chat_anthropic, thinking=THINKING),
    "Gemini": clients.chat_gemini,
}
LLAMA_INDEX_MODELS = {
    "gpt-4o": clients.llama_openai,
    "gpt-5.6": partial(clients.llama_openai, model="gpt-5.6-sol"),
    "Claude": partial(clients.llama_anthropic, additional_kwargs=CACHED),
    "Claude with thinking": partial(
        clients.llama_anthropic, additional_kwargs=CACHED, thinking_dict=THINKING
    ),
}

Handler = Callable[[ModelRequest], ModelResponse]
Trimming = Callable[[BaseChatModel], AgentMiddleware]


class TrimMessages(AgentMiddleware):
    """Calls `trim_messages` before each request, as an app that knows nothing of tokseam does."""

    def wrap_model_call(self, request: ModelRequest, handler: Handler) -> ModelResponse:
        # Claude and Gemini count only by a request, and `trim_messages` counts many times a call.
        counter = request.model if isinstance(request.model, ChatOpenAI) else "approximate"
        kept = langchain_core.messages.trim_messages(
            [request.system_message, *request.messages],
            max_tokens=BUDGET,
            token_counter=counter,
            start_on="human",
            include_system=True,
        )
        return handler(request.override(messages=kept[1:]))


def agent_turns(
    model: BaseChatModel, middleware: Sequence[AgentMiddleware], seed: int = 0
) -> Iterator[None]:
    """Runs one more turn of an agent at each step. A seed fixes the questions and the results."""
    sizes, seeds = Random(0), count(seed * 1_000_000 + 1)

    def read_file(path: str) -> str:
        """Reads a file of the project."""
        return corpus.code(next(seeds), sizes.randint(500, 3500))

    if isinstance(model, ChatAnthropic):
        middleware = [*middleware, AnthropicPromptCachingMiddleware()]
    graph = create_agent(model, [read_file], system_prompt=SYSTEM_PROMPT, middleware=middleware)
    history = []
    while True:
        question = HumanMessage(corpus.prose(next(seeds), 400))
        history = graph.invoke({"messages": [*history, question]})["messages"]
        yield


def run_agent(connect: Callable, trimming: Trimming | None, provider: hosted.Provider) -> None:
    model = connect(provider)
    turns = agent_turns(model, [trimming(model)] if trimming else [])
    for _ in range(AGENT_TURNS):
        next(turns)


def run_chat(
    connect: Callable, kind: type[ChatMemoryBuffer], limit: int, provider: hosted.Provider
) -> None:
    memory, sizes = kind.from_defaults(token_limit=limit), Random(0)
    engine = SimpleChatEngine.from_defaults(
        llm=connect(provider), memory=memory, system_prompt=SYSTEM_PROMPT
    )
    for turn in range(1, CHAT_TURNS + 1):
        engine.chat(corpus.prose(turn, sizes.randint(400, 4000)))


@dataclass
class Bill:
    """The size and the cost of each of an app's calls, and the error that ended it, if any."""

    counts: int
    refusals: int
    error: Exception | None
    prompts: list[int] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)

    def first_full_call(self) -> int:
        if self.error:
            raise self.error
        return next(at for at, size in enumerate(self.prompts) if size > BUDGET)


def bill_of(app: Callable[[hosted.Provider], None], *, stable_window: bool = False) -> Bill:
    """Runs an app against a new stand-in, whose caches are empty.

    tokseam is installed for the stock ways too. Without `stable_window` that leaves their requests
    as they are, and it saves the minutes that `ChatMemoryBuffer` would spend on tokenizing.
    """
    error = None
    with hosted.serve() as provider, installed(stable_window=stable_window):
        try:
            app(provider)
        except Exception as raised:  # A way that cannot finish is a result, and gets its row.
            error = raised
    bill = Bill(len(provider.counts), len(provider.refusals), error)
    owed = 0.0
    for call in provider.calls:
        owed += call.cost
        # An agent's call without tools asks for a summary, and is charged to the call after it.
        is_summary = "tools" in provider.calls[0].body and "tools" not in call.body
        if not is_summary and not call.error:
            bill.prompts.append(call.tokens)
            bill.costs.append(owed)
            owed = 0.0
    return bill


@contextlib.contextmanager
def installed(*, stable_window: bool) -> Iterator[None]:
    tokseam.install(stable_window=stable_window)
    try:
        yield
    finally:
        tokseam.uninstall()


def report(title: str, start: int, groups: Sequence[dict[str, Bill]]) -> None:
    """Prints the means from call `start` on. The first way of each group is its baseline."""
    rows = []
    for group in groups:
        against, baseline = next(iter(group.items()))
        for name, bill in group.items():
            figures: list[object] = [""] * 5
            if bill.error:
                figures[0] = f"{type(bill.error).__name__} at call {len(bill.prompts) + 1}"
                print(f"{title}, {name}: {str(bill.error)[:300]}", file=sys.stderr)
            else:
                prompt, cost = float(mean(bill.prompts[start:])), mean(bill.costs[start:])
                figures[:2] = prompt, cost
                if bill is not baseline and not baseline.error:
                    cheaper = mean(baseline.costs[start:]) / cost
                    share = prompt / mean(baseline.prompts[start:])
                    figures[2:] = against, f"{cheaper:.2f}x", f"{share:.0%}"
            rows.append([name, *figures, bill.counts, bill.refusals])
    header = ["Way", "Mean prompt", "Cost a call", "Against", "Cheaper by", "Context"]
    table(f"{title}, from call {start + 1} on", [*header, "Count requests", "Refusals"], rows)


def window(budget: int = BUDGET, **options: bool) -> Trimming:
    return lambda model: StableWindowMiddleware(budget, **options)


def trim(model: BaseChatModel) -> AgentMiddleware:
    return TrimMessages()


def clear_tool_uses(model: BaseChatModel) -> AgentMiddleware:
    return ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=BUDGET)])


def summarize(model: BaseChatModel) -> AgentMiddleware:
    return SummarizationMiddleware(model, trigger=("tokens", BUDGET))


def clearing_as_large_as(rival: Bill, start: int, connect: Callable) -> dict[str, Bill]:
    """Finds the least budget, in thousands, at which our mean prompt is at least the rival's."""
    if rival.error:
        return {}
    wanted = mean(rival.prompts[start:])
    for budget in count(math.ceil(wanted / 1000) * 1000, 1000):
        bill = bill_of(partial(run_agent, connect, window(budget, clear_results=True)))
        if bill.error or mean(bill.prompts[start:]) >= wanted:
            break
    return {f"clear_results=True at {budget:,}": bill}


def agent() -> None:
    """Bills a LangChain agent that makes three tool calls in each turn."""
    for name, connect in LANGCHAIN_MODELS.items():
        app = partial(run_agent, connect)
        whole = bill_of(partial(app, None))
        start = whole.first_full_call()
        trimmed = {
            "trim_messages": bill_of(partial(app, trim)),
            "The same, stable_window=True": bill_of(partial(app, trim), stable_window=True),
            "StableWindowMiddleware": bill_of(partial(app, window())),
            "The same, clear_results=True": bill_of(partial(app, window(clear_results=True))),
            "SummarizationMiddleware": bill_of(partial(app, summarize)),
            "No trimming": whole,
        }
        rival = bill_of(partial(app, clear_tool_uses))
        cleared = {"ClearToolUsesEdit": rival, **clearing_as_large_as(rival, start, connect)}
        report(f"An agent with {name}", start, [trimmed, cleared])


def chat() -> None:
    """Bills a LlamaIndex chat engine that has no tools."""
    for name, connect in LLAMA_INDEX_MODELS.items():
        app = partial(run_chat, connect)
        whole = bill_of(partial(app, ChatMemoryBuffer, sys.maxsize))
        buffer = partial(app, ChatMemoryBuffer, BUDGET)
        bills = {
            "ChatMemoryBuffer": bill_of(buffer),
            "The same, stable_window=True": bill_of(buffer, stable_window=True),
            "StableWindowMemory": bill_of(partial(app, StableWindowMemory, BUDGET)),
            "No trimming": whole,
        }
        report(f"A chat engine with {name}", whole.first_full_call(), [bills])


class Stopwatch(AgentMiddleware):
    """Times another middleware on each long request, with a handler that does nothing.

    The agent then runs that middleware for real, so its history has the provider's own replies.
    """

    def __init__(self, timed: AgentMiddleware) -> None:
        self.timed = timed
        self.seconds: list[float] = []

    def wrap_model_call(self, request: ModelRequest, handler: Handler) -> ModelResponse:
        if len(request.messages) >= LONG_HISTORY:
            response = ModelResponse([AIMessage("")])
            started = time.process_time()
            self.timed.wrap_model_call(request, lambda sent: response)
            self.seconds.append(time.process_time() - started)
        return handler(request)


def cpu() -> None:
    """Times the window and `trim_messages` in two agents that take turns.

    Each agent has its own text, so that neither finds what the other has tokenized.
    """
    rows = []
    for name in ("gpt-4o", "Claude"):
        watches = [Stopwatch(TrimMessages()), Stopwatch(StableWindowMiddleware(BUDGET))]
        with hosted.spawn() as provider, installed(stable_window=False):
            agents = [
                agent_turns(LANGCHAIN_MODELS[name](provider), [watch, watch.timed], seed)
                for seed, watch in enumerate(watches)
            ]
            while len(watches[0].seconds) < TIMED_CALLS:
                for turns in agents:
                    next(turns)
        theirs, ours = (median_ms(watch.seconds) for watch in watches)
        rows.append([name, theirs, ours, f"{ours / theirs:.2f}"])
    header = ["Model", "trim_messages", "StableWindowMiddleware", "Ours over theirs"]
    table(f"Median ms of CPU in {TIMED_CALLS} calls, from {LONG_HISTORY:,} messages", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agent, chat, cpu)}
    for name in sys.argv[1:] or parts:
        parts[name]()
