"""Where sessions and the segment cache outlive the process: a folder, or Redis."""

import os
import re

from tokseam._errors import InvalidInput, InvalidType
from tokseam._stores.contract import Store
from tokseam._stores.disk import DiskStore
from tokseam._stores.redis import RedisStore

_REDIS_SCHEMES = ("redis", "rediss", "unix")
_DEFAULT_CACHE_LIMIT = 512 * 2**20


def open_store(location: "str | os.PathLike[str]", *, create: bool = True) -> Store:
    """Open a folder or a Redis URL. Without `create`, a folder must hold a store already.

    A store that is damaged or out of reach still opens, so that encoding goes on without it.
    """
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str):
        raise InvalidType(f"store must be a folder or a redis:// URL, not {type(text).__name__}.")
    if not text.strip() or "\0" in text:
        raise InvalidInput("store is blank or holds a NUL. Pass a folder, a redis:// URL or None.")
    # One slash is what pathlib leaves of a URL, which must not become a folder with a password.
    url = re.match(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/", text)
    if url is None:
        return DiskStore(text, _cache_limit(), create=create)
    if url[1].lower() not in _REDIS_SCHEMES:
        raise InvalidInput(
            f"store cannot be a {url[1]}:// URL. Pass a folder, or a redis://, rediss:// or "
            "unix:// URL."
        )
    return RedisStore(text.strip(), _cache_limit())


def _cache_limit() -> int:
    setting = os.environ.get("TOKSEAM_CACHE_LIMIT", "").strip()
    if setting and not setting.isdecimal():
        raise InvalidInput(f"TOKSEAM_CACHE_LIMIT must be a number of bytes, not {setting!r}.")
    return int(setting) if setting else _DEFAULT_CACHE_LIMIT
