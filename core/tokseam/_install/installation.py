"""The state of `install`, and every point that the core patches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from importlib import import_module
from typing import Any

from tokseam._base.threads import ProcessLock
from tokseam._dropins import harmony, policy, tiktoken, transformers
from tokseam._dropins.attachments import counted, serve_all
from tokseam._engine.registry import EngineLease
from tokseam._hooks import harmony as harmony_hooks
from tokseam._hooks import tiktoken as tiktoken_hooks
from tokseam._hooks import transformers as transformers_hooks
from tokseam._hooks.stock import Method, warn
from tokseam._install.import_hook import Patcher, PatchPoint
from tokseam._monitor import meter
from tokseam._options import Options


class Installation:
    """The patches that are in place, and what they keep for each tokenizer.

    A patched method that an app captured outlives `stop`. It then finds no client here, and
    passes its calls on.
    """

    def __init__(self) -> None:
        self.lease: EngineLease | None = None
        self._patcher: Patcher | None = None
        self._rebinds: list[Callable[[], None]] = []
        self._lock = ProcessLock()

    def start(self, options: Options, modules: Sequence[str]) -> None:
        """Patch the libraries, and the frameworks whose points are in `modules`."""
        with self._lock():
            if self.lease is not None and self.lease.options == options:
                return
            self.stop()
            lease, points = EngineLease(options), list(self._points())
            for module in modules:
                try:
                    integration = import_module(module)
                    points += integration.PATCHES
                    self._rebinds.extend(filter(None, [getattr(integration, "rebind", None)]))
                except Exception as error:  # A broken plug-in must not keep the app from starting.
                    warn(f"tokseam skips the patches in {module}: {error!r}")
            if meter.current is None:
                points = [] if lease.is_disabled else [p for p in points if not p.only_for_report]
            self._serve(lease)
            self._patcher = Patcher(points)
            self._patcher.start()
            for rebind in self._rebinds:
                rebind()

    def stop(self) -> None:
        with self._lock():
            lease, patcher, self._patcher = self.lease, self._patcher, None
            if patcher is not None:
                patcher.stop()
            self._serve(None)
            while self._rebinds:
                self._rebinds.pop()()
            if lease is not None:
                lease.close()
                policy.forget_texts()

    def patches(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names of the methods that are patched, and of those that were found unfit."""
        patcher = self._patcher
        return (tuple(patcher.applied), tuple(patcher.skipped)) if patcher else ((), ())

    def _serve(self, lease: EngineLease | None) -> None:
        self.lease = lease
        serve_all(lease)

    def _points(self) -> Iterator[PatchPoint]:
        for name, point in zip(
            tiktoken.METHODS,
            _each(tiktoken_hooks.MODULE, "Encoding", tiktoken.METHODS),
            strict=True,
        ):
            yield point._replace(applies=partial(tiktoken_hooks.has_method, name))
        parameters = "name pat_str mergeable_ranks special_tokens explicit_n_vocab"
        yield PatchPoint(
            tiktoken_hooks.MODULE,
            "Encoding.__init__",
            parameters,
            tiktoken.initialize,
            is_watched=False,
        )
        yield from _each(harmony_hooks.MODULE, "HarmonyEncoding", harmony.METHODS)
        yield PatchPoint(
            "tokenizers", "Tokenizer.__setstate__", None, transformers.read_state, is_watched=False
        )
        chat = transformers.apply_chat_template
        yield PatchPoint(*transformers_hooks.CHAT, None, chat, is_watched=False)
        for major_version in (transformers_hooks.V4, transformers_hooks.V5):
            methods = transformers.methods_of(major_version)
            points = [
                *_each(major_version.module, major_version.cls, methods),
                # Tokenizers in Python gain nothing, but a report must not say that none ran.
                PatchPoint(
                    *major_version.python_tokenize, "text", self._counting, only_for_report=True
                ),
            ]
            yield from (point._replace(applies=major_version.is_loaded) for point in points)

    def _counting(self, stock: Method) -> Method:
        @wraps(stock)
        def tokenize(tokenizer: Any, text: Any, **options: Any) -> Any:
            call, lease = partial(stock, tokenizer, text, **options), self.lease
            return counted(lease.counters, text, call) if lease else call()

        return tokenize


def _each(
    module: str, cls: str, methods: Mapping[str, tuple[Callable[..., Method], str]]
) -> Iterator[PatchPoint]:
    for name, (wrap, parameters) in methods.items():
        yield PatchPoint(module, f"{cls}.{name}", parameters, wrap)


installation = Installation()
