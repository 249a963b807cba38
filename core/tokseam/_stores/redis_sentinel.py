"""Connects to the primary that sentinels name. redis-py asks them for each new connection."""

from redis.sentinel import Sentinel

from tokseam._errors import StoreError
from tokseam._stores.redis_client import RedisConnection

# Of the URL's options, those that start so apply to the sentinels too. Its credentials do not.
_SHARED_OPTIONS = ("socket_", "ssl", "protocol", "max_connections")


class SentinelConnection(RedisConnection):
    """A `RedisConnection` that follows a failover."""

    def close(self) -> None:
        super().close()
        for sentinel in self._sentinel.sentinels:
            sentinel.connection_pool.disconnect(inuse_connections=False)

    def _prepare(self) -> None:
        options = dict(self._options)
        for name in ("host", "port", "connection_class"):  # Sentinel chooses these.
            options.pop(name, None)
        if self._address.url.startswith("rediss:"):
            options["ssl"] = True

        for_sentinels = {
            name: options[name] for name in options if name.startswith(_SHARED_OPTIONS)
        }
        for_sentinels.update(self._address.sentinel_login, retry=options["retry"])
        self._sentinel = Sentinel(self._address.hosts, sentinel_kwargs=for_sentinels)
        self._client = self._sentinel.master_for(self._address.service, **options)

    def _explained(self, kind: str, cause: str) -> StoreError:
        # Its message has the repr of each sentinel's client, which may hold the password.
        if kind == "MasterNotFoundError":
            return StoreError(
                f"no sentinel names a working primary for {self._address.service!r}. Unless a "
                "failover is under way, check that name, that the sentinels are up, and their own "
                "password, which goes in ?sentinel_password="
            )
        return super()._explained(kind, cause)
