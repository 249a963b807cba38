"""`LongTextEmbedding` lets a LlamaIndex embedding model take texts of any length."""

from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding, Embedding
from pydantic import Field, PrivateAttr, SerializeAsAny

from tokseam.extension import Embedder, InvalidType, TokenizerSource

# LlamaIndex hands us texts in batches, and allows none larger than this. We ask for the largest,
# since the wrapped model makes its own batches.
_LARGEST_BATCH = 2048


class LongTextEmbedding(BaseEmbedding):
    """Embeds a text that is too long for `embed_model` as the token-weighted mean of its chunks.

    Args:
        embed_model: The model. A text that fits goes to it whole, and its vector comes back as is.
        tokenizer: The model's own: a `StatefulTokenizer`, a library's tokenizer, a name or a path.
        max_tokens: The model's window, special tokens and prefix included. By default a
            sentence-transformers model's own, and otherwise 512.
        max_embed_len: A text of more tokens is refused with `InputTooLarge`.
        prefix: Goes before each document and each of its chunks, like e5's `"passage: "`.
        query_prefix: The same for queries.
        add_prefix: False if the model adds the prefixes itself, so that they are only counted.
        model_id: Names the model and its settings. With it, chunk vectors go to the store too.
        batch_size: The most chunks in one call of the model.
        cache_limit: Bytes of chunk vectors to keep in memory.
        show_progress: Whether to draw a progress bar on stderr.
        **kwargs: The fields of `BaseEmbedding`.
    """

    # An ingestion pipeline keys its cache on the fields, so those that cannot change a vector are
    # excluded, as is the tokenizer, which is no JSON. A pickle is rebuilt from the fields too. All
    # are frozen, since `_embedder` is made from them once.
    embed_model: SerializeAsAny[BaseEmbedding] = Field(frozen=True)
    tokenizer: Any = Field(exclude=True, frozen=True)
    max_tokens: int = Field(frozen=True)
    max_embed_len: int = Field(frozen=True)
    prefix: str = Field(frozen=True)
    query_prefix: str = Field(frozen=True)
    add_prefix: bool = Field(frozen=True)
    model_id: str | None = Field(frozen=True)
    batch_size: int = Field(exclude=True, frozen=True)
    cache_limit: int = Field(exclude=True, frozen=True)
    show_progress: bool = Field(exclude=True, frozen=True)
    _embedder: Embedder = PrivateAttr()

    def __init__(
        self,
        embed_model: BaseEmbedding,
        *,
        tokenizer: TokenizerSource,
        max_tokens: int | None = None,
        max_embed_len: int = Embedder.DEFAULT_MAX_EMBED_LEN,
        prefix: str = "",
        query_prefix: str = "",
        add_prefix: bool = True,
        model_id: str | None = None,
        batch_size: int = 32,
        cache_limit: int = Embedder.DEFAULT_CACHE_LIMIT,
        show_progress: bool = False,
        **kwargs: Any,
    ) -> None:
        if not isinstance(embed_model, BaseEmbedding):
            raise InvalidType(
                f"embed_model must be a LlamaIndex BaseEmbedding, not {type(embed_model).__name__}."
            )
        options: dict[str, Any] = {
            "max_tokens": Embedder.max_tokens_for(embed_model, max_tokens),
            "max_embed_len": max_embed_len,
            "prefix": prefix,
            "query_prefix": query_prefix,
            "add_prefix": add_prefix,
            "model_id": model_id,
            "batch_size": batch_size,
            "cache_limit": cache_limit,
            "show_progress": show_progress,
        }
        embedder = Embedder(tokenizer, **options)

        kwargs.setdefault("model_name", embed_model.model_name)
        kwargs.setdefault("embed_batch_size", _LARGEST_BATCH)
        kwargs.update(options, embed_model=embed_model, tokenizer=embedder.tokenizer)
        super().__init__(**kwargs)
        self._embedder = embedder

    @classmethod
    def class_name(cls) -> str:
        return "LongTextEmbedding"

    def _get_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        return self._embedder.embed(texts, self.embed_model.get_text_embedding_batch)

    def _get_text_embedding(self, text: str) -> Embedding:
        return self._get_text_embeddings([text])[0]

    def _get_query_embedding(self, query: str) -> Embedding:
        # LlamaIndex has no call for a batch of queries.
        def model(chunks: list[str]) -> list[Embedding]:
            return [self.embed_model.get_query_embedding(chunk) for chunk in chunks]

        return self._embedder.embed([query], model, query=True)[0]

    async def _aget_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        return await self._embedder.aembed(texts, self.embed_model.aget_text_embedding_batch)

    async def _aget_text_embedding(self, text: str) -> Embedding:
        vectors = await self._aget_text_embeddings([text])
        return vectors[0]

    async def _aget_query_embedding(self, query: str) -> Embedding:
        async def model(chunks: list[str]) -> list[Embedding]:
            return [await self.embed_model.aget_query_embedding(chunk) for chunk in chunks]

        vectors = await self._embedder.aembed([query], model, query=True)
        return vectors[0]
