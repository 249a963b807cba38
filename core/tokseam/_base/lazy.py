"""Exports that are imported on first use.

`install()` loads our packages before an app starts, and must import nothing that the app does not.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tokseam._base.checks import require


def lazy_exports(
    package: dict[str, Any], needs: tuple[str, str] | None = None, **modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `needs` is a module and the extra that brings it."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        if needs:
            require(*needs)
        module = import_module(f"{package['__package__']}.{modules[name]}")
        package[name] = module if modules[name] == name else getattr(module, name)
        return package[name]

    return load, lambda: sorted({*package, *modules})
