"""Replaces methods of other libraries, now or when their modules are imported, and undoes it."""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

Method = Callable[..., Any]
_replaced: "weakref.WeakKeyDictionary[Method, Method]" = weakref.WeakKeyDictionary()


class Patch(NamedTuple):
    """One patched point.

    An integration lists its own as `PATCHES`, in a module that imports no framework. It may also
    have a `rebind()`, called after each change, for objects that captured a patched method.
    """

    module: str
    method: str  # As in "Encoding.encode".
    parameters: str  # Their names, after `self`. A method that has others is left alone.
    wrap: Callable[[Method], Method] | None  # None: only a report watches this point.
    chars: Callable[[Any], int] | None = None  # How much text its first argument is, for a report.


def stock_of(method: Method) -> Method:
    """What stood in the method's place before our patches, and before no one else's."""
    while isinstance(method, FunctionType) and method in _replaced:
        method = _replaced[method]
    return method


def replacing(stock: Method, replacement: Method) -> Method:
    _replaced[replacement] = stock
    return replacement


def parameters_of(function: Any) -> str:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType):
        return "?"
    code = function.__code__
    return " ".join(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])


class Patcher:
    """An import finder that finds nothing itself: it only learns when a module has run."""

    def __init__(self, patches: Iterable[Patch], wrap: Callable[[Patch, Method], Method]) -> None:
        self._patches: dict[str, list[Patch]] = {}
        for patch in patches:
            self._patches.setdefault(patch.module, []).append(patch)
        self._wrap = wrap
        self._applied: list[tuple[type, str, Method, Method]] = []
        self._asking = threading.local()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._patches:
            if sys.modules.get(name) is not None:
                self.apply(sys.modules[name])

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self._patches = {}
        applied, self._applied = self._applied, []
        for owner, name, stock, ours in applied:
            # Under someone else's later patch, ours stays in place and passes calls on.
            if vars(owner).get(name) is ours:
                setattr(owner, name, stock)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another hook of this kind asks all finders in its turn, and so would ask us again.
        if name not in self._patches or name in vars(self._asking):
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
        for patch in self._patches.get(module.__name__, ()):
            class_name, name = patch.method.split(".")
            owner = getattr(module, class_name, None)
            stock = vars(owner).get(name) if isinstance(owner, type) else None
            if owner is None or stock is None or parameters_of(stock) != patch.parameters:
                skipped += [patch.method] if patch.wrap else []
                continue
            ours = replacing(stock, self._wrap(patch, stock))
            setattr(owner, name, ours)
            self._applied.append((owner, name, stock, ours))
        if skipped:
            warn(
                f"tokseam does not know this version of {module.__name__}, so it leaves "
                f"{', '.join(skipped)} unpatched. Results are the same, without the speed-up."
            )


def warn(message: str) -> None:
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    except RuntimeWarning:  # Under `-W error`, raising would fail the app's own import.
        print(message, file=sys.stderr)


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
