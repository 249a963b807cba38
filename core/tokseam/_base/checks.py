"""Checks on arguments and on optional libraries, with errors that name the cause."""

import importlib
import math
import sys
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType

from tokseam._errors import InputTooLarge, InvalidInput, InvalidType, MissingExtra


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{module} cannot be imported ({error}). Install tokseam with its {extra!r} extra: "
            f"pip install '.[{extra}]' in a clone."
        ) from error


def check_text(text: object, limit: float, name: str = "text") -> str:
    """Return `text` as a plain str: a subclass, such as a str enum, may hash or slice otherwise."""
    if not isinstance(text, str):
        raise InvalidType(f"{name} must be a str, not {type(text).__name__}.")
    check_size(len(text), limit)
    return str.__str__(text)


def check_texts(texts: Iterable[str], limit: float, name: str = "texts") -> list[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InvalidType(f"{name} must be an iterable of str, not {type(texts).__name__}.")
    return [check_text(text, limit, f"{name}[{at}]") for at, text in enumerate(texts)]


def check_size(chars: int, limit: float) -> None:
    if chars > limit:
        raise InputTooLarge(
            f"The text has {chars:,} characters and the limit is {limit:,}. "
            "Pass a larger max_chars to raise it."
        )


def check_amount(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not value >= 0:
        raise InvalidInput(f"{name} must be a number that is not negative, not {value!r}.")


def check_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidType(f"{name} must be an integer, not {type(value).__name__}.")
    if int(value) < least:
        bound = f"be at least {least}" if least else "not be negative"
        raise InvalidInput(f"{name} must {bound}, and is {value}.")


def check_name(name: object) -> None:
    if name is not None and not isinstance(name, str):
        raise InvalidType(f"A session's name must be a str, not {type(name).__name__}.")


def check_ttl(ttl: float | None, stored: float | None) -> float | None:
    """None keeps the stored setting, and infinity removes it."""
    if ttl is None:
        return stored
    if isinstance(ttl, bool) or not isinstance(ttl, int | float) or not ttl > 0:
        raise InvalidInput(f"ttl must be a positive number of seconds, not {ttl!r}.")
    return None if ttl == math.inf else float(ttl)


def is_instance(value: object, module: str, name: str) -> bool:
    """A library that is not imported yet cannot have made the value, so none is imported."""
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and isinstance(value, cls)
