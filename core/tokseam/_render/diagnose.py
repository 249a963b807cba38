"""Says how much of a template runs on each turn, and why, for `tokseam check`."""

from contextlib import suppress
from typing import Any

from tokseam._render.dependencies import ITEMS, Dependency
from tokseam._render.intercept import ApplyChatTemplate, Interceptor, interceptor_of
from tokseam._render.rewrite import Analysis
from tokseam._render.runtime import ResumingHooks

# The trial renders a conversation without its last few messages, and then with them.
_MESSAGE_COUNT = 61
_NEW_MESSAGE_COUNT = 4
_MAX_ITERATIONS = 12  # A loop that runs more than this for those messages is not incremental.

_FUNCTION = {"name": "f", "arguments": {"a": "b"}}
_WITH_TOOLS: list[dict[str, Any]] = [
    {"role": "user", "content": "a"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "a" * 9, "function": _FUNCTION}]},
    {"role": "tool", "content": "b", "tool_call_id": "a" * 9},
    {"role": "assistant", "content": "c"},
]
_PLAIN = [_WITH_TOOLS[0], _WITH_TOOLS[-1]]
_IN_PARTS = [{**each, "content": [{"type": "text", "text": each["content"]}]} for each in _PLAIN]
# An agent has made 200 calls, and has given no answer yet.
_TOOL_RUN = [_WITH_TOOLS[0], *_WITH_TOOLS[1:3] * 200]


def template_route(stock: ApplyChatTemplate, source: str) -> tuple[str, str]:
    """Returns one of "incremental", "partly incremental" and "in full", and the reason."""
    interceptor = interceptor_of(source)
    if interceptor is None:
        return "in full", "this version of transformers is not known"
    template = interceptor.template
    for exchange in (_WITH_TOOLS, _PLAIN, _IN_PARTS):
        if template.sandbox.obstacle:
            break
        repeated = (exchange * _MESSAGE_COUNT)[:_MESSAGE_COUNT]
        with suppress(Exception):  # Few templates take every form.
            route, reason = _route_of(template.analysis, _trial(interceptor, stock, repeated))
            if route != "in full" and interceptor.is_stock_quicker:
                return "in full", "it is so simple that this version of transformers is quicker"
            if route == "in full" or not _steps_aside_in_tool_run(interceptor, stock):
                return route, reason
            return "partly incremental", (
                f"{reason}; a long run of tool calls with no answer yet is rendered in full, "
                "as resuming it does not pay"
            )
    return "in full", template.sandbox.obstacle or "it refuses the trial's conversations"


def _trial(
    interceptor: Interceptor, stock: ApplyChatTemplate, conversation: list[dict[str, Any]]
) -> ResumingHooks:
    """Renders all but the last few messages, and returns the hooks of the render that adds them."""
    options = {"add_generation_prompt": True}
    messages = [{**message, "n": number} for number, message in enumerate(conversation)]
    before = interceptor.variables(stock, messages[:-_NEW_MESSAGE_COUNT], options)
    after = interceptor.variables(stock, messages, options)
    _, first_render = interceptor.template.resume(before, [], {})
    _, second_render = interceptor.template.resume(after, [], first_render.records)
    return second_render


def _steps_aside_in_tool_run(interceptor: Interceptor, stock: ApplyChatTemplate) -> bool:
    with suppress(Exception):  # The template may take no calls.
        return not _trial(interceptor, stock, _TOOL_RUN).has_paid()
    return False


def _route_of(analysis: Analysis, render: ResumingHooks) -> tuple[str, str]:
    """Judges a template by how many iterations the second render of the trial has run."""
    counts = render.iteration_counts
    reasons = list(analysis.obstacles)
    for number, count in counts.items():
        if count > _MAX_ITERATIONS:
            cause = _cause_of_rerun(render.broken.get(number))
            reasons.append(f"the loop on line {analysis.loops[number].line} {cause}")
    has_skipped = any(counts[number] < len(each.outputs) for number, each in render.records.items())
    if not has_skipped:
        return "in full", "; ".join(reasons) or "it has no top-level loop over the messages"
    if reasons:
        return "partly incremental", "; ".join(reasons)
    return "incremental", f"four new messages took {counts.total()} iterations"


def _cause_of_rerun(broken: Dependency | None) -> str:
    if broken is None:
        return "has items or a state that cannot be kept"
    if broken.path == ITEMS:
        return "runs over items that change with each turn"
    return f"reads {'.'.join(filter(None, broken.path))}, which changes with each turn"
