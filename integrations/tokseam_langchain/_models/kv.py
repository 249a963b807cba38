"""Keeps a local model's KV cache from one prompt to the next, for the ids that they share.

That is right only if a token's keys and values depend on nothing but the ids up to it and the
weights. So a cache is kept only for models and options of which we know that, and it is dropped
when the weights change.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokseam_langchain import _hooks as hooks

if TYPE_CHECKING:
    from transformers import DynamicCache, PreTrainedModel

Ids = NDArray[np.int64]

# Ways to generate that run other ids through the cache than those of the prompt and the reply.
_OWN_PASSES = ("assistant_model", "prompt_lookup_num_tokens", "token_healing", "custom_generate")
# The kinds of rotary positions that scale every position by the length of the whole text.
_LENGTH_DEPENDENT_ROPES = ("dynamic", "longrope")


class _KeptCache(NamedTuple):
    cache: "DynamicCache"
    ids: Ids  # The prompt and its reply. The cache may lack the last of them.
    weights_version: object


class ReusableKvCache:
    """Holds the cache of the last prompt and its reply. One generation at a time may use it."""

    def __init__(self, model: "PreTrainedModel") -> None:
        self._model = model
        self._kept: _KeptCache | None = None

    def take(self, prompt: Ids, options: Mapping[str, Any]) -> tuple["DynamicCache | None", int]:
        """Returns a cache, or None to leave that to the model, and how many prompt ids it holds.

        It is ours again only through `keep`, so a pass that fails halfway leaves nothing behind.
        """
        kept, self._kept = self._kept, None
        if not self._can_reuse(options):
            return None, 0
        if kept is not None and kept.weights_version == self._weights_version():
            cached_count = kept.cache.get_seq_length()
            # The last id is always run, as its logits choose the first new token.
            limit = min(len(kept.ids), cached_count, len(prompt) - 1)
            differences = np.flatnonzero(kept.ids[:limit] != prompt[:limit])
            shared = int(differences[0]) if len(differences) else limit
            if shared:
                kept.cache.crop(shared - cached_count)  # A negative number drops that many.
                return kept.cache, shared
        return self._empty_cache(), 0

    def keep(self, cache: "DynamicCache | None", ids: Ids) -> None:
        """Takes back a cache from `take`, through which these ids have now been run."""
        if cache is not None:
            self._kept = _KeptCache(cache, ids, self._weights_version())

    def _empty_cache(self) -> "DynamicCache | None":
        """Returns a cache that can be cropped to any earlier token, if the model can use one."""
        from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

        cache = DynamicCache(config=self._model.config)
        # A recurrent or compressed state cannot be cropped.
        if not {type(layer) for layer in cache.layers} <= {DynamicLayer, DynamicSlidingWindowLayer}:
            return None
        # Nor can a sliding window that has moved on, so each layer keeps every token. The
        # attention mask applies the window all the same.
        cache.layers = [DynamicLayer() for _ in cache.layers]
        return cache

    def _can_reuse(self, options: Mapping[str, Any]) -> bool:
        """Tells whether a token's keys and values depend on nothing but the ids up to it."""
        model = self._model
        takes_plain_cache = getattr(model, "_supports_default_dynamic_cache", lambda: False)()
        if not takes_plain_cache or getattr(model, "_is_stateful", False):
            return False
        if model.training:  # Dropout makes them random.
            return False

        settings = {**vars(model.generation_config), **options}
        if settings.get("use_cache") is False:
            return False
        if settings.get("cache_implementation") not in (None, "hybrid"):
            return False
        if any(settings.get(name) for name in _OWN_PASSES):
            return False
        return not _has_length_dependent_rope(model.config.get_text_config(decoder=True))

    def _weights_version(self) -> object:
        """Returns a value that changes if weights are trained, loaded, moved, cast or switched."""
        weights = []
        for weight in self._model.parameters():
            # torch counts a tensor's changes, but for one made in inference mode. If that count
            # should go, a new object stands in for it, and never compares equal.
            changes = 0 if weight.is_inference() else getattr(weight, "_version", object())
            weights.append((weight.data_ptr(), changes))

        # PEFT switches adapters without touching a weight. On its layers `disable_adapters` is a
        # flag, and on a whole model it is a method.
        adapters = [
            (module.disable_adapters, list(module.active_adapters))
            for module in self._model.modules()
            if hasattr(type(module), "disable_adapters")
            and isinstance(module.disable_adapters, bool)
        ]
        return weights, adapters


def _has_length_dependent_rope(config: object) -> bool:
    settings = hooks.rope_settings_of(config)
    # Some models have settings for each kind of layer.
    nested = [inner for inner in settings.values() if isinstance(inner, dict)]
    kinds = (rope.get("rope_type", rope.get("type")) for rope in (settings, *nested))
    return any(kind in _LENGTH_DEPENDENT_ROPES for kind in kinds)
