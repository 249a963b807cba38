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
    """One method, or one function of a module, to replace.

    An integration lists its own as `PATCHES`, in a module that imports no framework. That module
    may also have a `rebind()`, which is called after each `install` and `uninstall`, for objects
    that have captured a patched method.
    """

    module: str
    method: str  # As in "Encoding.encode", or a function's bare name.
    # The names of its parameters after the first, as in "messages tools", or a tuple with one such
    # string for each version. With None, neither they nor the method's origin are checked, as
    # compiled code hides both.
    parameters: str | tuple[str, ...] | None
    wrap: Callable[[Method], Method]  # Takes the stock method, and returns the replacement.
    is_watched: bool = True  # Whether a report counts its time as tokenizing.
    only_for_report: bool = False  # Whether it speeds nothing up, and is there only to be timed.
    applies: Callable[[], bool] = lambda: True  # False if it is for another version's code.
    only_for_window: bool = False  # Whether it changes what is sent, and so must be asked for.

    def fits(self, stock: object) -> bool:
        """Tells whether the method is the one that the replacement was written for.

        One that someone else has patched is not: our answers would go round their code.
        """
        if self.parameters is None:
            return stock is not None
        if not origin_of(stock).startswith(f"{self.module}."):
            return False
        if isinstance(self.parameters, str):
            return parameters_of(stock) == self.parameters
        return parameters_of(stock) in self.parameters


class _AppliedPatch(NamedTuple):
    owner: type | ModuleType
    name: str
    stock: Method
    replacement: Method


class Patcher:
    """An import finder that finds nothing itself: it only learns when a module has run.

    It watches the packages above each module too. So if a new version of a library has moved the
    module, it can warn when the package is imported, and does not wait for good in silence.
    """

    def __init__(self, points: Iterable[PatchPoint]) -> None:
        self.applied: list[str] = []  # The full names of methods, for `stats`.
        self.skipped: list[str] = []
        # A point in "a.b.c" is listed under "a", "a.b" and "a.b.c".
        self._points: dict[str, list[PatchPoint]] = {}
        for point in points:
            for name in accumulate(point.module.split("."), "{}.{}".format):
                self._points.setdefault(name, []).append(point)
        self._patches: list[_AppliedPatch] = []
        self._asking = threading.local()  # See `_spec_from_others`.

    def start(self) -> None:
        """Patches the modules that are imported already, and watches for the others."""
        sys.meta_path.insert(0, self)
        for name in self._points:
            module = sys.modules.get(name)
            if module is not None:
                self.apply(name, module)

    def stop(self) -> None:
        """Stops watching, and puts the stock methods back."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self._points = {}  # An import that is under way then patches nothing.
        patches, self._patches = self._patches, []
        for patch in patches:
            # Under someone else's later patch, ours stays in place and passes calls on.
            if vars(patch.owner).get(patch.name) is patch.replacement:
                setattr(patch.owner, patch.name, patch.stock)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Gives a watched module the spec that it would have had, with a loader that tells us."""
        if name not in self._points:
            return None
        spec = self._spec_from_others(name, path, target)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _PatchingLoader(name, spec.loader, self)  # type: ignore[assignment]
        return spec

    def apply(self, name: str, module: ModuleType) -> None:
        """Patches a module that has just run, and warns of the methods that cannot be patched."""
        unfit = []
        for point in self._points.get(name, ()):
            if not point.applies():
                continue
            if point.module == name:
                is_fit = self._patch(module, point)
            else:
                is_fit = self._may_hold(module, name, point.module)
            if not is_fit and not point.only_for_report:
                unfit.append(point)
        if unfit:
            self.skipped += (f"{point.module}.{point.method}" for point in unfit)
            outcome = "Results are the same, without the speed-up."
            if any(point.only_for_window for point in unfit):
                outcome = "Results are as without tokseam, so there is no stable window."
            warn(
                f"tokseam leaves {', '.join(point.method for point in unfit)} unpatched: it does "
                f"not know this version of {name}, or another patch came first. {outcome}"
            )

    def _patch(self, module: ModuleType, point: PatchPoint) -> bool:
        """Replaces the method if it is as the point expects, and tells whether it did."""
        class_name, _, method_name = point.method.rpartition(".")
        owner: object = module
        if class_name:
            owner = getattr(module, class_name, None)
        if not isinstance(owner, type | ModuleType):
            return False
        stock: Any = vars(owner).get(method_name)
        if not point.fits(stock):
            return False

        replacement = replacing(stock, point.wrap(stock))
        if point.is_watched:
            replacement = watched(replacement)
        try:
            setattr(owner, method_name, replacement)
        except TypeError:  # A compiled class may be immutable.
            return False
        self._patches.append(_AppliedPatch(owner, method_name, stock, replacement))
        if not point.only_for_report:
            self.applied.append(f"{point.module}.{point.method}")
        return True

    def _may_hold(self, package: ModuleType, package_name: str, module_name: str) -> bool:
        """Tells whether the package has its next step toward the module, and imports nothing.

        For the package "a" and the module "a.b.c", that step is "a.b".
        """
        child_depth = package_name.count(".") + 2
        child = ".".join(module_name.split(".")[:child_depth])
        # A namespace package holds whichever of its parts are installed, so it may rightly lack it.
        is_namespace = not vars(package).get("__file__")
        if child in sys.modules or is_namespace:
            return True
        return self._spec_from_others(child, vars(package).get("__path__", []), None) is not None

    def _spec_from_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        """Returns the first spec that any other finder has for the module.

        We are among the finders, and another hook of this kind asks all of them in its turn. So
        each thread notes the names that it is asking about, and gives no answer for those.
        """
        asking = vars(self._asking)
        if name in asking:
            return None
        asking[name] = True
        try:
            for finder in list(sys.meta_path):
                if hasattr(finder, "find_spec"):
                    spec = finder.find_spec(name, path, target)
                    if spec:
                        return spec
            return None
        finally:
            del asking[name]


class _PatchingLoader:
    """Stands in for a module's loader until the module runs, and then has it patched."""

    def __init__(self, name: str, loader: Any, patcher: Patcher) -> None:
        self._name = name
        self._loader = loader
        self._patcher = patcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        # The module gets its own loader back first, so that no trace of this one remains.
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patcher.apply(self._name, module)
