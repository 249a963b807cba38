"""Settings and server fixtures for every test."""

import gc
import os
from collections.abc import Iterator

import pytest
from hypothesis import HealthCheck, settings

import tokseam
from tests.support import internals, servers, zoo  # noqa: F401  (zoo points tiktoken at local vocabularies)

# A developer's own settings must not send a test's text anywhere, or switch off what it tests.
os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1")
os.environ.pop("TOKSEAM_DISABLE", None)
# torch's threads spin while they wait, and crawl when test workers share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# It needs tokenizers 1.x, which transformers does not admit, and so an environment of its own.
collect_ignore = ["tokenizers1"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "switch tokseam off, run the tests marked `reuse`, and require each to fail"
    parser.addoption("--without-tokseam", action="store_true", help=purpose)


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the marks.
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Unless its tests name their groups, a file stays with one worker, which loads models once."""
    if config.getoption("--without-tokseam"):
        os.environ["TOKSEAM_DISABLE"] = "1"
        items[:] = [item for item in items if item.get_closest_marker("reuse")]
        for item in items:
            item.add_marker(pytest.mark.xfail(strict=True, raises=AssertionError))
    for item in items:
        if item.get_closest_marker("xdist_group") is None:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_collection_finish() -> None:
    """The libraries that are loaded by now hold so many objects that one `gc.collect()` would take
    a second. They never become garbage, so the collector may pass them over."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _uninstalled() -> Iterator[None]:
    yield
    tokseam.uninstall()


@pytest.fixture
def cold() -> None:
    """Empties the shared engines, which would otherwise remember another test's texts."""
    internals.empty_shared_memory()


@pytest.fixture(scope="session")
def redis_server() -> Iterator[servers.Redis]:
    with servers.Redis() as server:
        yield server


@pytest.fixture
def redis_url(redis_server: servers.Redis) -> str:
    """An empty database. A test that stops its server starts a `servers.Redis` of its own."""
    import redis

    with redis.Redis.from_url(redis_server.url) as client:
        client.flushall()
    return redis_server.url


@pytest.fixture(scope="session")
def llama_url() -> Iterator[str]:
    """The OpenAI base URL, ending in /v1, of a llama.cpp server that runs `zoo.SMOL`."""
    with servers.Llama() as server:
        yield server.url
