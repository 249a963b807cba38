"""Keeps the service's Prometheus metrics, and times each request.

With several workers, a scrape reaches only one of them. So each writes its metrics to files in a
shared folder, which is prometheus-client's multiprocess mode, and any of them can add those up.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokseam import StatefulTokenizer
from tokseam.extension import DEFAULT_MEMORY_LIMIT, options_of

# In seconds: from a short prompt, under a millisecond, to a long document's embedding.
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
# The fields of `Stats` that are published as counters, each with its help text.
_STATS_COUNTERS = {
    "chars_reused": "Characters whose ids were known.",
    "chars_encoded": "Characters that were encoded.",
    "fallbacks": "Texts, pieces and conversations that were left to the stock library.",
    "mismatches": "Results that verification found wrong.",
    "store_hits": "Values that the store's segment cache supplied.",
    "store_errors": "Failures of the store.",
}


class Metrics:
    """One worker's metrics. Only the event loop calls `record`, so it needs no lock."""

    def __init__(self, tok: StatefulTokenizer) -> None:
        self._tok = tok
        self._shared_folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        # The global registry would refuse the same names from a second app in this process.
        registry = CollectorRegistry()
        self._registry = registry
        self._requests = Counter(
            "tokseam_requests", "Requests.", ["route", "status"], registry=registry
        )
        self._latency = Histogram(
            "tokseam_request_seconds",
            "Time to answer.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._counters = {
            name: Counter(f"tokseam_{name}", help_text, registry=registry)
            for name, help_text in _STATS_COUNTERS.items()
        }
        # A counter can only be increased, so we must know how much of each total it has.
        self._published = dict.fromkeys(_STATS_COUNTERS, 0)

        self._memory_bytes = self._gauge("tokseam_memory_bytes", "Bytes cached.")
        memory_limit = options_of(tok).memory_limit
        if memory_limit is None:
            memory_limit = DEFAULT_MEMORY_LIMIT
        self._gauge("tokseam_memory_limit_bytes", "Bytes that may be cached.").set(memory_limit)
        self._gauge("tokseam_workers", "Worker processes.").set(1)

    def record(self, route: str, status: int, seconds: float) -> None:
        """Counts a request, and publishes the tokenizer's totals.

        That cannot wait for a scrape, since another worker may be the one to answer it.
        """
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)
        stats = self._tok.stats()
        self._memory_bytes.set(stats.bytes_held)
        for name, counter in self._counters.items():
            increase = getattr(stats, name) - self._published[name]
            if increase > 0:
                counter.inc(increase)
                self._published[name] += increase

    def exposition(self) -> bytes:
        """Returns the metrics of all the workers, in Prometheus's text format."""
        folder = self._shared_folder
        if not folder:
            return generate_latest(self._registry)
        for pid in _dead_workers(folder):
            multiprocess.mark_process_dead(pid, folder)  # type: ignore[no-untyped-call]
        all_workers = CollectorRegistry()
        multiprocess.MultiProcessCollector(all_workers, folder)  # type: ignore[no-untyped-call]
        return generate_latest(all_workers)

    def _gauge(self, name: str, help_text: str) -> Gauge:
        """Returns a gauge that is summed over the workers that are alive."""
        return Gauge(name, help_text, multiprocess_mode="livesum", registry=self._registry)


class TimingMiddleware:
    """Records each request's status, and the time until its response begins."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        def record(status: int) -> None:
            # The label is never the path itself, of which callers could make up any number.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.record(route, status, time.perf_counter() - started)

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                record(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, record_and_send)
        except Exception:
            record(500)  # Starlette sends that response from outside this middleware.
            raise


def _dead_workers(folder: str) -> Iterator[int]:
    """Yields the process ids of workers that have gauges in the folder, and no longer exist.

    uvicorn replaces a worker that was killed and tells nobody, so its gauges would count for ever.
    """
    if os.name != "posix":  # Only there does signal 0 merely ask whether a process exists.
        return
    for file in Path(folder).glob("gauge_livesum_*.db"):
        pid = int(file.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except OSError:
            yield pid
