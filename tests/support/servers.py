"""Real servers, private to one test run, each on a free loopback port."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.support import quick
from tests.support.cache import built

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def program(name: str) -> str:
    """The program's path. Without it a test is skipped, or fails under TOKSEAM_REQUIRE_SERVERS."""
    quick.refuse(name)
    path = shutil.which(name)
    if path is None:
        give_up = pytest.fail if os.environ.get("TOKSEAM_REQUIRE_SERVERS") else pytest.skip
        give_up(f"{name} is not on PATH")
    return path


def wait_until(is_so: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline, "What the test waited for did not happen."
        time.sleep(0.05)


class Server:
    """A child process. `with` starts and stops it; it can start again on the same port."""

    def __init__(self) -> None:
        self.port = free_port()
        self._process: subprocess.Popen[bytes] | None = None

    def command(self) -> list[str]:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Ask the server; an `OSError` means not yet."""
        raise NotImplementedError

    def start(self) -> None:
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(self.command(), stdout=log, stderr=log)
            deadline = time.monotonic() + 120
            while self._process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    if self.is_ready():
                        return
                time.sleep(0.02)
            self.kill()
            log.seek(0)
            raise RuntimeError(f"The server did not start:\n{log.read().decode(errors='replace')}")

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            self.kill()

    def kill(self) -> None:
        """End it as a crash would."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    @contextlib.contextmanager
    def frozen(self):
        """Within this block it takes connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


class Redis(Server):
    """redis-server with further `options`. Its data outlives a restart only if given a `folder`."""

    def __init__(self, *options: str, folder: Path | None = None) -> None:
        super().__init__()
        self.url = f"redis://{HOST}:{self.port}/0"
        durable = ["--dir", str(folder), "--appendonly", "yes", "--appendfsync", "always"]
        self._options = ["--save", "", *(durable if folder else []), *options]

    def command(self) -> list[str]:
        return [program("redis-server"), "--bind", HOST, "--port", str(self.port), *self._options]

    def is_ready(self) -> bool:
        with socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))


class _RedisGroup(contextlib.ExitStack):
    """Redis servers with one password, which `with` starts and stops together."""

    PASSWORD = "data-secret"

    def __enter__(self):
        super().__enter__()
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def start(self) -> None:
        raise NotImplementedError

    def admin(self, server: Server):
        """A client of one server, whose replies are left as the server gives them."""
        import redis

        client = redis.Redis(HOST, server.port, password=self.PASSWORD, protocol=2)
        client.response_callbacks.clear()
        return client

    def ask(self, server: Server, *command):
        with self.admin(server) as client:
            return client.execute_command(*command)

    def new_folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def new_server(self, *options: str, is_durable: bool = False) -> Redis:
        folder = self.new_folder()
        login = "--requirepass", self.PASSWORD, "--masterauth", self.PASSWORD
        rest = "--dir", str(folder), "--repl-diskless-sync-delay", "0", *options
        return self.enter_context(Redis(*login, *rest, folder=folder if is_durable else None))

    def wait_for_copy(self, primary: Redis, replica: Redis) -> None:
        """Waits until the replica has all that the primary has now."""
        wait_until(lambda: self.ask(replica, "ROLE")[3:4] == [b"connected"])
        offset = self.ask(primary, "ROLE")[1]
        wait_until(lambda: self.ask(replica, "ROLE")[4] >= offset)


class RedisCluster(_RedisGroup):
    """A Cluster with equal shards. It never fails over by itself, however slow the machine is."""

    SLOTS = 16384

    def __init__(self, shards: int = 3, *options: str, is_durable: bool = False) -> None:
        super().__init__()
        self._count, self._options, self._is_durable = shards, options, is_durable
        self.nodes: list[Redis] = []

    def start(self) -> None:
        self.shards = [self._new_node() for _ in range(self._count)]
        for number, shard in enumerate(self.shards):
            first, end = (self.SLOTS * n // self._count for n in (number, number + 1))
            self.ask(shard, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            self.ask(shard, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        self._introduce()
        hosts = ",".join(f"{HOST}:{shard.port}" for shard in self.shards)
        self.url = f"redis+cluster://:{self.PASSWORD}@{hosts}"

    def wait_until_up(self) -> None:
        for node in self.nodes:
            self._wait_for_info(node, "cluster_state:ok")

    def add_node(self) -> Redis:
        """Adds a primary that has no slots."""
        node = self._new_node()
        self._introduce()
        return node

    def add_replica(self, primary: Redis) -> Redis:
        replica = self.add_node()
        self.ask(replica, "CLUSTER", "REPLICATE", self._id(primary))
        self.wait_for_copy(primary, replica)
        return replica

    def slot_of(self, key: bytes) -> int:
        return self.ask(self.nodes[-1], "CLUSTER", "KEYSLOT", key)

    @contextlib.contextmanager
    def moving(self, slot: int, source: Redis, target: Redis):
        """Moves a slot as redis-cli does. In the block its keys have moved, and it has not."""
        self.ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self._id(source))
        self.ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self._id(target))
        keys = self.ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 1000)
        if keys:
            where = HOST, target.port, "", 0, 60_000, "AUTH", self.PASSWORD
            self.ask(source, "MIGRATE", *where, "KEYS", *keys)
        yield
        for node in dict.fromkeys([target, source, *self.shards]):
            self.ask(node, "CLUSTER", "SETSLOT", slot, "NODE", self._id(target))

    def _new_node(self) -> Redis:
        bus_port = free_port()
        node = self.new_server(
            *("--cluster-enabled", "yes", "--cluster-port", str(bus_port)),
            *("--cluster-node-timeout", "120000", *self._options),
            is_durable=self._is_durable,
        )
        node.bus_port = bus_port
        self.nodes.append(node)
        return node

    def _introduce(self) -> None:
        for node, other in itertools.combinations(self.nodes, 2):
            self.ask(other, "CLUSTER", "MEET", HOST, node.port, node.bus_port)
        for node in self.nodes:
            self._wait_to_know_all(node)
        self.wait_until_up()

    def _wait_to_know_all(self, node: Redis) -> None:
        ids = [self._id(other) for other in self.nodes]
        wait_until(lambda: all(each in self.ask(node, "CLUSTER", "NODES") for each in ids))

    def _wait_for_info(self, node: Redis, line: str) -> None:
        wait_until(lambda: line.encode() in self.ask(node, "CLUSTER", "INFO"))

    def _id(self, node: Redis) -> bytes:
        return self.ask(node, "CLUSTER", "MYID")


class Sentinel(Redis):
    """A sentinel with these lines in its file."""

    def __init__(self, folder: Path, lines: list[str], *options: str) -> None:
        super().__init__()
        self._options = ["--sentinel", "--dir", str(folder), *options]
        self._file = folder / "sentinel.conf"
        self._file.write_text("\n".join(lines) + "\n")

    def command(self) -> list[str]:
        server, *options = super().command()
        return [server, str(self._file), *options]


class RedisWithSentinel(_RedisGroup):
    """A primary, a replica and a sentinel, which has a password of its own."""

    SENTINEL_PASSWORD = "sentinel-secret"

    def start(self) -> None:
        self.primary = self.new_server()
        self.replica = self.new_server("--replicaof", HOST, str(self.primary.port))
        self.wait_for_copy(self.primary, self.replica)
        lines = [
            f"requirepass {self.SENTINEL_PASSWORD}",
            f"sentinel monitor chats {HOST} {self.primary.port} 1",
            f"sentinel auth-pass chats {self.PASSWORD}",
            "sentinel down-after-milliseconds chats 120000",  # A slow machine is no failure.
            "sentinel failover-timeout chats 5000",
        ]
        self.sentinel = self.enter_context(Sentinel(self.new_folder(), lines))
        self.url = (
            f"redis+sentinel://:{self.PASSWORD}@{HOST}:{self.sentinel.port}/chats/2"
            f"?sentinel_password={self.SENTINEL_PASSWORD}"
        )

    def kill_primary(self) -> None:
        """Kills the primary, and waits until the sentinel has promoted the replica."""
        import redis

        with redis.Redis(HOST, self.sentinel.port, password=self.SENTINEL_PASSWORD) as sentinel:
            wait_until(lambda: sentinel.sentinel_slaves("chats"))
            self.primary.kill()
            sentinel.sentinel_set("chats", "down-after-milliseconds", 1000)
            wait_until(lambda: sentinel.sentinel_master("chats")["port"] == self.replica.port)
            sentinel.sentinel_set("chats", "down-after-milliseconds", 120000)


class Llama(Server):
    """llama.cpp's server with SmolLM2-135M-Instruct. `url` is an OpenAI base URL, ending in /v1."""

    def __init__(self, context: int = 4096) -> None:
        super().__init__()
        self._context = context
        self.url = f"http://{HOST}:{self.port}/v1"

    def command(self) -> list[str]:
        address = ["--host", HOST, "--port", str(self.port)]
        # One thread: its workers spin, and crawl when they share cores with other tests.
        size = ["--ctx-size", str(self._context), "--threads", "1"]
        return [program("llama-server"), "--model", str(smol_gguf()), *address, *size]

    def is_ready(self) -> bool:
        with urllib.request.urlopen(f"http://{HOST}:{self.port}/health", timeout=5) as response:
            return response.status == 200


def smol_gguf() -> Path:
    def build(file: Path) -> None:
        from tests.support import smol_gguf

        smol_gguf.write(file)

    return built("smollm2.gguf", build)
