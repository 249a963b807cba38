"""Serves OpenAI's `/v1/embeddings` from a sentence-transformers model, for texts of any length."""

import threading
from base64 import b64encode
from collections.abc import Sequence
from typing import Literal

import numpy as np
from fastapi import APIRouter, Response
from pydantic import BaseModel, field_validator

from tokseam import InvalidInput
from tokseam.extension import Embedder, Options, require, resolve
from tokseam_server._bodies import Body, check_model, check_whole_characters, reply
from tokseam_server._errors import ApiError, errors_as

_MAX_TEXTS = 2048  # OpenAI's limit, which clients already keep to.
_MAX_WINDOW = 2**31  # A model with no limit may state an infinite one, which is no integer.


class Embed(Body):
    """Asks for the vector of a text, or for those of up to 2,048 texts."""

    input: list[str]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_texts(cls, given: object) -> list[str]:
        """Takes one string as a list of one, and refuses the ids that OpenAI would take."""
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise ValueError(
                "send a string or a list of strings. Ids may be of any vocabulary, so they are "
                "refused: give LangChain's OpenAIEmbeddings check_embedding_ctx_length=False"
            )
        if not 0 < len(texts) <= _MAX_TEXTS:
            raise ValueError(f"send from 1 to {_MAX_TEXTS} texts, not {len(texts)}")
        return list(map(check_whole_characters, texts))


class Embedding(BaseModel):
    """One text's vector, as numbers or as base64 of little-endian float32."""

    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    """The vectors, in the order of the texts."""

    object: Literal["list"] = "list"
    model: str
    data: list[Embedding]
    usage: dict[str, int]


class EmbeddingModel:
    """A sentence-transformers model, with an `Embedder` that takes it past its window.

    Args:
        prefix: Goes before each text and chunk. If it is empty, the model's default prompt does.
        options: Those of the served tokenizer, so that the model's own has the same store.
    """

    def __init__(self, name: str, prefix: str, options: Options) -> None:
        library = require("sentence_transformers", "embeddings")
        try:
            model = library.SentenceTransformer(name)
        except Exception as error:  # Anything from a missing repository to a damaged file.
            raise InvalidInput(
                f"No embedding model could be loaded from {name!r}: {error}"
            ) from error
        self.name = name
        self._model = model
        self._lock = threading.Lock()
        # The model puts its own default prompt in front, and the chunks must leave room for it.
        default_prompt = model.prompts.get(model.default_prompt_name) or ""
        self._prefix = prefix or default_prompt
        # --engine and --preload are meant for the served tokenizer.
        self.tokenizer = resolve(model.tokenizer, options._replace(engine="reference", preload=()))

        # A name may come to mean other weights, as a folder's does. Their vectors tell them apart.
        # The sample is rounded, as its last digits may vary from run to run.
        (sample,) = self._run_model(["Which model is this?"])
        self.dimensions = len(sample)
        self._embedder = Embedder(
            self.tokenizer,
            max_tokens=int(min(model.max_seq_length, _MAX_WINDOW)),
            prefix=self._prefix,
            add_prefix=False,
            model_id=f"{name} {np.round(sample, 4).tolist()}",
        )

    def embed(self, texts: list[str]) -> list[list[float]]:
        return self._embedder.embed(texts, self._run_model)

    def _run_model(self, texts: list[str]) -> list[list[float]]:
        with self._lock:  # Each call sets truncation on the model's one tokenizer.
            vectors = self._model.encode(texts, prompt=self._prefix, show_progress_bar=False)
        return list(vectors.tolist())


def routes(model: EmbeddingModel | None, aliases: Sequence[str]) -> APIRouter:
    """Returns the route. It exists without a model too, so that it can say which flag is missing.

    Args:
        aliases: The names that a request may give beside the model's own.
    """
    router = APIRouter()

    @router.post("/v1/embeddings", response_model=Embeddings)
    def embed(body: Embed) -> Response:
        """Embeds texts. One that is past the model's window gets the mean of its chunks."""
        if model is None:
            raise ApiError(404, "the service was started without --embedding-model.", "model")
        check_model(body.model, [model.name, *aliases])
        if body.dimensions not in (None, model.dimensions):
            raise ApiError(400, f"this model's vectors have {model.dimensions}.", "dimensions")
        with errors_as("input"):
            vectors = model.embed(body.input)

        data = [
            Embedding(index=index, embedding=_in_format(vector, body.encoding_format))
            for index, vector in enumerate(vectors)
        ]
        tokens = sum(map(model.tokenizer.count, body.input))
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return reply(Embeddings(model=model.name, data=data, usage=usage))

    return router


def _in_format(vector: list[float], encoding_format: str | None) -> list[float] | str:
    if encoding_format == "base64":
        return b64encode(np.array(vector, "<f4").tobytes()).decode()
    return vector
