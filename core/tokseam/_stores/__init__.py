"""A store keeps sessions and the segment cache beyond the life of a process, in a folder or Redis.

The two are treated in opposite ways. Sessions are the user's data: a save is durable, and any
failure raises. The segment cache is disposable: it is written in the background, and a failure is a
miss. What is common to all stores is written once, over a small *backend* that only moves bytes.

Start with `contract`. docs/storage.md has what users are promised, and docs/format.md the bytes.

| Module | Job |
|---|---|
| `contract` | What the rest of tokseam may expect of a store. |
| `envelope` | The checksum and format number around every stored value. |
| `logs` | Sessions over any backend: versions, conflicts and the checks for damage. |
| `cache` | The segment cache over any backend: the queue of writes, and riding out failures. |
| `disk` | The two backends for a folder. |
| `table`, `connection` | The SQLite database under each of those, and a connection to it. |
| `redis`, `redis_segments` | The two backends for Redis. |
| `redis_address`, `redis_memory` | The URL, and how full each server is. |
| `redis_client` | The connection to one server. |
| `redis_cluster`, `redis_sentinel` | The same to a Cluster, and to a primary that sentinels name. |
"""

import os

from tokseam._options import Location, cache_limit, check_location
from tokseam._stores.contract import Store
from tokseam._stores.disk import DiskStore
from tokseam._stores.redis import RedisStore


def open_store(location: Location, *, create: bool = True) -> Store:
    """Opens a folder or a Redis URL. Without `create`, a folder must hold a store already.

    A store that is damaged or out of reach still opens, so that encoding goes on without it.
    """
    checked = check_location(location)
    if os.path.isabs(checked):  # A folder has been made absolute, and a URL never is.
        return DiskStore(checked, cache_limit(), create=create)
    return RedisStore(checked, cache_limit())
