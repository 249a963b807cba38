"""Serves `/v1/models` and `/tokenizer_info`, which vLLM's clients ask before they tokenize."""

import json
import time
from typing import Any

from fastapi import APIRouter, Response

from tokseam import StatefulTokenizer
from tokseam.extension import model_max_length_of
from tokseam_server._settings import ServiceSettings

# Model families name the context length differently in config.json. As in vLLM, the least wins.
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_SPECIAL_TOKEN_NAMES = ("bos_token", "eos_token", "pad_token", "unk_token")


def context_length_of(tok: StatefulTokenizer, settings: ServiceSettings) -> int | None:
    """Returns the operator's context length, or as in vLLM the model's, or else the tokenizer's."""
    if settings.max_model_len:
        return settings.max_model_len
    name = getattr(tok.reference, "name_or_path", None)
    if name:
        length = _length_in_config(name)
        if length is not None:
            return length
    return model_max_length_of(tok.reference)


def _length_in_config(name_or_path: str) -> int | None:
    """Returns the context length that the model's config.json states, if there is one."""
    from transformers import PretrainedConfig

    try:
        # Loading the tokenizer has fetched the file, if the model has one.
        config, _ = PretrainedConfig.get_config_dict(name_or_path, local_files_only=True)
    except (OSError, ValueError):
        return None
    config = config.get("text_config") or config  # A multimodal model nests its language model's.
    lengths = [int(config[key]) for key in _LENGTH_KEYS if isinstance(config.get(key), int)]
    return min(lengths, default=None)


def routes(
    tok: StatefulTokenizer, settings: ServiceSettings, context_length: int | None
) -> APIRouter:
    """Returns the two routes that describe the model and its tokenizer."""
    router = APIRouter()
    reference = tok.reference
    started = int(time.time())

    def model_card(name: str, root: str, max_model_len: int | None) -> dict[str, Any]:
        return {
            "id": name,
            "object": "model",
            "created": started,
            "owned_by": "tokseam",
            "parent": None,
            "root": root,
            "max_model_len": max_model_len,
        }

    @router.get("/v1/models")
    async def models() -> dict[str, Any]:
        """Lists the names that a request may give as its `model`."""
        names = settings.model_names
        cards = [model_card(name, names[0], context_length) for name in dict.fromkeys(names)]
        embedding_model = settings.embedding_model
        if embedding_model and embedding_model not in names:
            cards.append(model_card(embedding_model, embedding_model, max_model_len=None))
        return {"object": "list", "data": cards}

    @router.get("/tokenizer_info", response_model=dict[str, Any])
    def tokenizer_info() -> Response:
        """Returns the tokenizer's settings, without the paths of its files."""
        arguments = getattr(reference, "init_kwargs", {})
        info = {key: arguments[key] for key in arguments if not key.endswith(("_file", "_object"))}
        info |= {name: getattr(reference, name, None) for name in _SPECIAL_TOKEN_NAMES}
        info["tokenizer_class"] = type(reference).__name__
        template = settings.chat_template or getattr(reference, "chat_template", None)
        if template:
            info["chat_template"] = template
        # A setting may be an object, such as an `AddedToken`, which is sent as its text.
        return Response(json.dumps(info, default=str), media_type="application/json")

    return router
