"""The options that every way into tokseam takes, defined and checked once."""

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

DEFAULT_MEMORY_LIMIT = 256 * 2**20
_DEFAULT_CACHE_LIMIT = 512 * 2**20
MAX_CHARS = 2**28
_REDIS_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "unix")


class Options(NamedTuple):
    """Checked options. `StatefulTokenizer` documents them."""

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
        """Check a caller's arguments."""
        if engine not in get_args(EngineName):
            raise InvalidInput(f'engine must be "reference" or "fast", not {engine!r}.')
        if engine == "fast" and find_spec("fastokens") is None:
            require("fastokens", "fast")
        if not isinstance(verify, int | float) or not 0 <= verify <= 1:
            raise InvalidInput(f"verify must be a share from 0 to 1, not {verify!r}.")
        if memory_limit is not None:
            check_amount("memory_limit", memory_limit)
        texts = [preload] if isinstance(preload, str) else () if preload is None else preload
        return cls(
            None if store is None else check_location(store),
            engine,
            verify,
            memory_limit,
            tuple(check_texts(texts, math.inf, "preload")),
        )


def check_location(store: Location) -> str:
    """A store's Redis URL, or its folder. That is made absolute, as an app may change directory."""
    text = os.fspath(store) if isinstance(store, os.PathLike) else store
    if not isinstance(text, str):
        raise InvalidType(f"store must be a folder or a redis:// URL, not {type(text).__name__}.")
    if not text.strip() or "\0" in text:
        raise InvalidInput("store is blank or holds a NUL. Pass a folder, a redis:// URL or None.")
    # One slash is what pathlib leaves of a URL, which must not become a folder with a password.
    url = re.match(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/", text)
    if url is None:
        folder = os.path.expanduser(text)
        return folder if os.path.isabs(folder) else os.path.join(os.getcwd(), folder)
    if url[1].lower() not in _REDIS_SCHEMES:
        raise InvalidInput(
            f"store cannot be a {url[1]}:// URL. Pass a folder, or a redis://, rediss://, "
            "valkey://, valkeys:// or unix:// URL."
        )
    return text.strip()


def cache_limit() -> int:
    """Bytes for a store's segment cache, as `TOKSEAM_CACHE_LIMIT` sets them."""
    setting = os.environ.get("TOKSEAM_CACHE_LIMIT", "").strip()
    if setting and not setting.isdecimal():
        raise InvalidInput(f"TOKSEAM_CACHE_LIMIT must be a number of bytes, not {setting!r}.")
    return int(setting) if setting else _DEFAULT_CACHE_LIMIT


def is_disabled() -> bool:
    """Whether `TOKSEAM_DISABLE` asks that nothing be reused."""
    return os.environ.get("TOKSEAM_DISABLE", "").strip().lower() not in ("", "0", "false", "no")
