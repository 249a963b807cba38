"""Tracks how full a Redis server is, so that neither the cache nor a save fills it."""

import math
import time
from collections import defaultdict

# A report of the server's memory is trusted for this long, which spares a round trip per write.
_MEMORY_REPORT_SECONDS = 1
# A command's data is in the server's memory several times over while a script stores it.
_COPIES_ON_SERVER = 4
# Lua that sets `used` and `most` to the server's used and maximum memory, for a script to return. A
# user without the right to INFO gets zeros, which mean no limit.
MEMORY = """
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then info = '' end
local used = info:match('\\nused_memory:(%d+)') or '0'
local most = info:match('\\nmaxmemory:(%d+)') or '0'
"""


class ServerMemory:
    """The server's memory in bytes, as the last script reported it."""

    def __init__(self) -> None:
        self.used = 0
        self.most = math.inf  # The server's `maxmemory`.
        self._seen = -math.inf

    def note(self, used: bytes, most: bytes) -> None:
        """Takes the two numbers that `MEMORY` gives. A maximum of 0 means that there is none."""
        # Sessions and the cache's writer share this object, so the fields change together.
        self.used, self.most, self._seen = int(used), int(most) or math.inf, time.monotonic()

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self._seen < _MEMORY_REPORT_SECONDS

    def room(self, share: float) -> float:
        """Returns the bytes that one command may bring without filling more than this share."""
        return (share * self.most - self.used) / _COPIES_ON_SERVER


# The memory of each shard, by the name that `RedisConnection.shard_of` gives it.
MemoryByShard = defaultdict[str, ServerMemory]
