"""Sends short texts to a model as they are and long ones in chunks, with or without asyncio."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tokseam._base.checks import check_integer, check_text, check_texts
from tokseam._embeddings.chunks import Chunker
from tokseam._embeddings.pooling import Mean, Vector
from tokseam._embeddings.vector_cache import ChunkVectors
from tokseam._errors import InputTooLarge, InvalidInput, ModelError
from tokseam._hooks.sentence_transformers import max_seq_length_of
from tokseam._resolver import TokenizerSource, resolve
from tokseam._tokenizer import handle_of

_USUAL_WINDOW = 512
_COUNTED_WHOLE = 2**24  # Characters. A longer text may be refused on the count of its head.

Vectors = list[list[float]]


@dataclass
class _ModelCall:
    """One call of the model. Whoever makes it puts the answer in `vectors`."""

    texts: list[str]
    vectors: Sequence[list[float]] = field(default_factory=list)


class Embedder:
    """The options are those of `tokseam_langchain.LongTextEmbeddings`. Safe under threads."""

    DEFAULT_MAX_EMBED_LEN = 3_072_000
    DEFAULT_CACHE_LIMIT = 128 * 2**20

    def __init__(
        self,
        tokenizer: TokenizerSource,
        *,
        max_tokens: int,
        max_embed_len: int = DEFAULT_MAX_EMBED_LEN,
        prefix: str = "",
        query_prefix: str = "",
        add_prefix: bool = True,
        model_id: str | None = None,
        batch_size: int = 32,
        cache_limit: int = DEFAULT_CACHE_LIMIT,
        show_progress: bool = False,
    ) -> None:
        check_integer("max_tokens", max_tokens, 1)
        check_integer("max_embed_len", max_embed_len, 1)
        check_integer("batch_size", batch_size, 1)
        check_integer("cache_limit", cache_limit, 0)
        if model_id is not None and not (isinstance(model_id, str) and model_id):
            raise InvalidInput(f"model_id must be a name or None, not {model_id!r}.")
        self.tokenizer = tokenizer = resolve(tokenizer)
        most = handle_of(tokenizer).max_chars
        self._chunkers = {
            "text": Chunker(tokenizer, max_tokens, check_text(prefix, most, "prefix")),
            "query": Chunker(tokenizer, max_tokens, check_text(query_prefix, most, "query_prefix")),
        }
        self._cache = ChunkVectors(tokenizer, model_id, cache_limit)
        self._max_embed_len, self._batch_size = max_embed_len, batch_size
        self._add_prefix, self._show_progress = add_prefix, show_progress

    @staticmethod
    def max_tokens_for(model: object, max_tokens: int | None) -> int:
        """The `max_tokens` to use for a framework's model, which may hold a SentenceTransformer.

        That truncates at a length of its own, often below the one that its tokenizer states.
        """
        window = max_seq_length_of(model)
        if max_tokens is None:
            return window or _USUAL_WINDOW
        check_integer("max_tokens", max_tokens, 1)
        if window and max_tokens > window:
            warnings.warn(
                f"max_tokens is {max_tokens}, but the model truncates its input at {window} "
                f"tokens. Pass max_tokens={window}, or it will not see all of each chunk.",
                RuntimeWarning,
                stacklevel=3,
            )
        return max_tokens

    def embed(
        self, texts: Iterable[str], model: Callable[[list[str]], Vectors], *, query: bool = False
    ) -> Vectors:
        """A vector for each text. `model` gives one for each of a list of texts that fit."""
        results: Vectors = []
        with closing(self._requests(texts, "query" if query else "text", results)) as requests:
            for request in requests:
                request.vectors = model(request.texts)
        return results

    async def aembed(
        self,
        texts: Iterable[str],
        model: Callable[[list[str]], Awaitable[Vectors]],
        *,
        query: bool = False,
    ) -> Vectors:
        """`embed`, with our own work in a thread so that the event loop goes on."""
        results: Vectors = []
        requests = self._requests(texts, "query" if query else "text", results)
        while request := await asyncio.to_thread(next, requests, None):
            try:
                request.vectors = await model(request.texts)
            except BaseException:  # Only here is it certain that no thread is inside `requests`.
                requests.close()
                raise
        return results

    def _requests(
        self, given: Iterable[str], role: str, results: Vectors
    ) -> Generator[_ModelCall, None, None]:
        """Yield each call of the model, and in the end fill `results`."""
        texts = check_texts(given, handle_of(self.tokenizer).max_chars)
        chunker = self._chunkers[role]
        lead = chunker.prefix if self._add_prefix else ""
        for number, text in enumerate(texts):
            self._check_length(text, number)
        means = {n: Mean() for n, text in enumerate(texts) if chunker.excess(text) > 0}
        whole = _ModelCall([lead + text for n, text in enumerate(texts) if n not in means])
        chunks = ((n, chunk) for n in means for chunk in chunker.split(texts[n]))
        with _progress(sum(map(len, texts)), shown=self._show_progress) as advance:
            if whole.texts:
                yield whole
                _check_answer(whole)
                advance(sum(map(len, whole.texts)) - len(lead) * len(whole.texts))
            while batch := list(islice(chunks, self._batch_size)):
                vectors = yield from self._vectors([chunk for _, chunk in batch], role, lead)
                # Always in the text's order, so that what was cached cannot change the rounding.
                for (number, chunk), vector in zip(batch, vectors, strict=True):
                    means[number].add(vector, max(self._count(chunk), 1))
                    advance(len(chunk))
        untouched = iter(whole.vectors)
        results += (means[n].result() if n in means else next(untouched) for n in range(len(texts)))

    def _vectors(
        self, chunks: list[str], role: str, lead: str
    ) -> Generator[_ModelCall, None, list[Vector]]:
        adder = "we add it" if self._add_prefix else "the model adds it"
        keys = [self._cache.key(f"{role}, {adder}", self._chunkers[role].prefix, c) for c in chunks]
        inputs = [lead + chunk for chunk in chunks]
        found = self._cache.get(keys)
        missing = {key: text for key, text in zip(keys, inputs, strict=True) if key not in found}
        if missing:
            request = _ModelCall(list(missing.values()))
            yield request
            _check_answer(request)
            fresh = dict(zip(missing, map(_as_vector, request.vectors), strict=True))
            self._cache.put(fresh)
            found.update(fresh)
        return [found[key] for key in keys]

    def _check_length(self, text: str, number: int) -> None:
        limit, cuts = self._max_embed_len, handle_of(self.tokenizer).engine.cuts
        # The head before a safe cut has no more tokens than the whole.
        cut = cuts and cuts.after(text, max(_COUNTED_WHOLE, 6 * limit), len(text))
        for part, hedge in (text[: cut or 0], "at least "), (text, ""):
            if (tokens := self._count(part)) > limit:
                raise InputTooLarge(
                    f"Text {number} has {hedge}{tokens} tokens and max_embed_len is {limit}. "
                    "Pass a larger max_embed_len, or a shorter text."
                )

    def _count(self, text: str) -> int:
        return self.tokenizer.count(text, add_special_tokens=False)


@contextmanager
def _progress(total: int, *, shown: bool) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("Embedding", total=total)
        yield lambda done: bar.advance(task, done)


def _check_answer(request: _ModelCall) -> None:
    if len(request.vectors) != len(request.texts):
        raise ModelError(
            f"The model returned {len(request.vectors)} vectors for {len(request.texts)} texts."
        )


def _as_vector(numbers: list[float]) -> Vector:
    vector = np.array(numbers, np.float64)
    if vector.ndim != 1:
        raise ModelError(f"The model must return one vector a text, not shape {vector.shape}.")
    return vector
