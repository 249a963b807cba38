"""Prometheus metrics. Several workers add theirs up through files, in prometheus-client's way."""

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

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_TOTALS = {
    "chars_reused": "Characters whose ids were known.",
    "chars_encoded": "Characters that were encoded.",
    "fallbacks": "Texts, pieces and conversations that were left to the stock library.",
    "mismatches": "Results that verification found wrong.",
    "store_hits": "Values that the store's segment cache supplied.",
    "store_errors": "Failures of the store.",
}


class Metrics:
    """Only the event loop calls `record`, so it needs no lock."""

    def __init__(self, tok: StatefulTokenizer) -> None:
        self._tok = tok
        self._folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self._registry = own = CollectorRegistry()
        self._requests = Counter("tokseam_requests", "Requests.", ["route", "status"], registry=own)
        self._latency = Histogram(
            "tokseam_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=own
        )
        self._totals = {n: Counter(f"tokseam_{n}", doc, registry=own) for n, doc in _TOTALS.items()}
        self._told = dict.fromkeys(_TOTALS, 0)
        self._held, limit, workers = (
            Gauge(f"tokseam_{name}", doc, multiprocess_mode="livesum", registry=own)
            for name, doc in (
                ("memory_bytes", "Bytes cached."),
                ("memory_limit_bytes", "Bytes that may be cached."),
                ("workers", "Worker processes."),
            )
        )
        asked = options_of(tok).memory_limit
        limit.set(DEFAULT_MEMORY_LIMIT if asked is None else asked)
        workers.set(1)

    def record(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)
        stats = self._tok.stats()
        self._held.set(stats.bytes_held)
        for name, counter in self._totals.items():
            if (more := getattr(stats, name) - self._told[name]) > 0:
                counter.inc(more)
                self._told[name] += more

    def exposition(self) -> bytes:
        if not self._folder:
            return generate_latest(self._registry)
        for pid in _dead_workers(self._folder):
            multiprocess.mark_process_dead(pid, self._folder)  # type: ignore[no-untyped-call]
        everyone = CollectorRegistry()
        multiprocess.MultiProcessCollector(everyone, self._folder)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)


class TimingMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Never the path itself, of which callers could make up any number.
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.record(route, message["status"], time.perf_counter() - started)
            await send(message)

        try:
            await self._app(scope, receive, timed)
        except Exception:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.record(route, 500, time.perf_counter() - started)
            raise


def _dead_workers(folder: str) -> Iterator[int]:
    """uvicorn replaces a worker that was killed, and tells nobody."""
    if os.name != "posix":  # Elsewhere, signal 0 is no harmless question.
        return
    for file in Path(folder).glob("gauge_livesum_*.db"):
        pid = int(file.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except OSError:
            yield pid
