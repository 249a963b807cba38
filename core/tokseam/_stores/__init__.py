"""Where sessions and the segment cache outlive the process: a folder, or Redis."""

import os

from tokseam._errors import InvalidInput
from tokseam._options import Location, check_location
from tokseam._stores.contract import Store
from tokseam._stores.disk import DiskStore
from tokseam._stores.redis import RedisStore

_DEFAULT_CACHE_LIMIT = 512 * 2**20


def open_store(location: Location, *, create: bool = True) -> Store:
    """Open a folder or a Redis URL. Without `create`, a folder must hold a store already.

    A store that is damaged or out of reach still opens, so that encoding goes on without it.
    """
    checked = check_location(location)
    if os.path.isabs(checked):
        return DiskStore(checked, _cache_limit(), create=create)
    return RedisStore(checked, _cache_limit())


def _cache_limit() -> int:
    setting = os.environ.get("TOKSEAM_CACHE_LIMIT", "").strip()
    if setting and not setting.isdecimal():
        raise InvalidInput(f"TOKSEAM_CACHE_LIMIT must be a number of bytes, not {setting!r}.")
    return int(setting) if setting else _DEFAULT_CACHE_LIMIT
