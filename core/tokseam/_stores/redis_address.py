"""Reads a store's URL, which names one Redis server, a Cluster, or the sentinels of a primary.

No message may show a password. So errors about a URL quote neither it nor redis-py's own error.
"""

from typing import Literal, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from tokseam._errors import InvalidInput

Topology = Literal["server", "cluster", "sentinel"]
Host = tuple[str, int]  # A name or an IP address, and a port.

_MAX_CACHE_TIMEOUT = 1e6  # Seconds. A socket refuses a timeout that is infinite or huge.
_DEFAULT_PORTS = {"cluster": 6379, "sentinel": 26379}
_FORMS = {
    "server": "redis://user:password@host:port/0",
    "cluster": "redis+cluster://user:password@host:port,host:port",
    "sentinel": "redis+sentinel://user:password@host:port,host:port/service/0",
}


class Address(NamedTuple):
    """A store's URL, with tokseam's own options taken out of it."""

    topology: Topology
    url: str  # What is left for redis-py. Of several hosts, it has only the first.
    location: str  # This has no credentials, and so is fit to print.
    prefix: bytes  # Every key starts with this.
    cache_timeout: float | None  # In seconds.
    replicas: int  # A save waits until this many have it.
    hosts: list[Host]  # Nodes of the Cluster, or the sentinels.
    service: str  # The name by which the sentinels know the primary.
    sentinel_login: dict[str, str]  # The sentinels' own `username` and `password`, if any.

    @classmethod
    def of(cls, url: str) -> "Address":
        """Parses a URL, or raises `InvalidInput`.

        >>> address = Address.of("valkey://me:secret@host/0?prefix=app:&socket_timeout=9")
        >>> address.url
        'redis://me:secret@host/0?socket_timeout=9'
        >>> address.location, address.prefix
        ('valkey://host/0?prefix=app:', b'app:tokseam:')
        >>> address = Address.of("redis+sentinel://a,b:5000/chats/2?sentinel_password=secret")
        >>> address.location, address.hosts
        ('redis+sentinel://a,b:5000/chats/2', [('a', 26379), ('b', 5000)])
        """
        topology = _topology(url)
        try:
            return _parse(url, topology)
        except ValueError:
            pass
        raise unusable_url(topology)  # Out here, it does not carry the ValueError's text along.

    def as_cluster(self) -> str:
        """Returns the URL to use if this one, which names one server, turns out to be a Cluster's.

        >>> Address.of("valkeys://me:secret@host:7000/0?prefix=app:").as_cluster()
        'rediss+cluster://host:7000?prefix=app:'
        """
        parts = urlsplit(self.location)
        scheme = "rediss" if self.url.startswith("rediss:") else "redis"
        return f"{scheme}+cluster://{parts.netloc or 'host:port'}?{parts.query}".removesuffix("?")


def unusable_url(topology: Topology) -> InvalidInput:
    """Returns the error for a URL that we or redis-py cannot use."""
    options = "prefix, cache_timeout, wait_for_replicas"
    if topology == "sentinel":
        options += ", sentinel_username, sentinel_password"
    return InvalidInput(
        f"store is not a usable Redis URL. Write {_FORMS[topology]}, with any / ? # @ & + in the "
        f"password percent-encoded. After a ? put only {options} and redis-py's connection "
        "options (not decode_responses)."
    )


def _topology(url: str) -> Topology:
    scheme = url.partition(":")[0].lower()
    if scheme.endswith("+cluster"):
        return "cluster"
    if scheme.endswith("+sentinel"):
        return "sentinel"
    return "server"


def _parse(url: str, topology: Topology) -> Address:
    """Does the work of `Address.of`. Any flaw in the URL raises `ValueError`."""
    parts = urlsplit(url)
    # An unescaped / ? or # in a password turns the rest of it into other parts of the URL.
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError
    service, path = _split_path(parts, topology)

    options = dict(parse_qsl(parts.query))
    prefix = options.pop("prefix", "")
    cache_timeout = _take_cache_timeout(options)
    replicas = int(options.pop("wait_for_replicas", 0))
    if replicas < 0:
        raise ValueError
    sentinel_login = {}
    if topology == "sentinel":
        sentinel_login = _take_sentinel_login(options)

    login, at, host_list = parts.netloc.rpartition("@")
    location = f"{parts.scheme}://{host_list}{parts.path}"
    if prefix:
        location += "?" + urlencode({"prefix": prefix}, safe=":")
    hosts = []
    if topology != "server":
        hosts = [_host(text, _DEFAULT_PORTS[topology]) for text in host_list.split(",")]
        host_list = host_list.partition(",")[0]

    scheme = parts.scheme.partition("+")[0].replace("valkey", "redis")
    return Address(
        topology,
        url=f"{scheme}://{login}{at}{host_list}{path}?{urlencode(options)}",
        location=location,
        prefix=prefix.encode() + b"tokseam:",
        cache_timeout=cache_timeout,
        replicas=replicas,
        hosts=hosts,
        service=service,
        sentinel_login=sentinel_login,
    )


def _split_path(parts: SplitResult, topology: Topology) -> tuple[str, str]:
    """Returns the sentinels' service, if any, and the path of the database or socket."""
    if parts.scheme == "unix":
        return "", parts.path
    service, database = "", parts.path.strip("/")
    if topology == "sentinel":
        service, _, database = database.partition("/")
        if not service:
            raise ValueError
    if database and not database.isdecimal():
        raise ValueError
    return unquote(service), f"/{database}"


def _take_cache_timeout(options: dict[str, str]) -> float | None:
    if "cache_timeout" not in options:
        return None
    timeout = float(options.pop("cache_timeout"))
    if not 0 < timeout < _MAX_CACHE_TIMEOUT:
        raise ValueError
    return timeout


def _take_sentinel_login(options: dict[str, str]) -> dict[str, str]:
    login = {}
    for name in ("username", "password"):
        if f"sentinel_{name}" in options:
            login[name] = options.pop(f"sentinel_{name}")
    return login


def _host(text: str, default_port: int) -> Host:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or default_port
