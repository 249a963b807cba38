"""Holds the state of `install`, and lists every method that the core patches."""

from collections.abc import Callable, Iterator, Sequence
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
from tokseam._options import Options, is_disabled


class Installation:
    """The patches that are in place, and the lease under which they work.

    A patched method that an app has captured outlives `stop`. It then finds no attachment for its
    tokenizer, and passes its calls on.
    """

    def __init__(self) -> None:
        self.lease: EngineLease | None = None  # None while tokseam is not installed.
        self.window_step: float | None = None  # None while the stable window is off.
        self._patcher: Patcher | None = None
        self._rebinds: list[Callable[[], None]] = []  # See `PatchPoint`.
        self._lock = ProcessLock()

    def start(self, options: Options, modules: Sequence[str], window_step: float | None) -> None:
        """Patches the libraries, and the frameworks whose `PATCHES` are in `modules`.

        With the same options and step as before, it does nothing. With others, it starts anew.
        """
        if is_disabled():
            window_step = None
        with self._lock():
            has_same_options = self.lease is not None and self.lease.options == options
            if has_same_options and self.window_step == window_step:
                return
            self.stop()
            lease = EngineLease(options)
            points = [*_tiktoken_points(), *_harmony_points(), *_transformers_points()]
            for module in modules:
                points += self._load_integration(module)
            if window_step is None:
                points = [point for point in points if not point.only_for_window]
            # A report needs every patch, even where nothing is reused, since they take the times.
            if meter.current is None:
                points = [point for point in points if not point.only_for_report]
                if lease.is_disabled:
                    points = []

            self._set_lease(lease)
            self.window_step = window_step
            self._patcher = Patcher(points)
            self._patcher.start()
            for rebind in self._rebinds:
                rebind()

    def stop(self) -> None:
        """Removes the patches, and drops what was cached for them alone."""
        with self._lock():
            lease = self.lease
            patcher, self._patcher = self._patcher, None
            if patcher is not None:
                patcher.stop()
            self._set_lease(None)
            self.window_step = None
            while self._rebinds:
                rebind = self._rebinds.pop()
                rebind()
            if lease is not None:
                lease.close()
                policy.forget_texts()

    def patches(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Returns the names of the methods that are patched, and of those that were found unfit."""
        patcher = self._patcher
        if patcher is None:
            return (), ()
        return tuple(patcher.applied), tuple(patcher.skipped)

    def _set_lease(self, lease: EngineLease | None) -> None:
        """Sets the lease both for the integrations, which read it here, and for the drop-ins."""
        self.lease = lease
        serve_all(lease)

    def _load_integration(self, module: str) -> list[PatchPoint]:
        """Returns an integration's points, and notes its `rebind` if it has one."""
        try:
            integration = import_module(module)
            points = list(integration.PATCHES)
            rebind = getattr(integration, "rebind", None)
        except Exception as error:  # A broken plug-in must not keep the app from starting.
            warn(f"tokseam skips the patches in {module}: {error!r}")
            return []
        if rebind is not None:
            self._rebinds.append(rebind)
        return points


def _tiktoken_points() -> Iterator[PatchPoint]:
    module = tiktoken_hooks.MODULE
    for name, (wrap, parameters) in tiktoken.METHODS.items():
        applies = partial(tiktoken_hooks.should_have_method, name)
        yield PatchPoint(module, f"Encoding.{name}", parameters, wrap, applies=applies)
    parameters = "name pat_str mergeable_ranks special_tokens explicit_n_vocab"
    yield PatchPoint(
        module, "Encoding.__init__", parameters, tiktoken.fingerprinting_init, is_watched=False
    )


def _harmony_points() -> Iterator[PatchPoint]:
    for name, (wrap, parameters) in harmony.METHODS.items():
        yield PatchPoint(harmony_hooks.MODULE, f"HarmonyEncoding.{name}", parameters, wrap)


def _transformers_points() -> Iterator[PatchPoint]:
    """Yields the points of both major versions, as only the import will show which one is there."""
    yield PatchPoint(
        "tokenizers",
        "Tokenizer.__setstate__",
        None,
        transformers.fingerprinting_setstate,
        is_watched=False,
    )
    module, method = transformers_hooks.CHAT
    yield PatchPoint(module, method, None, transformers.apply_chat_template, is_watched=False)

    for version in (transformers_hooks.V4, transformers_hooks.V5):
        applies = version.is_loaded
        for name, (wrap, parameters) in transformers.methods_of(version).items():
            method = f"{version.cls}.{name}"
            yield PatchPoint(version.module, method, parameters, wrap, applies=applies)
        # Tokenizers written in Python gain nothing, but a report must not say that none ran.
        module, method = version.python_tokenize
        yield PatchPoint(module, method, "text", _counting, only_for_report=True, applies=applies)


def _counting(stock: Method) -> Method:
    """Returns a `tokenize` that only counts its text, and leaves the work to the stock one."""

    @wraps(stock)
    def tokenize(tokenizer: object, text: object, **options: Any) -> Any:
        lease = installation.lease
        if lease is None:
            return stock(tokenizer, text, **options)
        return counted(lease.counters, text, stock, tokenizer, text, **options)

    return tokenize


installation = Installation()
