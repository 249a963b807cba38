"""Says how much of a template a turn runs, and why, by trying one."""

from contextlib import suppress
from typing import Any

from tokseam._render.dependencies import Need
from tokseam._render.intercept import Apply, interceptor_of
from tokseam._render.loops import ITEMS
from tokseam._render.program import Program
from tokseam._render.runtime import Run

_MESSAGES, _FEW = 61, 12
_FUNCTION = {"name": "f", "arguments": {"a": "b"}}
_ROUND: list[dict[str, Any]] = [
    {"role": "user", "content": "a"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "a" * 9, "function": _FUNCTION}]},
    {"role": "tool", "content": "b", "tool_call_id": "a" * 9},
    {"role": "assistant", "content": "c"},
]
_IN_PARTS = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in _ROUND[::3]]


def route_of(apply: Apply, source: str) -> tuple[str, str]:
    """One of "incremental", "partly incremental" and "in full", and the reason."""
    interceptor = interceptor_of(source)
    if interceptor is None:
        return "in full", "this version of transformers is not known"
    program = interceptor.program
    for messages in (_ROUND, _ROUND[::3], _IN_PARTS):
        with suppress(Exception):  # Few templates take every form.
            numbered = [{**m, "n": n} for n, m in enumerate(messages * _MESSAGES)]
            chats = numbered[: _MESSAGES - 4], numbered[:_MESSAGES]
            options = {"add_generation_prompt": True}
            first, second = (interceptor.variables(apply, chat, options) for chat in chats)
            if not program.obstacle:
                traces = program.resume(first, [], {})[1].traces
                return _route(program, program.resume(second, [], traces)[1])
    return "in full", program.obstacle or "it refuses the trial's conversations"


def _route(program: Program, run: Run) -> tuple[str, str]:
    loops, reasons = program.plan.loops, list(program.plan.obstacles)
    reasons += [
        f"the loop on line {loops[number].line} {_cause(run.unmet.get(number))}"
        for number, iterations in run.iterations.items()
        if iterations > _FEW
    ]
    resumed = [n for n, trace in run.traces.items() if run.iterations[n] < len(trace.outputs)]
    if not resumed:
        return "in full", "; ".join(reasons) or "it has no top-level loop over the messages"
    if reasons:
        return "partly incremental", "; ".join(reasons)
    return "incremental", f"four new messages took {run.iterations.total()} iterations"


def _cause(need: Need | None) -> str:
    if need is None:
        return "has items or a state that cannot be kept"
    if need.place == ITEMS:
        return "runs over items that change with each turn"
    return f"reads {'.'.join(filter(None, need.place))}, which changes with each turn"
