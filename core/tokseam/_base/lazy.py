"""Lets a module export names without importing them until they are first used.

`install()` loads our packages before an app starts, and must import nothing that the app does not.
A module therefore writes its imports once, for type checkers, and defers them like this:

    if TYPE_CHECKING:
        from tokseam._tokenizer import StatefulTokenizer
    else:
        __getattr__, __dir__ = lazy_exports()
"""

import dis
import sys
from collections.abc import Callable
from importlib import import_module
from types import CodeType

from tokseam._base.checks import require


def lazy_exports(
    needs: tuple[str, str] | None = None,
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Returns a `__getattr__` that carries out the caller's skipped imports, and a `__dir__`.

    Args:
        needs: A library that those imports need, and the extra of tokseam that brings it.
    """
    caller = sys._getframe(1)
    namespace = caller.f_globals
    sources = _imported_names(caller.f_code)

    def load(name: str) -> object:
        if name not in sources:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        if needs:
            require(*needs)
        if sources[name] == namespace["__name__"]:  # As in `from tokseam import placeholders`.
            namespace[name] = import_module(f"{sources[name]}.{name}")
        else:
            namespace[name] = getattr(import_module(sources[name]), name)
        return namespace[name]

    def list_names() -> list[str]:
        return sorted({*namespace, *sources})

    return load, list_names


def _imported_names(code: CodeType) -> dict[str, str]:
    """Returns the module that each `from ... import` in the code takes a name from, run or not.

    It reads the compiled code, as a frozen app has no source to read.
    """
    sources = {}
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
        elif instruction.opname == "IMPORT_FROM":
            sources[instruction.argval] = module
    return sources
