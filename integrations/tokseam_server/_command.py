"""`tokseam serve`. Every command loads this module, so the server's libraries are imported late."""

import json
import os
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tokseam import InvalidInput, TokseamError
from tokseam.extension import (
    DEFAULT_MEMORY_LIMIT,
    EngineName,
    Options,
    read_text,
    require,
)
from tokseam_server._settings import ServiceSettings

if TYPE_CHECKING:
    from fastapi import FastAPI

# Workers are new processes, and their environment is all that uvicorn lets us give them.
_PLAN = "_TOKSEAM_SERVE"
_FAILURE = "failure"  # Where a worker leaves word of why it could not start.
_GRACE = 5  # Seconds for requests to end after a signal, and as many again for the process.
_CACHE_TIMEOUT = 0.1  # Seconds that a request waits for the segment cache in Redis.
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def serve(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="The tokenizer to serve, as `tokseam check` takes it."
        ),
    ],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes to run.")] = 1,
    store: Annotated[
        str | None,
        typer.Option(
            envvar="TOKSEAM_STORE",
            help="A folder or a redis:// URL. Without one, sessions end with the process.",
        ),
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="TOKSEAM_API_KEY", help="Require this bearer token.")
    ] = None,
    max_body: Annotated[
        int, typer.Option(min=1, help="Bytes in a request.")
    ] = ServiceSettings.max_body,
    max_stretch: Annotated[
        int | None, typer.Option(min=2**14, help="Characters in a row with no place to cut them.")
    ] = None,
    engine: Annotated[EngineName, typer.Option(help="What encodes new text.")] = "reference",
    verify: Annotated[
        float, typer.Option(min=0, max=1, help="The share of calls to check against the reference.")
    ] = 0.0,
    memory_limit: Annotated[
        int, typer.Option(min=0, help="Bytes that each worker may cache.")
    ] = DEFAULT_MEMORY_LIMIT,
    preload: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A text, such as a prompt, never to evict. Repeatable."),
    ] = None,
    served_model_name: Annotated[
        list[str] | None, typer.Option(help="Another name that requests may give. Repeatable.")
    ] = None,
    max_model_len: Annotated[
        int | None, typer.Option(min=1, help="What /tokenize reports, if not the model's.")
    ] = None,
    chat_template: Annotated[
        str | None, typer.Option(metavar="FILE", help="A Jinja template to use for messages.")
    ] = None,
    trust_request_chat_template: Annotated[
        bool, typer.Option("--trust-request-chat-template", help="Run templates from requests.")
    ] = False,
    embedding_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A sentence-transformers model for /v1/embeddings."),
    ] = None,
    embedding_prefix: Annotated[
        str, typer.Option(help='Put before each chunk to embed, such as "passage: ".')
    ] = "",
) -> None:
    """Tokenize over HTTP: vLLM's /tokenize and /detokenize, sessions, and metrics."""
    uvicorn = require("uvicorn", "server")
    require("fastapi", "server")
    if not host.strip():
        raise InvalidInput("--host is blank. Pass an address, such as 127.0.0.1.")
    settings = ServiceSettings(
        model_names=[model, *(served_model_name or [])],
        api_key=api_key,
        max_body=max_body,
        max_stretch=max_stretch,
        max_model_len=max_model_len,
        chat_template=None if chat_template is None else read_text(chat_template),
        trust_request_chat_template=trust_request_chat_template,
        embedding_model=embedding_model,
        embedding_prefix=embedding_prefix,
        workers=workers,
    )
    options = Options.of(store, engine, verify, memory_limit)
    plan = {
        "model": model,
        "options": options,
        "preload": preload or [],
        "settings": vars(settings),
    }
    if host not in _LOOPBACK and api_key is None:
        warning = f"Whoever can reach {host} can read and change every session. Set --api-key."
        typer.echo(f"tokseam: {warning}", err=True)
    listen = {"host": host, "port": port, "workers": workers, "access_log": False}
    listen["timeout_graceful_shutdown"] = _GRACE
    if workers == 1:
        uvicorn.run(_build(plan), **listen)
        return
    with tempfile.TemporaryDirectory(prefix="tokseam-metrics-") as folder:
        os.environ.update({_PLAN: json.dumps(plan), "PROMETHEUS_MULTIPROC_DIR": folder})
        uvicorn.run(
            f"{__name__}:worker",
            factory=True,
            timeout_worker_healthcheck=30,  # Loading a vocabulary holds the GIL for seconds.
            **listen,
        )
        if (failure := Path(folder, _FAILURE)).exists():
            raise TokseamError(json.loads(failure.read_text()))


def worker() -> "FastAPI":
    from uvicorn.config import STARTUP_FAILURE

    try:
        return _build(json.loads(os.environ[_PLAN]))
    except TokseamError as error:
        Path(os.environ["PROMETHEUS_MULTIPROC_DIR"], _FAILURE).write_text(json.dumps(str(error)))
        # On any other status uvicorn would start the worker again. And at once: a health check
        # that meets a slow exit waits out its whole timeout.
        os._exit(STARTUP_FAILURE)


def _build(plan: dict[str, Any]) -> "FastAPI":
    require("prometheus_client", "server")
    from tokseam.extension import resolve
    from tokseam_server._app import build

    preload = tuple(map(read_text, plan["preload"]))
    options = Options(*plan["options"])._replace(preload=preload)
    if options.store and not os.path.isabs(options.store):
        url, _, query = options.store.partition("?")  # The user's own comes later, and so wins.
        options = options._replace(store=f"{url}?cache_timeout={_CACHE_TIMEOUT}&{query}")
    return build(resolve(plan["model"], options), ServiceSettings(**plan["settings"]), _exit_soon)


def _exit_soon() -> None:
    """Python would wait for a thread that is stuck in a template, or for a store that is."""
    timer = threading.Timer(_GRACE, os._exit, [1])
    timer.daemon = True
    timer.start()
