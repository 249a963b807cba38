"""Lists where a window may start, and lays the grid on which the start moves."""

from collections.abc import Sequence
from typing import TypeVar

from tokseam._window.facts import MessageFacts
from tokseam._window.notes import Shape

Point = TypeVar("Point")


def starts_of(all_facts: Sequence[MessageFacts], *, split_turns: bool) -> list[Shape]:
    """Lists, in order, where a window may start. The first start is where the system prompt ends.

    The others are the user's messages and, with `split_turns`, the assistant's further steps in a
    turn. Such a step keeps its *task*, the user's message that opened the turn. No start lies
    between a call and its result.

    >>> from tokseam._window.facts import Describer
    >>> roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    >>> all_facts = Describer().describe({"role": role, "content": "."} for role in roles)
    >>> [(shape.start, shape.kept) for shape in starts_of(all_facts, split_turns=True)]
    [(1, ()), (4, (1,)), (5, ())]
    """
    first = 0
    while first < len(all_facts) and all_facts[first].role == "system":
        first += 1

    shapes = [Shape(first)]
    task: int | None = None  # The user's message that opened the current turn.
    task_of_reply: dict[int, int | None] = {}
    reply_of_call: dict[str | None, int] = {}  # By the call's id.
    last_reply = first
    previous_role = "system"
    for index in range(first, len(all_facts)):
        facts = all_facts[index]
        role = facts.role
        if role == "assistant":
            last_reply = index
            task_of_reply[index] = task
            for call_id in facts.calls + facts.server_calls:
                reply_of_call[call_id] = index
            is_further_step = index > first and previous_role != "assistant"
            follows_task = task == index - 1  # The start at the task gives the same window.
            if split_turns and is_further_step and not follows_task:
                shapes.append(Shape(index, () if task is None else (task,)))
        elif role == "user":
            if index > first:
                shapes.append(Shape(index))
            task = index
        for answered in facts.answers:
            # The user may have spoken between the call and this result, which was no new turn.
            # And the result of a provider's own tool may come in a later reply than its call.
            caller = reply_of_call.get(answered, last_reply)
            while shapes[-1].start > caller:
                shapes.pop()
            task = task_of_reply.get(caller, task)
        previous_role = role
    return shapes


def on_grid(points: list[Point], positions: Sequence[int], spacing: float) -> list[Point]:
    """Returns the first point in each cell of `spacing` tokens, and every point in the last cell.

    Those are a last resort, for when the window from the last cell's first point is too long.

    >>> on_grid(list("abcdef"), [0, 40, 120, 190, 410, 450], 100)
    ['a', 'c', 'e', 'f']
    """
    if not spacing:
        return points
    cells = [(position - positions[0]) // spacing for position in positions]
    return [
        point
        for point, cell, previous_cell in zip(points, cells, [-1, *cells], strict=False)
        if cell != previous_cell or cell == cells[-1]
    ]
