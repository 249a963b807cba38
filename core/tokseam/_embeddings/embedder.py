"""Sends short texts to a model as they are and long ones in chunks, with or without asyncio.

The work is written once, as a generator that yields each call that it needs of the model and never
makes one. `Embedder.embed` answers those calls directly, and `Embedder.aembed` awaits them.
"""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np

from tokseam._base.checks import check_integer, check_text, check_texts
from tokseam._embeddings.chunks import Chunker
from tokseam._embeddings.pooling import Mean, Vector
from tokseam._embeddings.vector_cache import ChunkVectors
from tokseam._errors import InputTooLarge, InvalidInput, ModelError
from tokseam._hooks.sentence_transformers import max_seq_length_of
from tokseam._resolver import TokenizerSource, resolve
from tokseam._tokenizer import handle_of

_DEFAULT_MAX_TOKENS = 512  # The window of BERT, and of the many models that descend from it.
# A text that is longer than this may be refused on the count of its head, without encoding it all.
_MIN_HEAD_CHARS = 2**24
# English has about four characters a token, so a head with this many is likely to pass the limit.
_HEAD_CHARS_PER_TOKEN = 6

Vectors = list[list[float]]
# Many models embed a query otherwise than a document. These words are part of stored keys.
_Role = Literal["text", "query"]


@dataclass
class _ModelCall:
    """One call of the model. Whoever makes it puts the answer in `vectors`."""

    texts: list[str]
    vectors: Sequence[list[float]] = field(default_factory=list)


