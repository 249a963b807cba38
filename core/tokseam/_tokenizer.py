"""`StatefulTokenizer`: the public face of the engine, its sessions and chat."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import index
from types import TracebackType
from typing import Any, Literal, Self

from tokseam import _chat, _references
from tokseam._errors import InvalidInput, InvalidType, check_engine, check_text
from tokseam._ids import TokenIds
from tokseam._references import copies
from tokseam._segments.engine import Engine
from tokseam._segments.stats import Stats
from tokseam._segments.stream import stream
from tokseam._sessions.home import Home, check_ttl
from tokseam._sessions.session import Session
from tokseam._stores import open_store

Path = str | os.PathLike[str]
_INLINE = 1024  # Characters that `aencode` encodes in about the time of a hop to a thread.


class StatefulTokenizer:
    """Gives the ids that `reference` gives for the whole text, and encodes only what is new.

    Args:
        reference: A transformers tokenizer, a `tokenizers.Tokenizer` or a `tiktoken.Encoding`.
            Later changes to it are not seen.
        store: A folder or a `redis://` URL for sessions and the segment cache.
        engine: What encodes new text: `"reference"`, or `"fast"` with the extra of that name.
        verify: The share of calls to check against the reference.
        memory_limit: Bytes for everything cached, apart from preloads.
        max_chars: Longer texts are refused with `InputTooLarge`.
    """

    def __init__(
        self,
        reference: Any,
        *,
        store: Path | None = None,
        engine: Literal["reference", "fast"] = "reference",
        verify: float = 0.0,
        memory_limit: int = 256 * 2**20,
        max_chars: int = 256 * 2**20,
    ) -> None:
        check_engine(engine)
        if not isinstance(verify, int | float) or not 0 <= verify <= 1:
            raise InvalidInput(f"verify must be a share from 0 to 1, not {verify!r}.")
        for name, size in (("memory_limit", memory_limit), ("max_chars", max_chars)):
            if not isinstance(size, int | float) or not size >= 0:
                raise InvalidInput(f"{name} must be a number that is not negative, not {size!r}.")
        self._options: dict[str, Any] = {
            "store": store,
            "engine": engine,
            "verify": verify,
            "memory_limit": memory_limit,
            "max_chars": max_chars,
        }
        self._max_chars = max_chars
        self._reference = _references.snapshot(reference)
        self._store = None if store is None else open_store(store)
        self._engine = Engine(
            self._reference,
            fast=engine == "fast",
            verify=verify,
            memory_limit=memory_limit,
            store=self._store.segments if self._store else None,
        )
        self._tally = self._engine.tally
        self._home = Home(self._engine, self._store, max_chars)

    @classmethod
    def from_pretrained(cls, name_or_folder: Path, **options: Any) -> Self:
        """Over `AutoTokenizer`'s result. Options that are not the constructor's go to it."""
        names = ("store", "engine", "verify", "memory_limit", "max_chars")
        ours = {name: options.pop(name) for name in names if name in options}
        return cls(_references.from_pretrained(name_or_folder, **options), **ours)

    @classmethod
    def from_file(cls, path: Path, **options: Any) -> Self:
        """Over the `tokenizers.Tokenizer` in a tokenizer.json."""
        return cls(_references.from_file(path), **options)

    @classmethod
    def from_tiktoken(cls, name: str, **options: Any) -> Self:
        """Over tiktoken's encoding of that name, or for the model of that name."""
        return cls(_references.from_tiktoken(name), **options)

    @property
    def route(self) -> str:
        """How much this tokenizer can reuse, and why."""
        return self._engine.route

    @property
    def incremental(self) -> bool:
        """Whether parts of texts are reused, and not only whole ones."""
        return self._engine.reuses and self._engine.cuts is not None

    @property
    def engine(self) -> Literal["reference", "fast"]:
        """What encodes new text. It is the reference if the fast engine declined."""
        return "fast" if self._engine.fast and self._engine.reuses else "reference"

    def encode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
    ) -> TokenIds:
        """The text's ids, truncated and padded if the reference stores such settings."""
        if self._reference.limits is None:
            return self._encode(text, split_special_tokens, add_special_tokens)
        return self.encode_batch(
            [check_text(text, self._max_chars)],
            add_special_tokens=add_special_tokens,
            split_special_tokens=split_special_tokens,
        )[0]

    def count(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
    ) -> int:
        """How many ids the text has, before any truncation or padding."""
        return len(self._encode(text, split_special_tokens, add_special_tokens))

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
    ) -> list[TokenIds]:
        """`encode` for each text. What is new in all of them is encoded in parallel."""
        started = time.perf_counter()
        split = self._split(split_special_tokens)
        batch = self._engine.encode_limited(self._texts(texts), split, bool(add_special_tokens))
        self._tally.calls += 1
        self._tally.seconds += time.perf_counter() - started
        return batch

    async def aencode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
    ) -> TokenIds:
        """`encode`, in a thread if the text is long enough to hold up the event loop."""
        import asyncio

        call = partial(
            self.encode,
            check_text(text, self._max_chars),
            add_special_tokens=add_special_tokens,
            split_special_tokens=split_special_tokens,
        )
        quick = len(text) <= (_INLINE if self._store is None else _INLINE // 2)
        return call() if quick and split_special_tokens is None else await asyncio.to_thread(call)

    def encode_stream(
        self, chunks: Iterable[str], *, split_special_tokens: bool | None = None
    ) -> Iterator[TokenIds]:
        """Yield ids as soon as no later chunk can change them. There is no BOS or EOS."""
        if not isinstance(chunks, Iterable):
            raise InvalidType(f"chunks must be an iterable of str, not {type(chunks).__name__}.")
        self._tally.calls += 1
        return stream(self._engine, chunks, self._split(split_special_tokens), self._max_chars)

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """The reference's text for the ids."""
        try:
            numbers = ids.tolist() if isinstance(ids, TokenIds) else list(map(index, ids))
        except TypeError as error:
            raise InvalidType(f"ids must be an iterable of integers: {error}.") from error
        try:
            return self._reference.decode(numbers, skip_special_tokens)
        except (KeyError, OverflowError) as error:
            raise InvalidInput(f"ids holds a number that is no token's id: {error}.") from error

    def preload(self, texts: str | Iterable[str]) -> None:
        """Encode system prompts, tool schemas and the like now, and never evict them."""
        for text in self._texts([texts] if isinstance(texts, str) else texts):
            if self._engine.reuses:
                self._tally.chars += len(text)
                self._engine.lane(self._reference.default_split).preload(text)

    def encode_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Any] | None = None,
        add_generation_prompt: bool = False,
        chat_template: str | None = None,
        normalize: bool = False,
        **template_kwargs: Any,
    ) -> TokenIds:
        """The ids that transformers' `apply_chat_template` gives."""
        return _chat.encode(
            self._reference.source,
            messages,
            lambda text: self._encode(text, None, False),
            tools=tools,
            add_generation_prompt=add_generation_prompt,
            chat_template=chat_template,
            normalize=normalize,
            **template_kwargs,
        )

    def fit_chat(
        self, messages: Sequence[_chat.Message], max_tokens: int, **options: Any
    ) -> list[_chat.Message]:
        """The system prompt and the newest whole turns that fit. Takes `encode_chat`'s options."""
        return _chat.fit(messages, max_tokens, lambda kept: len(self.encode_chat(kept, **options)))

    def session(
        self,
        name: str | None = None,
        *,
        ttl: float | None = None,
        create: bool = True,
        split_special_tokens: bool | None = None,
    ) -> Session:
        """A new handle on the last save under `name`, or on an empty session.

        With `ttl`, the session expires that many seconds after each save. Without `create`,
        a name that the store lacks raises `SessionNotFound`.
        """
        split = None if split_special_tokens is None else bool(split_special_tokens)
        saved = self._home.open(name, create=create, split=split)
        return Session(self._home, name, saved, saved.now, check_ttl(ttl, saved.ttl))

    def restore(self, snapshot: bytes, name: str | None = None) -> Session:
        """The session that `Session.snapshot` wrote, whichever tokenizer it had."""
        saved = self._home.restore(snapshot)
        return Session(self._home, name, self._home.blank(saved.split), saved.now, None)

    def sessions(self) -> list[str]:
        """The names of the saved sessions, sorted."""
        return self._store.sessions.names() if self._store else []

    def delete_session(self, name: str) -> bool:
        """Remove a saved session. False if there was none."""
        return self._home.delete(name)

    def stats(self) -> Stats:
        return self._tally.stats(self._engine.memory.held)

    def close(self) -> None:
        """Flush the segment cache and release the store. No session is saved."""
        if self._store:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._reference.source
        return _unpickle, (type(self), source, copies.scores_of(source), self._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy could not behave differently, so it may as well share the cache."""
        return self

    def __repr__(self) -> str:
        return f"<StatefulTokenizer over {type(self._reference.source).__name__}, {self.route}>"

    def _encode(self, text: str, split: bool | None, framed: bool) -> TokenIds:
        started = time.perf_counter()
        if type(text) is not str or len(text) > self._max_chars:
            text = check_text(text, self._max_chars)
        ids = self._engine.encode(text, self._split(split), bool(framed))
        self._tally.calls += 1
        self._tally.seconds += time.perf_counter() - started
        return ids

    def _split(self, split: bool | None) -> bool:
        return self._reference.default_split if split is None else bool(split)

    def _texts(self, texts: Iterable[str]) -> list[str]:
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise InvalidType(f"texts must be an iterable of str, not {type(texts).__name__}.")
        return [check_text(t, self._max_chars, f"texts[{i}]") for i, t in enumerate(texts)]


def _unpickle(
    cls: type[StatefulTokenizer], source: Any, scores: copies.Scores, options: dict[str, Any]
) -> StatefulTokenizer:
    copies.set_scores(source, scores)
    return cls(source, **options)
