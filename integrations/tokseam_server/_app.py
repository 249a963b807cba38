"""The service, put together."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST

from tokseam import StatefulTokenizer, __version__
from tokseam.extension import limit_uncut_length, options_of
from tokseam_server import _about, _embeddings, _errors, _sessions, _tokens
from tokseam_server._metrics import Metrics, TimingMiddleware
from tokseam_server._middleware import AuthAndSizeMiddleware
from tokseam_server._settings import (
    DEFAULT_MAX_UNCUT_CHARS,
    DEFAULT_MAX_WHOLE_TEXT_CHARS,
    ServiceSettings,
)


def build(
    tok: StatefulTokenizer, settings: ServiceSettings, on_stop: Callable[[], object] = object
) -> FastAPI:
    """`on_stop` is called once requests have ended, before the store is closed."""
    name, prefix = settings.embedding_model, settings.embedding_prefix
    embedder = _embeddings.Model(name, prefix, options_of(tok)) if name else None
    for each in (tok, embedder.tokenizer) if embedder else (tok,):
        usual = DEFAULT_MAX_UNCUT_CHARS if each.incremental else DEFAULT_MAX_WHOLE_TEXT_CHARS
        limit_uncut_length(each, settings.max_stretch or usual)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with tok, embedder.tokenizer if embedder else nullcontext():
            yield
            on_stop()

    # The pages that FastAPI would add load their scripts from other hosts.
    app = FastAPI(
        title="tokseam",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    metrics = Metrics(tok)
    app.add_middleware(AuthAndSizeMiddleware, api_key=settings.api_key, max_body=settings.max_body)
    app.add_middleware(TimingMiddleware, metrics=metrics)
    _errors.install(app)
    app.include_router(_sessions.routes(tok, settings))
    window = _about.context_length_of(tok, settings)
    app.include_router(_tokens.routes(tok, settings, window))
    app.include_router(_about.routes(tok, settings, window))
    app.include_router(_embeddings.routes(embedder, settings.model_names[1:]))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Does not ask the store: encoding goes on without it."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return app
