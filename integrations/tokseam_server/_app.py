"""The service, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST

from tokseam import StatefulTokenizer
from tokseam.extension import options_of
from tokseam_server import _embeddings, _errors, _sessions, _tokens
from tokseam_server._metrics import Metrics, TimingMiddleware
from tokseam_server._middleware import AuthAndSizeMiddleware
from tokseam_server._settings import Settings


def build(tok: StatefulTokenizer, settings: Settings) -> FastAPI:
    name, prefix = settings.embedding_model, settings.embedding_prefix
    embedder = _embeddings.Model(name, prefix, options_of(tok)) if name else None

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with tok, embedder.tokenizer if embedder else nullcontext():
            yield

    # The pages that FastAPI would add load their scripts from other hosts.
    app = FastAPI(
        title="tokseam",
        version=version("tokseam"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    metrics = Metrics(tok)
    app.add_middleware(AuthAndSizeMiddleware, api_key=settings.api_key, max_body=settings.max_body)
    app.add_middleware(TimingMiddleware, metrics=metrics)
    _errors.install(app)
    app.include_router(_sessions.routes(tok, settings))
    app.include_router(_tokens.routes(tok, settings))
    app.include_router(_embeddings.routes(embedder))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Does not ask the store: encoding goes on without it."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return app
