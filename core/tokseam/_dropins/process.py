"""`install` and `uninstall`, and every point that the core patches."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from tokseam._dropins import pretrained, ranks, report
from tokseam._dropins.options import EngineName, Location, Options
from tokseam._dropins.patching import Method, Patch, Patcher, warn
from tokseam._dropins.work import work

_lock = threading.RLock()
_patcher: Patcher | None = None
_options: Options | None = None
_rebinds: list[Callable[[], None]] = []
_encodings: "weakref.WeakSet[Any]" = weakref.WeakSet()


def install(*, store: Location = None, engine: EngineName = "reference") -> None:
    """Accelerate tiktoken, transformers, LangChain and LlamaIndex, imported yet or not.

    Args:
        store: A folder or a `redis://` URL for the segment cache.
        engine: What encodes new text: `"reference"`, or `"fast"` with the extra of that name.
    """
    options = Options.of(store, engine)
    options.check_store()
    start(options, integrations())


def uninstall() -> None:
    """Undo `install`. Drop-ins from `accelerate` keep working."""
    global _patcher, _options
    with _lock:
        patcher, _patcher, _options = _patcher, None, None
        if patcher is not None:
            patcher.stop()
        while _rebinds:
            _rebinds.pop()()
        for encoding in list(_encodings):
            vars(encoding).pop(ranks.CACHE, None)
        _encodings.clear()
        for tokenizer, cache in list(pretrained.caches.items()):
            if type(cache) is pretrained.PretrainedCache:
                del pretrained.caches[tokenizer]


def integrations() -> list[str]:
    """The modules that hold the integrations' `PATCHES`."""
    from importlib.metadata import entry_points

    return [entry.module for entry in entry_points(group="tokseam.patches")]


def start(options: Options, modules: Sequence[str]) -> None:
    global _patcher, _options
    with _lock:
        if _patcher is not None and _options == options:
            return
        uninstall()
        patches = list(_PATCHES)
        for module in modules:
            try:
                integration = import_module(module)
                patches += integration.PATCHES
                _rebinds.extend(filter(None, [getattr(integration, "rebind", None)]))
            except Exception as error:  # A broken plug-in must not keep the app from starting.
                warn(f"tokseam skips the patches in {module}: {error!r}")
        disabled = _is_disabled()
        if report.meter is None:
            patches = [patch for patch in patches if patch.wrap and not disabled]
        _options = None if disabled else options
        _patcher = Patcher(patches, _replacement)
        _patcher.start()
        for rebind in _rebinds:
            rebind()


def is_active() -> bool:
    """A patched method that an app captured outlives `uninstall`, and must then pass calls on."""
    return _options is not None


def encoding_cache(encoding: Any) -> ranks.RanksCache | None:
    cache, options = ranks.own_cache(encoding), _options
    if cache is None and options is not None:
        cache = vars(encoding).setdefault(ranks.CACHE, ranks.RanksCache(encoding, options))
        _encodings.add(encoding)
    return cache


def _pretrained_cache(tokenizer: Any) -> pretrained.PretrainedCache | None:
    options = _options
    if options is None or not pretrained.is_keyable(tokenizer):
        return None
    cache = pretrained.caches.get(tokenizer)
    return cache or pretrained.caches.setdefault(tokenizer, pretrained.PretrainedCache(options))


def _replacement(patch: Patch, stock: Method) -> Method:
    method = patch.wrap(stock) if patch.wrap else stock
    if report.meter and patch.chars:
        return report.meter.watch(method, patch.chars)
    return method


def _is_disabled() -> bool:
    """As the engine reads it. Importing the engine would load numpy."""
    return os.environ.get("TOKSEAM_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


def _unreused(text: object) -> int:
    work.encoded += pretrained.chars_in(text)
    return pretrained.chars_in(text)


def _with(wrap: Callable[[Method, Any], Method], lookup: Any) -> Callable[[Method], Method]:
    return lambda stock: wrap(stock, lookup)


_PATCHES = [
    *(
        Patch(
            "tiktoken.core",
            f"Encoding.{name}",
            parameters,
            _with(wrap, encoding_cache),
            pretrained.chars_in,
        )
        for name, (wrap, parameters) in ranks.METHODS.items()
    ),
    *(
        Patch(
            pretrained.MODULE,
            f"TokenizersBackend.{name}",
            parameters,
            _with(wrap, _pretrained_cache),
            None if name == "_add_tokens" else pretrained.chars_in,
        )
        for name, (wrap, parameters) in pretrained.METHODS.items()
    ),
    # Tokenizers written in Python gain nothing, but a report must not say that none ran.
    Patch("transformers.tokenization_python", "PythonBackend.tokenize", "text", None, _unreused),
]
