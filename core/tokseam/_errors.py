"""The errors that tokseam raises, and the checks that several modules share."""

import importlib
import sys
from types import ModuleType


class TokseamError(Exception):
    """Base of every error that tokseam raises itself."""


class InvalidInput(TokseamError, ValueError):
    """An argument has a value that cannot be used."""


class InvalidType(InvalidInput, TypeError):
    """An argument has the wrong type. Callers catch it as `InvalidInput` or `TypeError`."""


class InputTooLarge(InvalidInput):
    """The input is past a stated limit."""


class MissingExtra(TokseamError, ImportError):
    """An optional dependency is not installed."""


class StoreError(TokseamError):
    """A session or snapshot could not be read or written."""


class SessionNotFound(StoreError, LookupError):
    """The store holds no session of that name."""


class SessionConflict(StoreError):
    """Another handle saved or deleted the session after this one read it."""


class ModelError(TokseamError):
    """A model, or the server in front of it, refused or failed a request."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{module} cannot be imported ({error}). Install tokseam with its {extra!r} extra: "
            f"pip install '.[{extra}]' in a clone."
        ) from error


def check_text(text: object, limit: int, name: str = "text") -> str:
    """Return `text` as a plain str: a subclass, such as a str enum, may hash or slice otherwise."""
    if not isinstance(text, str):
        raise InvalidType(f"{name} must be a str, not {type(text).__name__}.")
    check_size(len(text), limit)
    return str.__str__(text)


def check_size(chars: int, limit: int) -> None:
    if chars > limit:
        raise InputTooLarge(
            f"The text has {chars:,} characters and the limit is {limit:,}. "
            "Pass a larger max_chars to raise it."
        )


def check_engine(engine: object) -> None:
    if engine not in ("reference", "fast"):
        raise InvalidInput(f'engine must be "reference" or "fast", not {engine!r}.')


def is_instance(value: object, module: str, name: str) -> bool:
    """A library that is not imported yet cannot have made the value, so none is imported."""
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and isinstance(value, cls)
