"""A local model's KV cache, kept from one prompt to the next for the ids that they share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]


class ReusableKvCache:
    """The cache of the last prompt and its reply. One generation at a time may use it."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._kept: tuple[Any, Ids, object] | None = None

    def take(self, prompt: Ids, options: Mapping[str, Any]) -> tuple[Any, int]:
        """A cache, or None to leave that to the model, and how many of the prompt's ids it holds.

        It is ours again only through `keep`, so a pass that fails halfway leaves nothing behind.
        """
        kept, self._kept = self._kept, None
        if not self._is_plain(options):
            return None, 0
        if kept is not None and kept[2] == self._weights():
            cache, ids, _ = kept
            # The last id is always run, as its logits choose the first new token.
            limit = min(len(ids), cache.get_seq_length(), len(prompt) - 1)
            differences = np.flatnonzero(ids[:limit] != prompt[:limit])
            shared = int(differences[0]) if len(differences) else limit
            if shared:
                cache.crop(shared - cache.get_seq_length())
                return cache, shared
        return self._blank(), 0

    def keep(self, cache: Any, ids: Ids) -> None:
        if cache is not None:
            self._kept = cache, ids, self._weights()

    def _blank(self) -> Any:
        from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

        cache = DynamicCache(config=self._model.config)
        # A recurrent or compressed state cannot be cut back to an earlier token.
        if not {type(layer) for layer in cache.layers} <= {DynamicLayer, DynamicSlidingWindowLayer}:
            return None
        # Nor can a sliding window that has moved on. The attention mask applies it all the same.
        cache.layers = [DynamicLayer() for _ in cache.layers]
        return cache

    def _is_plain(self, options: Mapping[str, Any]) -> bool:
        """Whether a token's keys and values depend on nothing but the ids up to it."""
        model = self._model
        settings = {**vars(model.generation_config), **options}
        config = model.config.get_text_config(decoder=True)
        rope = (
            getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
        )
        ropes = [rope, *(inner for inner in rope.values() if isinstance(inner, dict))]
        return (
            getattr(model, "_supports_default_dynamic_cache", bool)()
            and not getattr(model, "_is_stateful", False)
            and not model.training
            and settings.get("use_cache") is not False
            and settings.get("cache_implementation") in (None, "hybrid")
            and not any(settings.get(name) for name in _OWN_PASSES)
            # These scale every position by the length of the whole text.
            and not any(
                rope.get("rope_type", rope.get("type")) in ("dynamic", "longrope") for rope in ropes
            )
        )

    def _weights(self) -> object:
        """A value that changes when weights are trained, loaded, moved, cast or switched."""
        versions = [
            # Without a count of its changes, a weight never compares equal.
            (
                weight.data_ptr(),
                0 if weight.is_inference() else getattr(weight, "_version", object()),
            )
            for weight in self._model.parameters()
        ]
        adapted = (m for m in self._model.modules() if hasattr(type(m), "disable_adapters"))
        layers = (layer for layer in adapted if isinstance(layer.disable_adapters, bool))
        return versions, [(each.disable_adapters, list(each.active_adapters)) for each in layers]


# Ways to generate that run other ids through the cache than those of the prompt and the reply.
_OWN_PASSES = ("assistant_model", "prompt_lookup_num_tokens", "token_healing", "custom_generate")
