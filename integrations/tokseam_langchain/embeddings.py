"""Adapts the core's `Embedder` to LangChain, so that texts of any length can be embedded."""

from langchain_core.embeddings import Embeddings

from tokseam.extension import Embedder, InvalidType, TokenizerSource


class LongTextEmbeddings(Embeddings):
    """Embeds a text that is too long for `embeddings` as the token-weighted mean of its chunks.

    Args:
        embeddings: The model. A text that fits goes to it whole, and its vector comes back as is.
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
    """

    def __init__(
        self,
        embeddings: Embeddings,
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
    ) -> None:
        if not hasattr(embeddings, "embed_documents"):
            raise InvalidType(
                f"embeddings must be LangChain Embeddings, not {type(embeddings).__name__}."
            )
        self.embeddings = embeddings
        self._embedder = Embedder(
            tokenizer,
            max_tokens=Embedder.max_tokens_for(embeddings, max_tokens),
            max_embed_len=max_embed_len,
            prefix=prefix,
            query_prefix=query_prefix,
            add_prefix=add_prefix,
            model_id=model_id,
            batch_size=batch_size,
            cache_limit=cache_limit,
            show_progress=show_progress,
        )

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self._embedder.embed(texts, self.embeddings.embed_documents)

    def embed_query(self, text: str) -> list[float]:
        # A model may embed a query otherwise than a document, so each chunk goes as a query.
        def model(chunks: list[str]) -> list[list[float]]:
            return [self.embeddings.embed_query(chunk) for chunk in chunks]

        return self._embedder.embed([text], model, query=True)[0]

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        return await self._embedder.aembed(texts, self.embeddings.aembed_documents)

    async def aembed_query(self, text: str) -> list[float]:
        async def model(chunks: list[str]) -> list[list[float]]:
            return [await self.embeddings.aembed_query(chunk) for chunk in chunks]

        return (await self._embedder.aembed([text], model, query=True))[0]
