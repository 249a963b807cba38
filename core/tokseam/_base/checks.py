"""Checks arguments and optional libraries, and raises errors that name the cause."""

import importlib
import math
import sys
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType

from tokseam._errors import InputTooLarge, InvalidInput, InvalidType, MissingExtra


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional library, or raises an error that says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{module} cannot be imported ({error}). Install tokseam with its {extra!r} extra: "
            f"pip install '.[{extra}]' in a clone."
        ) from error


def check_text(text: object, limit: float, name: str = "text") -> str:
    """Checks a text's type and length, and returns it as a plain `str`.

    A subclass, such as a str enum, may hash or slice otherwise.
    """
    if not isinstance(text, str):
        raise InvalidType(f"{name} must be a str, not {type(text).__name__}.")
    check_size(len(text), limit)
    return str.__str__(text)


def check_texts(texts: Iterable[str], limit: float, name: str = "texts") -> list[str]:
    """Does `check_text` for each text. A lone `str` is refused, though it is iterable."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InvalidType(f"{name} must be an iterable of str, not {type(texts).__name__}.")
    return [check_text(text, limit, f"{name}[{index}]") for index, text in enumerate(texts)]


def check_size(chars: int, limit: float) -> None:
    if chars > limit:
        raise InputTooLarge(
            f"The text has {chars:,} characters and the limit is {limit:,}. "
            "Pass a larger max_chars to raise it."
        )


def check_amount(name: str, value: object) -> None:
    """Refuses all but a number from 0 to infinity. `not value >= 0` catches NaN too."""
    if not isinstance(value, int | float) or not value >= 0:
        raise InvalidInput(f"{name} must be a number that is not negative, not {value!r}.")


def check_integer(name: str, value: object, least: int) -> None:
    """Refuses all but an integer of at least `least`. NumPy's integers pass, and bools do not."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidType(f"{name} must be an integer, not {type(value).__name__}.")
    if int(value) < least:
        bound = f"be at least {least}" if least else "not be negative"
        raise InvalidInput(f"{name} must {bound}, and is {value}.")


def check_name(name: object) -> None:
    """Refuses a session's name that is neither a `str` nor None."""
    if name is not None and not isinstance(name, str):
        raise InvalidType(f"A session's name must be a str, not {type(name).__name__}.")


def check_ttl(ttl: float | None, stored: float | None) -> float | None:
    """Returns a session's TTL in seconds, or None if it is not to expire.

    A `ttl` of None keeps the `stored` setting, and infinity removes it.
    """
    if ttl is None:
        return stored
    is_number = isinstance(ttl, int | float) and not isinstance(ttl, bool)
    if not (is_number and ttl > 0):
        raise InvalidInput(f"ttl must be a positive number of seconds, not {ttl!r}.")
    return None if ttl == math.inf else float(ttl)


def is_instance(value: object, module: str, name: str) -> bool:
    """Tells whether a value is of the class `module.name`, without importing the module.

    A library that is not imported yet cannot have made the value.
    """
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and isinstance(value, cls)
