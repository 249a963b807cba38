"""`/v1/models` and `/tokenizer_info`: what vLLM's clients ask before they tokenize."""

import json
import time
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Response

from tokseam import StatefulTokenizer
from tokseam.extension import model_max_length_of
from tokseam_server._settings import ServiceSettings

_LENGTHS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


def context_length_of(tok: StatefulTokenizer, settings: ServiceSettings) -> int | None:
    """The context length: the operator's, or as in vLLM the model's, or else the tokenizer's."""
    if settings.max_model_len:
        return settings.max_model_len
    if name := getattr(tok.reference, "name_or_path", None):
        from transformers import PretrainedConfig

        with suppress(
            OSError, ValueError
        ):  # Loading the tokenizer has fetched it, if there is one.
            config, _ = PretrainedConfig.get_config_dict(name, local_files_only=True)
            config = config.get("text_config") or config
            if lengths := [config[key] for key in _LENGTHS if isinstance(config.get(key), int)]:
                return int(min(lengths))
    return model_max_length_of(tok.reference)


def routes(tok: StatefulTokenizer, settings: ServiceSettings, window: int | None) -> APIRouter:
    router, source, created = APIRouter(), tok.reference, int(time.time())

    @router.get("/v1/models")
    async def models() -> dict[str, Any]:
        card = {"object": "model", "created": created, "owned_by": "tokseam", "parent": None}
        first, embedder = settings.model_names[0], settings.embedding_model
        cards = [
            {"id": name, **card, "root": first, "max_model_len": window}
            for name in dict.fromkeys(settings.model_names)
        ]
        if embedder and embedder not in settings.model_names:
            cards.append({"id": embedder, **card, "root": embedder, "max_model_len": None})
        return {"object": "list", "data": cards}

    @router.get("/tokenizer_info", response_model=dict[str, Any])
    def tokenizer_info() -> Response:
        """The tokenizer's settings, less the paths of its files."""
        given = getattr(source, "init_kwargs", {})
        info = {key: given[key] for key in given if not key.endswith(("_file", "_object"))}
        info |= {name: getattr(source, name, None) for name in _TOKENS}
        info["tokenizer_class"] = type(source).__name__
        if template := settings.chat_template or getattr(source, "chat_template", None):
            info["chat_template"] = template
        return Response(json.dumps(info, default=str), media_type="application/json")

    return router
