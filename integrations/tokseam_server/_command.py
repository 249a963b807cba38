"""`tokseam serve` reads its flags, and runs the app under uvicorn in one process or several.

Every `tokseam` command loads this module, so the server's libraries are imported late.
"""

import json
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import typer

from tokseam import InvalidInput, MissingExtra, TokseamError
from tokseam.extension import DEFAULT_MEMORY_LIMIT, EngineName, Options, read_text, require
from tokseam_server._settings import ServiceSettings

if TYPE_CHECKING:
    from fastapi import FastAPI

# Workers are new processes, and their environment is all that uvicorn lets us give them.
_PLAN_VARIABLE = "_TOKSEAM_SERVE"
# prometheus-client reads this one. It names a folder in which the workers share their metrics.
_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_FAILURE_FILE = "failure"  # In that folder, a worker leaves word of why it could not start.
# After a signal, requests get so long to end, and then the process as long again. Together that
# is the ten seconds that Docker waits before it kills.
_GRACE_SECONDS = 5
# A request waits only so long for the segment cache in Redis, since it can always encode instead.
_CACHE_TIMEOUT_SECONDS = 0.1
# uvicorn kills a worker that is silent for so long. Loading a vocabulary holds the GIL for seconds.
_HEALTH_CHECK_SECONDS = 30
_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")


class _WorkerPlan(TypedDict):
    """All that a worker needs to build its app, in values that survive a trip through JSON."""

    model: str
    options: Sequence[Any]  # The fields of `Options`, in order.
    preload: list[str]  # The names of the files, whose texts might not fit the environment.
    settings: dict[str, Any]  # The fields of `ServiceSettings`.


def serve(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A name on the Hugging Face Hub or tiktoken's, a folder, or a tokenizer.json.",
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
    template_text = None
    if chat_template is not None:
        template_text = read_text(chat_template)
    settings = ServiceSettings(
        model_names=[model, *(served_model_name or [])],
        api_key=api_key,
        max_body=max_body,
        max_stretch=max_stretch,
        max_model_len=max_model_len,
        chat_template=template_text,
        trust_request_chat_template=trust_request_chat_template,
        embedding_model=embedding_model,
        embedding_prefix=embedding_prefix,
        workers=workers,
    )
    plan = _WorkerPlan(
        model=model,
        options=Options.of(store, engine, verify, memory_limit),
        preload=preload or [],
        settings=vars(settings),
    )
    if host not in _LOOPBACK_HOSTS and api_key is None:
        warning = f"Whoever can reach {host} can read and change every session. Set --api-key."
        typer.echo(f"tokseam: {warning}", err=True)

    run_uvicorn = partial(
        uvicorn.run,
        host=host,
        port=port,
        workers=workers,
        access_log=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    if workers == 1:
        run_uvicorn(_build_app(plan))
    else:
        _run_workers(run_uvicorn, plan)


def _run_workers(run_uvicorn: Callable[..., None], plan: _WorkerPlan) -> None:
    """Runs several workers until they stop, and raises the error of one that could not start."""
    # An earlier uvicorn has no such status, and would restart a failing worker for ever.
    if not hasattr(require("uvicorn.config", "server"), "STARTUP_FAILURE"):
        raise MissingExtra("--workers needs uvicorn 0.50 or later. Upgrade it, or run one worker.")
    with tempfile.TemporaryDirectory(prefix="tokseam-metrics-") as folder:
        os.environ[_PLAN_VARIABLE] = json.dumps(plan)
        os.environ[_FOLDER_VARIABLE] = folder
        run_uvicorn(
            f"{__name__}:worker", factory=True, timeout_worker_healthcheck=_HEALTH_CHECK_SECONDS
        )
        failure = Path(folder, _FAILURE_FILE)
        if failure.exists():
            raise TokseamError(json.loads(failure.read_text()))


def worker() -> "FastAPI":
    """Builds the app in a worker's process. uvicorn calls this by its name."""
    from uvicorn.config import STARTUP_FAILURE

    try:
        return _build_app(json.loads(os.environ[_PLAN_VARIABLE]))
    except TokseamError as error:
        # The parent prints the message, so that it appears once and not for each worker.
        failure = Path(os.environ[_FOLDER_VARIABLE], _FAILURE_FILE)
        failure.write_text(json.dumps(str(error)))
        # On any other status uvicorn would start the worker again. We exit at once, because a
        # health check that meets a slow exit waits out its whole timeout.
        os._exit(STARTUP_FAILURE)


def _build_app(plan: _WorkerPlan) -> "FastAPI":
    """Loads the tokenizer, and returns the app that serves it."""
    require("prometheus_client", "server")
    from tokseam.extension import resolve
    from tokseam_server._app import build

    preload = tuple(map(read_text, plan["preload"]))
    options = Options(*plan["options"])._replace(preload=preload)
    # `Options.of` has made a folder's path absolute, so any other store is a Redis URL.
    if options.store and not os.path.isabs(options.store):
        options = options._replace(store=_with_cache_timeout(options.store))
    tok = resolve(plan["model"], options)
    return build(tok, ServiceSettings(**plan["settings"]), on_stop=_exit_soon)


def _with_cache_timeout(url: str) -> str:
    """Adds our default `cache_timeout` to a Redis URL. The user's own comes later, and so wins.

    >>> _with_cache_timeout("redis://localhost?cache_timeout=2")
    'redis://localhost?cache_timeout=0.1&cache_timeout=2'
    """
    address, _, query = url.partition("?")
    return f"{address}?cache_timeout={_CACHE_TIMEOUT_SECONDS}&{query}"


def _exit_soon() -> None:
    """Ends the process after the grace period, if it has not ended by then.

    Python would wait for ever for a thread that is stuck in a template, or for a store that is.
    """
    timer = threading.Timer(_GRACE_SECONDS, os._exit, [1])
    timer.daemon = True
    timer.start()
