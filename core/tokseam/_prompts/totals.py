"""Adds up the calls of one process, in a form that can be written as JSON and joined to another's.

Nothing here grows with the number of calls.
"""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple, Self

from tokseam._prompts.breaks import Difference

_MOST_POINTS = 60  # In a conversation's line. Past that, each point stands for several calls.
_MOST_CONVERSATIONS = 5
_MOST_NAMES = 50  # Of models, and of groups of breaks. An app could make up a new one every time.


@dataclass(eq=False)
class CallSeries:
    """The calls that continued one another."""

    calls: int = 0
    input_tokens: int = 0
    calls_per_point: int = 1
    points: list[list[int]] = field(default_factory=list)  # Each has cached and input tokens.

    def add(self, cached_tokens: int, input_tokens: int) -> None:
        if self.calls == _MOST_POINTS * self.calls_per_point:
            pairs = zip(self.points[::2], self.points[1::2], strict=True)
            self.points = [[one[0] + other[0], one[1] + other[1]] for one, other in pairs]
            self.calls_per_point *= 2
        if self.calls % self.calls_per_point == 0:
            self.points.append([0, 0])
        self.points[-1][0] += cached_tokens
        self.points[-1][1] += input_tokens
        self.calls += 1
        self.input_tokens += input_tokens


@dataclass
class BreakGroup:
    """Like breaks, with the place and the text of the one that lies earliest in its prompt."""

    kind: str
    place: str
    position: list[int]
    before: str | None
    after: str | None
    calls: int = 0
    tokens: int = 0


class Loss(NamedTuple):
    """One call's share of a group, which can be taken back."""

    group: BreakGroup
    tokens: int
    cost: float


@dataclass
class Totals:
    """The sums. A cost is in plain input tokens."""

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    estimated_calls: int = 0  # Those whose reply had no usage.
    silent_calls: int = 0  # Those whose usage did not say how much was cached.
    partly_marked_calls: int = 0  # Those whose breakpoints left much of the prompt out.
    failures: int = 0  # Calls that we could not read.
    allowed_tokens: int = 0  # What would have been cached with no break.
    cost: float = 0
    avoidable_cost: float = 0
    models: dict[str, int] = field(default_factory=dict)  # The calls to each.
    groups: dict[str, BreakGroup] = field(default_factory=dict)
    conversations: list[CallSeries] = field(default_factory=list)  # The largest first.

    def add_model(self, name: str, calls: int = 1) -> None:
        if name in self.models or len(self.models) < _MOST_NAMES:
            self.models[name] = self.models.get(name, 0) + calls

    def add_break(self, found: Difference, tokens: int, cost: float) -> Loss:
        """Counts a break that lost so many tokens, at this cost."""
        self.allowed_tokens += tokens
        self.avoidable_cost += cost
        key = f"{found.kind}: {found.subject}"
        if key not in self.groups and len(self.groups) >= _MOST_NAMES:
            key = found.kind
        position = list(found.position)
        new = BreakGroup(found.kind, found.place, position, found.before, found.after, 1, tokens)
        return Loss(self._add_group(key, new), tokens, cost)

    def take_back(self, loss: Loss) -> None:
        loss.group.calls -= 1
        loss.group.tokens -= loss.tokens
        self.allowed_tokens -= loss.tokens
        self.avoidable_cost -= loss.cost

    def rank(self, conversation: CallSeries) -> None:
        """Keeps a conversation that has just grown, if it is now among the largest."""
        ranked = {*self.conversations, conversation}
        ordered = sorted(ranked, key=lambda each: each.input_tokens, reverse=True)
        self.conversations = ordered[:_MOST_CONVERSATIONS]

    def join(self, other: "Totals") -> None:
        """Adds another process's sums."""
        for each in fields(self):
            if each.type in (int, float):
                setattr(self, each.name, getattr(self, each.name) + getattr(other, each.name))
        for name, calls in other.models.items():
            self.add_model(name, calls)
        for key, group in other.groups.items():
            self._add_group(key, group)
        for conversation in other.conversations:
            self.rank(conversation)

    def as_json(self) -> dict[str, Any]:
        """Returns the sums as data for `json.dumps`. It shares their lists, to be quick."""
        groups = {key: asdict(group) for key, group in self.groups.items()}
        return vars(self) | {"groups": groups, "conversations": list(map(vars, self.conversations))}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        groups = {key: BreakGroup(**group) for key, group in data["groups"].items()}
        conversations = [CallSeries(**each) for each in data["conversations"]]
        known: dict[str, Any] = {**data, "groups": groups, "conversations": conversations}
        return cls(**known)

    def _add_group(self, key: str, new: BreakGroup) -> BreakGroup:
        group = self.groups.setdefault(key, new)
        if group is not new:
            if new.position < group.position or not group.calls:
                group.place, group.position = new.place, new.position
                group.before, group.after = new.before, new.after
            group.calls += new.calls
            group.tokens += new.tokens
        return group
