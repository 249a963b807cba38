"""Replaces methods of other libraries, now or when their modules are imported, and undoes it.

wrapt has such a hook too. But its finder is never removed, and `install` must import nothing
beyond the standard library.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from itertools import accumulate
from types import ModuleType
from typing import Any, NamedTuple

from tokseam._hooks.stock import Method, origin_of, parameters_of, replacing, warn
from tokseam._monitor.meter import watched


class PatchPoint(NamedTuple):
    """One method to replace.

    An integration lists its own as `PATCHES`, in a module that imports no framework. It may also
    have a `rebind()`, called after each change, for objects that captured a patched method.
    """

    module: str
    method: str  # As in "Encoding.encode".
    # Their names after `self`, or a tuple of such by version. None if compiled code hides them.
    parameters: str | tuple[str, ...] | None
    wrap: Callable[[Method], Method]  # Makes the replacement from the library's own method.
    is_watched: bool = True  # Whether a report counts its time as tokenizing.
    only_for_report: bool = False
    applies: Callable[[], bool] = lambda: True  # False if it is for another version's code.

    def fits(self, stock: object) -> bool:
        """Whether the method is the one that the replacement was written for.

        One that someone else has patched is not: our answers would go round their code.
        """
        if self.parameters is None:
            return stock is not None
        is_the_librarys = origin_of(stock).startswith(f"{self.module}.")
        known = (self.parameters,) if isinstance(self.parameters, str) else self.parameters
        return is_the_librarys and parameters_of(stock) in known


class Patcher:
    """An import finder that finds nothing itself: it only learns when a module has run.

    It watches the packages above each module too, and so notices a module that has moved.
    """

    def __init__(self, points: Iterable[PatchPoint]) -> None:
        self.applied: list[str] = []
        self.skipped: list[str] = []
        self._points: dict[str, list[PatchPoint]] = {}
        for point in points:
            for name in accumulate(point.module.split("."), "{}.{}".format):
                self._points.setdefault(name, []).append(point)
        self._replaced: list[tuple[type, str, Method, Method]] = []
        self._asking = threading.local()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._points:
            if sys.modules.get(name) is not None:
                self.apply(name, sys.modules[name])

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
        spec = self._spec_from_others(name, path, target) if name in self._points else None
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(name, spec.loader, self)  # type: ignore[assignment]
        return spec

    def apply(self, name: str, module: ModuleType) -> None:
        unfit = []
        for point in self._points.get(name, ()):
            if not point.applies():
                continue
            if point.module != name:
                unfit += [point] if self._lacks(module, name, point.module) else []
                continue
            class_name, method = point.method.split(".")
            owner = getattr(module, class_name, None)
            stock: Any = vars(owner).get(method) if isinstance(owner, type) else None
            if owner is None or not point.fits(stock) or not self._replace(owner, method, point):
                unfit.append(point)
            elif not point.only_for_report:
                self.applied.append(f"{name}.{point.method}")
        if unfit := [point for point in unfit if not point.only_for_report]:
            self.skipped += (f"{point.module}.{point.method}" for point in unfit)
            warn(
                f"tokseam leaves {', '.join(point.method for point in unfit)} unpatched: it does "
                f"not know this version of {name}, or another patch came first. Results are the "
                "same, without the speed-up."
            )

    def _lacks(self, package: ModuleType, name: str, module: str) -> bool:
        """Whether the package lacks its next step toward the module. Nothing is imported."""
        child = ".".join(module.split(".")[: name.count(".") + 2])
        # A namespace package holds whichever of its parts are installed.
        if child in sys.modules or not vars(package).get("__file__"):
            return False
        return self._spec_from_others(child, vars(package).get("__path__", []), None) is None

    def _spec_from_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        # Another hook of this kind asks all finders in its turn, and so would ask us again.
        if name in vars(self._asking):
            return None
        vars(self._asking)[name] = True
        try:
            finders = (each for each in list(sys.meta_path) if hasattr(each, "find_spec"))
            return next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            del vars(self._asking)[name]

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
    def __init__(self, name: str, loader: Any, patcher: Patcher) -> None:
        self._name, self._loader, self._patcher = name, loader, patcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patcher.apply(self._name, module)