class Embedder:
    """Embeds texts of any length with a model that it is given for each call.

    The options are those of `tokseam_langchain.LongTextEmbeddings`. Threads may share an embedder.
    Pickles hold its attributes by name.
    """

    DEFAULT_MAX_EMBED_LEN = 3_072_000  # In tokens. That is 6,000 full windows of 512.
    DEFAULT_CACHE_LIMIT = 128 * 2**20  # In bytes. That is some 40,000 vectors of 768 float32s.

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
        is_name = isinstance(model_id, str) and model_id != ""
        if model_id is not None and not is_name:
            raise InvalidInput(f"model_id must be a name or None, not {model_id!r}.")

        self.tokenizer = resolve(tokenizer)
        max_chars = handle_of(self.tokenizer).max_chars
        self._chunkers = {
            "text": Chunker(self.tokenizer, max_tokens, check_text(prefix, max_chars, "prefix")),
            "query": Chunker(
                self.tokenizer, max_tokens, check_text(query_prefix, max_chars, "query_prefix")
            ),
        }
        self._cache = ChunkVectors(self.tokenizer, model_id, cache_limit)
        self._max_embed_len = max_embed_len
        self._batch_size = batch_size
        self._add_prefix = add_prefix
        self._show_progress = show_progress

    @staticmethod
    def max_tokens_for(model: object, max_tokens: int | None) -> int:
        """Returns the `max_tokens` to use for a framework's model, given what the user asked for.

        Such a model may hold a SentenceTransformer. That truncates at a length of its own, often
        below the one that its tokenizer states. This length is the default, and to ask for more
        draws a warning.
        """
        window = max_seq_length_of(model)
        if max_tokens is None:
            return window or _DEFAULT_MAX_TOKENS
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
        """Returns a vector for each text.

        Args:
            model: Returns a vector for each of a list of texts, all of which fit its window.
            query: Whether the texts are queries, which have their own prefix and cached vectors.
        """
        results: Vectors = []
        calls = self._model_calls(texts, "query" if query else "text", results)
        with closing(calls):
            for call in calls:
                call.vectors = model(call.texts)
        return results

    async def aembed(
        self,
        texts: Iterable[str],
        model: Callable[[list[str]], Awaitable[Vectors]],
        *,
        query: bool = False,
    ) -> Vectors:
        """Does what `embed` does, and tokenizes in a thread so that the event loop goes on."""
        results: Vectors = []
        calls = self._model_calls(texts, "query" if query else "text", results)
        while call := await asyncio.to_thread(next, calls, None):
            try:
                call.vectors = await model(call.texts)
            except BaseException:
                # A running generator cannot be closed, and only here is no thread inside it.
                calls.close()
                raise
        return results

    def _model_calls(
        self, given: Iterable[str], role: _Role, results: Vectors
    ) -> Generator[_ModelCall, None, None]:
        """Yields each call of the model, and in the end adds a vector for each text to `results`.

        The texts that fit go first, all in one call. The chunks of the others follow in batches.
        """
        texts = check_texts(given, handle_of(self.tokenizer).max_chars)
        for index, text in enumerate(texts):  # Refuse a text before the model has cost anything.
            self._check_length(text, index)
        chunker = self._chunkers[role]
        means = {index: Mean() for index, text in enumerate(texts) if chunker.excess(text) > 0}
        short_texts = [text for index, text in enumerate(texts) if index not in means]
        prefix = self._prefix_to_add(role)
        short_call = _ModelCall([prefix + text for text in short_texts])
        chunks = ((index, chunk) for index in means for chunk in chunker.split(texts[index]))

        with _progress_bar(sum(map(len, texts)), shown=self._show_progress) as advance:
            if short_texts:
                yield short_call
                _check_answer(short_call)
                advance(sum(map(len, short_texts)))
            while batch := list(islice(chunks, self._batch_size)):
                vectors = yield from self._chunk_vectors([chunk for _, chunk in batch], role)
                # Add them in the text's order, so that what was cached cannot change the rounding.
                for (index, chunk), vector in zip(batch, vectors, strict=True):
                    # A chunk of blanks may have no tokens, and a mean needs some weight.
                    means[index].add(vector, weight=max(self._count(chunk), 1))
                    advance(len(chunk))

        short_vectors = iter(short_call.vectors)
        for index in range(len(texts)):
            if index in means:
                results.append(means[index].result())
            else:
                results.append(next(short_vectors))

    def _chunk_vectors(
        self, chunks: list[str], role: _Role
    ) -> Generator[_ModelCall, None, list[Vector]]:
        """Returns each chunk's vector. It yields one call for those that are not in the cache."""
        # These words are part of stored keys, so they must not change.
        who_adds_prefix = "we add it" if self._add_prefix else "the model adds it"
        prefix = self._chunkers[role].prefix
        keys = [self._cache.key(f"{role}, {who_adds_prefix}", prefix, chunk) for chunk in chunks]
        found = self._cache.get(keys)

        # Equal chunks have the same key, and so are sent only once.
        missing = {key: chunk for key, chunk in zip(keys, chunks, strict=True) if key not in found}
        if missing:
            added_prefix = self._prefix_to_add(role)
            call = _ModelCall([added_prefix + chunk for chunk in missing.values()])
            yield call
            _check_answer(call)
            new = dict(zip(missing, map(_as_vector, call.vectors), strict=True))
            self._cache.put(new)
            found.update(new)
        return [found[key] for key in keys]

    def _prefix_to_add(self, role: _Role) -> str:
        return self._chunkers[role].prefix if self._add_prefix else ""

    def _check_length(self, text: str, index: int) -> None:
        """Raises `InputTooLarge` if the text has more than `max_embed_len` tokens."""
        limit = self._max_embed_len

        def check(part: str, qualifier: str) -> None:
            tokens = self._count(part)
            if tokens > limit:
                raise InputTooLarge(
                    f"Text {index} has {qualifier}{tokens} tokens and max_embed_len is {limit}. "
                    "Pass a larger max_embed_len, or a shorter text."
                )

        # The head before a cut has no more tokens than the whole, and is cheaper to count.
        cuts = handle_of(self.tokenizer).engine.cuts
        if cuts is not None:
            head_chars = max(_MIN_HEAD_CHARS, _HEAD_CHARS_PER_TOKEN * limit)
            cut = cuts.after(text, head_chars, len(text))
            if cut is not None:
                check(text[:cut], "at least ")
        check(text, "")

    def _count(self, text: str) -> int:
        return self.tokenizer.count(text, add_special_tokens=False)


@contextmanager
def _progress_bar(total: int, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """Draws a bar on stderr, and gives a function that advances it by so many characters."""
    if not shown:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("Embedding", total=total)
        yield lambda done: bar.advance(task, done)


def _check_answer(call: _ModelCall) -> None:
    if len(call.vectors) != len(call.texts):
        raise ModelError(
            f"The model returned {len(call.vectors)} vectors for {len(call.texts)} texts."
        )


def _as_vector(numbers: list[float]) -> Vector:
    vector = np.array(numbers, np.float64)
    if vector.ndim != 1:
        raise ModelError(f"The model must return one vector a text, not shape {vector.shape}.")
    return vector
