"""Where sessions and the segment cache outlive the process: a folder, or Redis."""

import os

from tokseam._options import Location, cache_limit, check_location
from tokseam._stores.contract import Store
from tokseam._stores.disk import DiskStore
from tokseam._stores.redis import RedisStore


def open_store(location: Location, *, create: bool = True) -> Store:
    """Open a folder or a Redis URL. Without `create`, a folder must hold a store already.

    A store that is damaged or out of reach still opens, so that encoding goes on without it.
    """
    checked = check_location(location)
    if os.path.isabs(checked):
        return DiskStore(checked, cache_limit(), create=create)
    return RedisStore(checked, cache_limit())
