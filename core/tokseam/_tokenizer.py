"""`StatefulTokenizer` is the public face of the engine, of sessions and of chat.

Its methods check their arguments and pass the work on: text to `_engine`, messages to `_chat`, and
sessions to `_sessions`. The functions after it let the rest of tokseam see inside one.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import index
from types import TracebackType
from typing import Any, Self, TypeVar

from tokseam import _chat
from tokseam._base import thresholds
from tokseam._base.checks import check_amount, check_text, check_texts, check_ttl
from tokseam._cache.budget import Cache
from tokseam._counters import Counters, Stats
from tokseam._engine.engine import Engine
from tokseam._engine.handle import EngineHandle
from tokseam._engine.registry import EngineLease
from tokseam._engine.stream import encode_stream
from tokseam._engine.truncation import encode_with_limits
from tokseam._errors import InvalidInput, InvalidType
from tokseam._hooks.tokenizers import is_version_1
from tokseam._ids import TokenIds
from tokseam._options import (
    DEFAULT_MEMORY_LIMIT,
    MAX_CHARS,
    EngineName,
    Location,
    Options,
    Preload,
    is_disabled,
)
from tokseam._references import copies, loading, reference_for
from tokseam._references.base import LibraryTokenizer
from tokseam._sessions.in_memory import InMemorySessions
from tokseam._sessions.repository import SessionRepository
from tokseam._sessions.session import Session
from tokseam._stores import open_store
from tokseam._stores.logs import SessionLogs
from tokseam._window.facts import Describer
from tokseam._window.history import History
from tokseam._window.window import Window

Message = TypeVar("Message", bound=Mapping[str, Any])


class StatefulTokenizer:
    """Gives the ids that `reference` gives for the whole text, and encodes only what is new.

    It has an engine and a memory limit of its own, which nothing else in the process shares.

    Args:
        reference: A transformers tokenizer, a `tokenizers.Tokenizer` or a `tiktoken.Encoding`.
            Later changes to it are not seen.
        store: A folder or a `redis://` URL for sessions and the segment cache.
        engine: What encodes new text: `"reference"`, or `"fast"` with the extra of that name.
        verify: The share of calls to check against the reference.
        memory_limit: Bytes for everything cached, apart from preloads.
        preload: Texts, such as system prompts, to encode now and never evict.
        max_chars: Longer texts are refused with `InputTooLarge`.
    """

    def __init__(
        self,
        reference: LibraryTokenizer,
        *,
        store: Location | None = None,
        engine: EngineName = "reference",
        verify: float = 0.0,
        memory_limit: int | None = DEFAULT_MEMORY_LIMIT,
        preload: Preload = (),
        max_chars: int = MAX_CHARS,
    ) -> None:
        options = Options.of(store, engine, verify, memory_limit, preload)
        check_amount("max_chars", max_chars)
        snapshot = reference_for(reference, borrow=False)
        cache = Cache(DEFAULT_MEMORY_LIMIT if memory_limit is None else memory_limit)
        opened = None if options.store is None else open_store(options.store)
        own = Engine(snapshot, cache, opened, fast=engine == "fast", disabled=is_disabled())
        self._handle = EngineHandle(own, snapshot, options, Counters(), max_chars=max_chars)
        self._sessions = _sessions_in_store(self._handle)

    @classmethod
    def load(cls, name_or_path: Location, **options: Any) -> Self:
        """Loads a tokenizer.json, a folder, one of tiktoken's encodings or a model on the Hub."""
        return cls(loading.load(name_or_path), **options)

    @classmethod
    def from_pretrained(cls, name_or_folder: Location, **options: Any) -> Self:
        """Loads with `AutoTokenizer`, which gets any option that the constructor does not take."""
        names = (*Options._fields, "max_chars")
        ours = {name: options.pop(name) for name in names if name in options}
        return cls(loading.from_pretrained(name_or_folder, **options), **ours)

    @classmethod
    def from_file(cls, path: Location, **options: Any) -> Self:
        """Loads the `tokenizers.Tokenizer` in a tokenizer.json."""
        return cls(loading.from_file(path), **options)

    @classmethod
    def from_tiktoken(cls, name: str, **options: Any) -> Self:
        """Loads tiktoken's encoding of that name, or the one for the model of that name."""
        return cls(loading.from_tiktoken(name), **options)

    @property
    def route(self) -> str:
        """How much this tokenizer can reuse, and why."""
        return str(self._handle.engine.route)

    @property
    def incremental(self) -> bool:
        """Whether parts of texts are reused, and not only whole ones."""
        encoder = self._handle.encoder()
        return encoder.reuses and encoder.cached.cuts is not None

    @property
    def engine(self) -> EngineName:
        """What encodes new text. It is the reference if the fast engine declined."""
        encoder = self._handle.encoder()
        return "fast" if encoder.cached.uses_fastokens and encoder.reuses else "reference"

    @property
    def reference(self) -> Any:
        """The snapshot of your tokenizer, for its vocabulary and settings. Do not change it."""
        return self._handle.reference.source

    @property
    def fingerprint(self) -> str:
        """A digest that two tokenizers share only if any call gives the same ids from both."""
        return self._handle.engine.fingerprint.hex()

    @property
    def store(self) -> str | None:
        """The store's folder, or its URL without credentials."""
        store = self._handle.engine.store
        return store.location if store else None

    def encode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
        truncate: bool = True,
    ) -> TokenIds:
        """Returns the text's ids. `truncate` applies the reference's own truncation and padding."""
        handle, split, special = self._handle, split_special_tokens, add_special_tokens
        if type(text) is not str or len(text) > handle.max_chars:
            text = check_text(text, handle.max_chars)
        if truncate and handle.reference.limits:
            return encode_with_limits(handle, [text], split=split, special=special)[0]
        return handle.encoder(split=split, special=special).encode(text)

    def count(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
    ) -> int:
        """Returns how many ids the text has, before any truncation or padding."""
        encoder = self._handle.encoder(split=split_special_tokens, special=add_special_tokens)
        return len(encoder.encode(check_text(text, self._handle.max_chars)))

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
    ) -> list[TokenIds]:
        """Returns `encode` of each text. What is new in all of them is encoded in parallel."""
        checked = check_texts(texts, self._handle.max_chars)
        split, special = split_special_tokens, bool(add_special_tokens)
        return encode_with_limits(self._handle, checked, split=split, special=special)

    async def aencode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
    ) -> TokenIds:
        """Runs `encode`, in a thread if the text is long enough to hold up the event loop."""
        import asyncio

        call = partial(
            self.encode,
            check_text(text, self._handle.max_chars),
            add_special_tokens=add_special_tokens,
            split_special_tokens=split_special_tokens,
        )
        max_chars = thresholds.MAX_CHARS_ON_EVENT_LOOP
        if self.store is not None:  # Only a text that is remembered whole never waits for a store.
            max_chars //= 2
        # Another value of `split_special_tokens` may first need a copy of the tokenizer.
        if len(text) <= max_chars and split_special_tokens is None:
            return call()
        return await asyncio.to_thread(call)

    def encode_stream(
        self, chunks: Iterable[str], *, split_special_tokens: bool | None = None
    ) -> Iterator[TokenIds]:
        """Yields ids as soon as no later chunk can change them. There is no BOS or EOS."""
        if not isinstance(chunks, Iterable):
            raise InvalidType(f"chunks must be an iterable of str, not {type(chunks).__name__}.")
        encoder = self._handle.encoder(split=split_special_tokens)
        return encode_stream(encoder, chunks, self._handle.max_chars)

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """Returns the reference's text for the ids."""
        try:
            numbers = ids.tolist() if isinstance(ids, TokenIds) else list(map(index, ids))
        except TypeError as error:
            raise InvalidType(f"ids must be an iterable of integers: {error}.") from error
        try:
            return self._handle.reference.decode(numbers, skip_special_tokens=skip_special_tokens)
        except (KeyError, OverflowError) as error:
            raise InvalidInput(f"ids holds a number that is no token's id: {error}.") from error

    def preload(self, texts: Preload) -> None:
        """Encodes system prompts, tool schemas and the like now, and never evicts them."""
        given = [texts] if isinstance(texts, str) else texts
        self._handle.preload(check_texts(given, self._handle.max_chars))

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
        """Returns the ids that transformers' `apply_chat_template` gives."""
        return _chat.encode(
            self._handle,
            messages,
            tools=tools,
            add_generation_prompt=add_generation_prompt,
            chat_template=chat_template,
            normalize=normalize,
            **template_kwargs,
        )

    def render_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> str:
        """Returns the text that `apply_chat_template` gives. It takes `encode_chat`'s options."""
        return _chat.render(self._handle, messages, **options)

    def map_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> _chat.ChatMap:
        """Returns `encode_chat`'s ids, with the message of each and a mask of the assistant's.

        It takes the same options. Where the template does not show which text is which message's,
        it raises `InvalidInput` with the reason.
        """
        from tokseam._chat.maps.ids import map_chat

        return map_chat(self._handle, messages, **options)

    def training_samples(
        self, messages: Sequence[Mapping[str, Any]], **options: Any
    ) -> list[_chat.ChatMap]:
        """Returns the fewest samples that train each reply once, after the prompt that it answers.

        That is one sample if the template keeps earlier turns as they were written, and several if
        it rewrites them, as by dropping their reasoning. A message with `weight` or `loss_mask` 0
        is only context. It takes `map_chat`'s options.
        """
        from tokseam._chat.maps.samples import training_samples

        return training_samples(self._handle, messages, **options)

    def fit_chat(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        *,
        step: float = 0,
        split_turns: bool = False,
        keep_first: bool = False,
        clear_results: bool = False,
        **options: Any,
    ) -> list[Message]:
        """Returns the system prompt and the newest turns that fit, under `encode_chat`'s options.

        Args:
            step: Move the start only by about this share of `max_tokens` at a time, so that most
                prompts begin with the one before, and the provider's prompt cache serves them.
            split_turns: Also start inside a turn, keeping its task and its newest tool calls.
            keep_first: Always keep the user's first message.
            clear_results: Replace the oldest tool results by a note before any message is dropped,
                and cut the middle out of a newest result that cannot fit. Those come as copies.
        """
        window = Window(max_tokens, step, split_turns, keep_first, clear_results)
        _chat.check_messages(messages)
        # Without a grid to lay, the messages' sizes only guide the search, so their bytes will do.
        describer = Describer(is_strict=False)
        if step:
            describer = Describer(partial(self.count, add_special_tokens=False))

        def count(kept: list[Message]) -> int:
            return len(self.encode_chat(kept, **options))

        history = History(messages, describer)
        return window.choose(history, count, counters=self._handle.counters).messages

    def session(
        self,
        name: str | None = None,
        *,
        ttl: float | None = None,
        create: bool = True,
        split_special_tokens: bool | None = None,
    ) -> Session:
        """Opens the last save under `name`, or an empty session. Each call gives its own copy.

        With `ttl`, the session expires that many seconds after each save. Without `create`,
        a name that the store lacks raises `SessionNotFound`.
        """
        split = None if split_special_tokens is None else bool(split_special_tokens)
        saved = self._sessions.open(name, create=create, split=split)
        return Session(self._sessions, name, saved, saved.latest, check_ttl(ttl, saved.ttl))

    def restore(self, snapshot: bytes, name: str | None = None) -> Session:
        """Returns the session that `Session.snapshot` wrote, whichever tokenizer it had."""
        saved = self._sessions.restore(snapshot)
        return Session(self._sessions, name, self._sessions.blank(saved.split), saved.latest, None)

    def sessions(self) -> list[str]:
        """Returns the names of the saved sessions, sorted."""
        return self._sessions.names()

    def delete_session(self, name: str) -> bool:
        """Removes a saved session, and tells whether there was one."""
        return self._sessions.delete(name)

    def stats(self) -> Stats:
        """Returns what this tokenizer has done and spared since it was made."""
        return self._handle.stats()

    def close(self) -> None:
        """Flushes the segment cache and releases the store. No session is saved."""
        store = self._handle.engine.store
        if store is not None:
            store.close()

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
        handle, source = self._handle, self.reference
        options = {**handle.options._asdict(), "max_chars": handle.max_chars}
        state = {"split": handle.reference.default_split, "is_shared": handle.lease is not None}
        return _unpickle, (type(self), source, copies.scores_of(source), options, state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy could not behave differently, so it may as well share the cache."""
        return self

    def __repr__(self) -> str:
        return f"<StatefulTokenizer over {type(self.reference).__name__}, {self.route}>"


def handle_of(tokenizer: StatefulTokenizer) -> EngineHandle:
    """Returns the tokenizer's hold on its engine, for the rest of the core."""
    return tokenizer._handle


def options_of(tokenizer: StatefulTokenizer) -> Options:
    return handle_of(tokenizer).options


def limit_uncut_length(tokenizer: StatefulTokenizer, chars: int) -> None:
    """From now on, refuses a text of which more than this would be encoded in one piece."""
    handle_of(tokenizer).limit_uncut_length(chars)


def tokenizer_on(
    handle: EngineHandle, sessions: SessionRepository | None = None
) -> StatefulTokenizer:
    """Returns a tokenizer on an engine that exists already, such as a shared one."""
    tokenizer = StatefulTokenizer.__new__(StatefulTokenizer)
    tokenizer._handle, tokenizer._sessions = handle, sessions or _sessions_in_store(handle)
    return tokenizer


def with_sessions_in_memory(tokenizer: StatefulTokenizer, *, evictable: bool) -> StatefulTokenizer:
    """Returns the same tokenizer, but saving its sessions in this process and not in a store.

    If `evictable` they count toward `memory_limit`, and may be evicted. Otherwise they never are.
    """
    handle = handle_of(tokenizer)
    cache = handle.engine.cache if evictable else Cache(math.inf)
    logs = SessionLogs(InMemorySessions(cache, handle.engine.owner), "memory", handle.counters)
    return tokenizer_on(handle, SessionRepository(handle, logs, "memory"))


def exact_chat_text(
    tokenizer: StatefulTokenizer, messages: Sequence[Mapping[str, Any]], /, **options: Any
) -> str:
    """Returns `render_chat`'s text, or raises `NoSuchText` if its ids are not `encode_chat`'s."""
    return _chat.exact_text(handle_of(tokenizer), messages, **options)


def nearest_chat_text(
    tokenizer: StatefulTokenizer, messages: Sequence[Mapping[str, Any]], /, **options: Any
) -> str:
    """Does as `exact_chat_text`, but only warns if the tokenizer's own code gives other ids."""
    return _chat.nearest_text(handle_of(tokenizer), messages, **options)


def _sessions_in_store(handle: EngineHandle) -> SessionRepository:
    store = handle.engine.store
    if store is None:
        return SessionRepository(handle, None, "")
    return SessionRepository(handle, store.sessions, store.location)


def _unpickle(
    cls: type[StatefulTokenizer],
    source: Any,
    scores: copies.Scores,
    options: dict[str, Any],
    state: dict[str, bool] | None = None,
) -> StatefulTokenizer:
    """Rebuilds a pickled tokenizer, and puts back what the library's own pickle loses.

    Pickles name this function, so it must stay here. Those of the first release have no `state`.
    """
    copies.set_scores(source, scores)
    if state is None:
        return cls(source, **options)
    if hasattr(source, "encode_special_tokens") and not is_version_1(source):
        source.encode_special_tokens = state["split"]
    if not state["is_shared"]:
        return cls(source, **options)
    lease = EngineLease(Options(*(options[name] for name in Options._fields)))
    return tokenizer_on(lease.bind(reference_for(source, borrow=True)))
