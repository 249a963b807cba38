"""Replaces methods of other libraries, now or when their modules are imported, and undoes it.

wrapt has such a hook too. But its finder is never removed, and `install` must import nothing
beyond the standard library.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from tokseam._meter import watched
from tokseam._stock import Method, origin_of, parameters_of, replacing, warn


class PatchPoint(NamedTuple):
    """One method to replace.

    An integration lists its own as `PATCHES`, in a module that imports no framework. It may also
    have a `rebind()`, called after each change, for objects that captured a patched method.
    """

    module: str
    method: str  # As in "Encoding.encode".
    parameters: str | None  # Their names, after `self`. None for compiled code, which hides them.
    wrap: Callable[[Method], Method]  # Makes the replacement from the library's own method.
    is_watched: bool = True  # Whether a report counts its time as tokenizing.
    only_for_report: bool = False

    def fits(self, stock: object) -> bool:
        """Whether the method is the one that the replacement was written for.

        One that someone else has patched is not: our answers would go round their code.
        """
        if self.parameters is None:
            return stock is not None
        is_the_librarys = origin_of(stock).startswith(f"{self.module}.")
        return is_the_librarys and parameters_of(stock) == self.parameters


class Patcher:
    """An import finder that finds nothing itself: it only learns when a module has run."""

    def __init__(self, points: Iterable[PatchPoint]) -> None:
        self.applied: list[str] = []
        self.skipped: list[str] = []
        self._points: dict[str, list[PatchPoint]] = {}
        for point in points:
            self._points.setdefault(point.module, []).append(point)
        self._replaced: list[tuple[type, str, Method, Method]] = []
        self._asking = threading.local()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._points:
            if sys.modules.get(name) is not None:
                self.apply(sys.modules[name])

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self._points = {}
        replaced, self._replaced = self._replaced, []
        for owner, name, stock, ours in replaced:
            # Under someone else's later patch, ours stays in place and passes calls on.
            if vars(owner).get(name) is ours:
                setattr(owner, name, stock)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another hook of this kind asks all finders in its turn, and so would ask us again.
        if name not in self._points or name in vars(self._asking):
            return None
        vars(self._asking)[name] = True
        try:
            for finder in list(sys.meta_path):
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            del vars(self._asking)[name]

    def apply(self, module: ModuleType) -> None:
        skipped = []
        for point in self._points.get(module.__name__, ()):
            class_name, name = point.method.split(".")
            owner = getattr(module, class_name, None)
            stock: Any = vars(owner).get(name) if isinstance(owner, type) else None
            if owner is None or not point.fits(stock) or not self._replace(owner, name, point):
                skipped += [] if point.only_for_report else [point.method]
            elif not point.only_for_report:
                self.applied.append(f"{module.__name__}.{point.method}")
        if skipped:
            self.skipped += (f"{module.__name__}.{method}" for method in skipped)
            warn(
                f"tokseam leaves {', '.join(skipped)} unpatched: it does not know this version of "
                f"{module.__name__}, or another patch came first. Results are the same, without "
                "the speed-up."
            )

    def _replace(self, owner: type, name: str, point: PatchPoint) -> bool:
        stock = vars(owner)[name]
        ours = replacing(stock, point.wrap(stock))
        ours = watched(ours) if point.is_watched else ours
        try:
            setattr(owner, name, ours)
        except TypeError:  # A compiled class may be immutable.
            return False
        self._replaced.append((owner, name, stock, ours))
        return True


class _Loader:
    def __init__(self, loader: Any, patcher: Patcher) -> None:
        self._loader, self._patcher = loader, patcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patcher.apply(module)
