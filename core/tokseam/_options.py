"""Defines and checks, once, the options that every way into tokseam takes."""

import math
import os
import re
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Literal, NamedTuple, get_args

from tokseam._base.checks import check_amount, check_texts, require
from tokseam._errors import InvalidInput, InvalidType

Location = str | os.PathLike[str]
EngineName = Literal["reference", "fast"]
Preload = str | Iterable[str]

# In bytes. A text of 100,000 tokens takes about 1 MB with its ids, so this holds a hundred or more.
DEFAULT_MEMORY_LIMIT = 256 * 2**20
# In bytes, for a store's segment cache. At 4 bytes an id, that is about 100 million tokens.
_DEFAULT_CACHE_LIMIT = 512 * 2**20
# The default of `max_chars`. It is far beyond any model's context, and only stops a runaway input.
MAX_CHARS = 2**28
# The share of its budget that a stable window drops at a time.
DEFAULT_WINDOW_STEP = 0.25
_REDIS_SCHEMES = (
    *("redis", "rediss", "valkey", "valkeys", "unix"),
    *("redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel"),
)


class Options(NamedTuple):
    """Options that have been checked. `StatefulTokenizer` documents them.

    Pickled drop-ins hold one, so the fields must keep their order.
    """

    store: str | None = None
    engine: EngineName = "reference"
    verify: float = 0.0
    memory_limit: float | None = None
    preload: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        store: Location | None = None,
        engine: EngineName = "reference",
        verify: float = 0.0,
        memory_limit: float | None = None,
        preload: Preload | None = (),
    ) -> "Options":
        """Checks a caller's arguments, and returns them in a form that can be hashed."""
        if engine not in get_args(EngineName):
            raise InvalidInput(f'engine must be "reference" or "fast", not {engine!r}.')
        if engine == "fast" and find_spec("fastokens") is None:
            require("fastokens", "fast")  # This raises. If it is there, it is not imported yet.
        if not isinstance(verify, int | float) or not 0 <= verify <= 1:
            raise InvalidInput(f"verify must be a share from 0 to 1, not {verify!r}.")
        if memory_limit is not None:
            check_amount("memory_limit", memory_limit)
        if store is not None:
            store = check_location(store)
        if preload is None:
            preload = ()
        elif isinstance(preload, str):
            preload = [preload]
        texts = tuple(check_texts(preload, math.inf, "preload"))
        return cls(store, engine, verify, memory_limit, texts)


def check_location(store: Location) -> str:
    """Returns a store's Redis URL, or its folder.

    A folder is made absolute, as the app may change its directory later.
    """
    text: object = store
    if isinstance(store, os.PathLike):
        text = os.fspath(store)
    if not isinstance(text, str):
        raise InvalidType(f"store must be a folder or a redis:// URL, not {type(text).__name__}.")
    if not text.strip() or "\0" in text:
        raise InvalidInput("store is blank or holds a NUL. Pass a folder, a redis:// URL or None.")
    # One slash is what pathlib leaves of a URL, which must not become a folder with a password.
    # A scheme has at least two characters, so that C:/ is a folder.
    url = re.match(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/", text)
    if url is None:
        folder = os.path.expanduser(text)
        if os.path.isabs(folder):
            return folder
        return os.path.join(os.getcwd(), folder)
    if url[1].lower() not in _REDIS_SCHEMES:
        raise InvalidInput(
            f"store cannot be a {url[1]}:// URL. Pass a folder, or a redis://, rediss://, "
            "valkey://, valkeys://, unix://, redis+cluster:// or redis+sentinel:// URL."
        )
    return text.strip()


def check_window_step(setting: bool | float, name: str) -> float | None:
    """Returns the step of the stable window that a setting asks for, or None for no window.

    >>> [check_window_step(each, "stable_window") for each in (True, False, 0.5)]
    [0.25, None, 0.5]
    """
    if setting is True:
        return DEFAULT_WINDOW_STEP
    if setting is False:
        return None
    if not isinstance(setting, int | float) or not 0 < setting <= 1:
        raise InvalidInput(
            f"{name} takes a share of the budget, above 0 and at most 1, not {setting!r}."
        )
    return float(setting)


def cache_limit() -> int:
    """Returns the bytes that a store's segment cache may take, which `TOKSEAM_CACHE_LIMIT` sets."""
    setting = os.environ.get("TOKSEAM_CACHE_LIMIT", "").strip()
    if not setting:
        return _DEFAULT_CACHE_LIMIT
    if not setting.isdecimal():
        raise InvalidInput(f"TOKSEAM_CACHE_LIMIT must be a number of bytes, not {setting!r}.")
    return int(setting)


def is_disabled() -> bool:
    """Tells whether `TOKSEAM_DISABLE` asks that nothing be reused."""
    return os.environ.get("TOKSEAM_DISABLE", "").strip().lower() not in ("", "0", "false", "no")
