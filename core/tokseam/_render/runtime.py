"""The hooks that a rewritten template calls. `rewrite` shows where each call goes.

Each hook returns just what the expression that it replaces would give, and on the way records what
the running iteration depends on. Outside a resumed loop, as in a macro that is called before one,
a hook records nothing.

The hooks for reads of a variable begin with the same three arguments. For `ns.last` they are:

- `path`: the names in the expression, `("ns", "last")`.
- `variable`: the value of `ns`. It shows whether the name still means the outer variable.
- `value`: the value of `ns.last`.

For a plain `messages`, the path is `("messages", "")`, and the other two are the same list.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jinja2 import Environment
from jinja2.runtime import LoopContext, Undefined
from jinja2.sandbox import MAX_RANGE, safe_range

from tokseam._base.thresholds import MAX_READS_RUN_PER_READ_SKIPPED, MIN_READS_TO_JUDGE
from tokseam._render.dependencies import (
    ITEMS,
    SEQUENCES,
    Dependency,
    Measure,
    TrackedInt,
    ValueKeys,
    VariablePath,
)
from tokseam._render.loops import LoopExecution, LoopInfo, LoopRecord, are_dicts


class ExitHooks:
    """The state of one render of a template that has the early exits of `exits`, and no more."""

    def __init__(self) -> None:
        self.output: list[str] = []
        # By `id`. Each entry holds the list too, so that no other object can get its id.
        self._are_dicts: dict[int, tuple[object, bool]] = {}

    def may_stop(self, items: Any, needs_dicts: bool) -> bool:
        """Tells whether a loop over these items may end early.

        It may not if they are lazy, since consuming the rest could raise, or be seen later.
        """
        if type(items) not in SEQUENCES:
            return False
        if not needs_dicts:
            return True
        if id(items) not in self._are_dicts:
            self._are_dicts[id(items)] = items, are_dicts(items)
        return self._are_dicts[id(items)][1]


class ResumingHooks(ExitHooks):
    """The state of one render that resumes each top-level loop, and records it for the next.

    Loops go by their number, which is their index in `loops`.
    """

    def __init__(
        self,
        environment: Environment,
        loops: list[LoopInfo],
        keys: ValueKeys,
        last_records: dict[int, LoopRecord],
    ) -> None:
        super().__init__()
        self.records: dict[int, LoopRecord] = {}
        # How many iterations each loop has run, and why it has not run fewer.
        self.iteration_counts = Counter[int]()
        self.broken: dict[int, Dependency | None] = {}
        self._reads_run = 0
        self._reads_skipped = 0
        self._environment = environment
        self._loops = loops
        self._keys = keys
        self._last_records = last_records
        # These describe the top-level loop that is running.
        self._number = 0
        self._variables: dict[str, Any] = {}
        self._loop: LoopExecution | None = None
        self._lazy_loop: LoopContext | None = None  # This takes its place if the items may be lazy.

    def has_paid(self) -> bool:
        """Tells whether the finished render skipped enough work to repay recording the rest."""
        if self._reads_run < MIN_READS_TO_JUDGE:
            return True
        return self._reads_run <= MAX_READS_RUN_PER_READ_SKIPPED * self._reads_skipped

    # The top-level loop itself

    def enter_loop(self, number: int, values: list[Any]) -> None:
        """Is called just before a loop, with the value of each variable that it may read."""
        self._number = number
        self._variables = dict(zip(self._loops[number].names, values, strict=True))

    def loop_items(self, items: Any) -> Iterator[Any]:
        """Yields the items whose iterations have to run."""
        remaining: Iterable[Any]
        if type(items) in SEQUENCES:
            info = self._loops[self._number]
            self._loop = LoopExecution(info, self._variables, items, self._keys, self.output)
            remaining = self._loop.iterate(self._last_records.get(self._number))
        else:
            self._lazy_loop = LoopContext(items, self._environment.undefined)
            remaining = (item for item, _ in self._lazy_loop)
        for item in remaining:
            self.iteration_counts[self._number] += 1
            yield item

    def leave_loop(self) -> None:
        if self._loop is not None:
            self.broken[self._number] = self._loop.broken
            self.records[self._number] = self._loop.record()
            self._reads_run += self._loop.reads - self._loop.skipped_reads
            self._reads_skipped += self._loop.skipped_reads
            self._loop = None

    def loop_attribute(self, name: str) -> Any:
        """Replaces `loop.index0`, `loop.last` and the like.

        Jinja's own `loop` would count only the iterations that run, and not the skipped ones.
        """
        loop = self._loop
        if loop is None:
            return getattr(self._lazy_loop, name)
        items, index = loop.items, loop.index
        match name:
            case "index0":
                return index
            case "index":
                return index + 1
            case "first":
                return index == 0
            case "previtem":
                return items[index - 1] if index else self._environment.undefined()
            case "nextitem":
                return self._read_item(loop, ITEMS, items, index + 1)
        length = TrackedInt(loop.require, ITEMS, len(items), is_length=True)
        if name == "last":
            return length <= index + 1
        return length.exactly() - {"length": 0, "revindex": index, "revindex0": index + 1}[name]

    # Reads of a variable from outside the loop

    def read(self, path: VariablePath, variable: Any, value: Any) -> Any:
        """Replaces any read that has no narrower hook. The value must then stay the same."""
        loop = self._begin_read(path, variable)
        if loop is not None:
            loop.require(Measure.UNCHANGED, path, 1)
        return value

    def compare(self, path: VariablePath, variable: Any, value: Any) -> Any:
        """Replaces a read on one side of a comparison."""
        if type(value) is not int:
            return self.read(path, variable, value)
        loop = self._begin_read(path, variable)
        if loop is None:
            return value
        return TrackedInt(loop.require, path, value, is_length=False)

    def compare_length(self, path: VariablePath, variable: Any, value: Any) -> TrackedInt | int:
        """Replaces `value|length` on one side of a comparison."""
        loop = self._begin_list_read(path, variable, value)
        if loop is None:
            return len(value)
        return TrackedInt(loop.require, path, len(value), is_length=True)

    def length(self, path: VariablePath, variable: Any, value: Any) -> int:
        """Replaces `value|length` anywhere else."""
        length = self.compare_length(path, variable, value)
        if isinstance(length, TrackedInt):
            return length.exactly()
        return length

    def item(self, path: VariablePath, variable: Any, value: Any, index: Any) -> Any:
        """Replaces `value[index]`."""
        loop = self._begin_list_read(path, variable, value, index)
        if loop is None:
            return self._environment.getitem(value, index)
        return self._read_item(loop, path, value, index)

    def scan(self, path: VariablePath, variable: Any, value: Any, *start: Any) -> Any:
        """Replaces `value` or `value[start:]` as the items of an inner loop.

        They are read one by one, so a loop that stops early depends only on those that it reached.
        """
        first = start[0] if start else 0
        loop = self._begin_list_read(path, variable, value, first)
        if loop is None:
            return value[first:] if start else value
        indices = _read_indices(loop, path, value, first)
        return (self._read_item(loop, path, value, index) for index in indices)

    def scan_indices(
        self, path: VariablePath, variable: Any, value: Any, first: Any
    ) -> Iterable[int]:
        """Replaces `range(first, value|length)` as the items of an inner loop."""
        indices = safe_range(first, len(value))
        loop = self._begin_list_read(path, variable, value)
        if loop is None:
            return indices
        # With a longer list, the sandbox would refuse to make the range.
        loop.require(Measure.NEGATED_LENGTH, path, -(indices.start + MAX_RANGE))
        return _read_indices(loop, path, value, indices.start)

    def may_stop_scan(
        self, path: VariablePath, variable: Any, value: Any, needs_dicts: bool
    ) -> bool:
        """Replaces `may_stop` for a variable. A scan that goes on will read the rest anyway."""
        loop = self._begin_list_read(path, variable, value)
        stops = self.may_stop(value, needs_dicts)
        if loop is not None and stops and needs_dicts:
            loop.require(Measure.ALL_DICTS, path, 1)
        return stops

    def _begin_read(self, path: VariablePath, variable: Any) -> LoopExecution | None:
        """Deals with the reads that need no dependency on `path`, and returns None for those.

        For any other it returns the running loop, on which the caller must record one.
        """
        loop = self._loop
        name, attribute = path
        if loop is None or not loop.is_outer(name, variable):
            return None
        if attribute and (not loop.is_namespace(name) or isinstance(variable, Undefined)):
            loop.require(Measure.UNCHANGED, (name, ""), 1)  # Only namespaces go by attribute.
            return None
        if loop.is_state(attribute):  # Every iteration depends on how the state began.
            return None
        return loop

    def _begin_list_read(
        self, path: VariablePath, variable: Any, value: Any, index: Any = 0
    ) -> LoopExecution | None:
        """Does as `_begin_read`, for a caller that will record a dependency on a part of a list.

        Only a list that is indexed from its start can be tracked item by item. For anything else
        this itself records that the whole value must stay the same, and returns None.
        """
        if type(value) is not list or type(index) is not int or index < 0:
            self.read(path, variable, value)
            return None
        return self._begin_read(path, variable)

    def _read_item(
        self, loop: LoopExecution, path: VariablePath, items: Sequence[Any], index: int
    ) -> Any:
        """Returns `items[index]`. The list must stay the same up to there, or still end before."""
        if index < len(items):
            loop.require(Measure.UNCHANGED_ITEMS, path, index + 1)
        else:
            loop.require(Measure.NEGATED_LENGTH, path, -index)
        return self._environment.getitem(items, index)


def _read_indices(
    loop: LoopExecution, path: VariablePath, items: list[Any], first: int
) -> Iterator[int]:
    """Yields the list's indices from `first` on, and records what each says about its length."""
    for index in range(first, len(items)):
        loop.require(Measure.LENGTH, path, index + 1)
        yield index
    loop.require(Measure.NEGATED_LENGTH, path, -max(first, len(items)))
