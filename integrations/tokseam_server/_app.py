"""Puts one worker's FastAPI app together from the middleware and the routes."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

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
    tok: StatefulTokenizer, settings: ServiceSettings, on_stop: Callable[[], None] | None = None
) -> FastAPI:
    """Returns the app that serves `tok`, and that closes it on shutdown.

    Args:
        on_stop: Is called once requests have ended, before the store is closed.
    """
    tokenizers = [tok]
    embedding_model = None
    if settings.embedding_model:
        embedding_model = _embeddings.EmbeddingModel(
            settings.embedding_model, settings.embedding_prefix, options_of(tok)
        )
        tokenizers.append(embedding_model.tokenizer)
    for tokenizer in tokenizers:
        limit_uncut_length(tokenizer, _max_uncut_chars(tokenizer, settings))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with ExitStack() as stack:
            for tokenizer in tokenizers:
                stack.enter_context(tokenizer)
            yield
            if on_stop is not None:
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
    # The middleware that is added last runs first, so refused requests are counted too.
    app.add_middleware(AuthAndSizeMiddleware, api_key=settings.api_key, max_body=settings.max_body)
    app.add_middleware(TimingMiddleware, metrics=metrics)
    _errors.install(app)

    app.include_router(_sessions.routes(tok, settings))
    context_length = _about.context_length_of(tok, settings)
    app.include_router(_tokens.routes(tok, settings, context_length))
    app.include_router(_about.routes(tok, settings, context_length))
    app.include_router(_embeddings.routes(embedding_model, aliases=settings.model_names[1:]))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers while the worker runs. It does not ask the store, as encoding needs none."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        """Returns the metrics of all the workers, for Prometheus."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return app


def _max_uncut_chars(tokenizer: StatefulTokenizer, settings: ServiceSettings) -> int:
    """Returns the most characters that a request may have the tokenizer encode in one piece."""
    if settings.max_stretch:
        return settings.max_stretch
    if tokenizer.incremental:
        return DEFAULT_MAX_UNCUT_CHARS
    return DEFAULT_MAX_WHOLE_TEXT_CHARS
