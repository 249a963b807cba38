"""The public `Session`, which is a handle on one text that is edited in place.

A session's whole state is two immutable objects: its content, and its last save. An edit or a save
works out a new one aside, and then assigns it. So an exception leaves nothing half done, and
readers need no lock. The lock only keeps other threads' edits and saves out. It is reentrant, so a
signal handler can edit or save in the middle of either, and both start again if one has edited.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import index
from time import perf_counter
from types import TracebackType
from typing import Any

from tokseam import _chat
from tokseam._base.checks import check_name, check_size, check_text
from tokseam._base.threads import ProcessLock
from tokseam._errors import InvalidInput, InvalidType
from tokseam._ids import ID_BYTES, TokenIds
from tokseam._sessions import history
from tokseam._sessions.content import EditResult, Patch, SessionContent
from tokseam._sessions.history import SavedSession
from tokseam._sessions.records import to_snapshot
from tokseam._sessions.repository import SessionRepository


class Session:
    """A text and its ids, without BOS or EOS. `StatefulTokenizer.session` makes one.

    An edit or a save happens wholly or not at all, whatever interrupts it. Nothing is stored
    until `save`.
    """

    def __init__(
        self,
        repository: SessionRepository,
        name: str | None,
        saved: SavedSession,
        content: SessionContent,
        ttl: float | None,
    ) -> None:
        check_name(name)
        self._repository = repository
        self._handle = repository.handle
        self._name = name
        self._ttl = ttl
        self._saved = saved  # What this handle last read or wrote.
        self._content = content
        self._nonces: set[bytes] = set()  # See `SessionRepository.save`.
        self._lock = ProcessLock()

    @property
    def name(self) -> str | None:
        """The name that `save` stores the session under, or None if it is anonymous."""
        return self._name

    @property
    def ttl(self) -> float | None:
        """The seconds from each save until the session expires, or None if it never does."""
        return self._ttl

    @property
    def version(self) -> str | None:
        """A string that identifies the save that this handle last read or wrote, or None.

        It covers the tokenizer too, since another one has other ids for the same save.
        """
        version = self._saved.version
        if version is None:
            return None
        return (version.nonce + self._handle.engine.fingerprint[:4]).hex()

    @property
    def text(self) -> str:
        """The whole text, joined anew on each access."""
        return self._content.text()

    @property
    def ids(self) -> TokenIds:
        """The ids of the whole text. Later edits do not change the object that is returned."""
        return self._content.ids()

    def __len__(self) -> int:
        return self._content.size // ID_BYTES

    def __bool__(self) -> bool:
        return True  # Otherwise `__len__` would make an empty session false.

    def append(self, text: str) -> Patch:
        """Adds `text` at the end, and returns how the ids changed."""
        text = check_text(text, self._handle.max_chars)
        return self._edit(lambda old: self._replaced(old, old.chars, old.chars, text))

    def replace(self, start: int, end: int, text: str) -> Patch:
        """Replaces the characters from `start` up to `end`, and returns how the ids changed."""
        text = check_text(text, self._handle.max_chars)
        try:
            start, end = index(start), index(end)
        except TypeError as error:
            raise InvalidType(f"start and end must be integers: {error}.") from None
        return self._edit(lambda old: self._replaced(old, start, end, text))

    def update(self, whole_text: str) -> Patch:
        """Makes this the session's whole text, and encodes only what differs."""
        text = check_text(whole_text, self._handle.max_chars)
        return self._edit(lambda old: self._repository.updated(old, text, self._saved.split))

    def update_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Patch:
        """Renders the messages and passes the text to `update`. Takes `encode_chat`'s options."""
        text = _chat.nearest_text(self._handle, messages, **options)
        with _chat.surrogates_explained(text):
            return self.update(text)

    def fork(self, name: str | None = None) -> "Session":
        """Returns an independent copy, which is not saved yet."""
        blank = self._repository.blank(self._saved.split)
        return Session(self._repository, name, blank, self._content, self._ttl)

    def snapshot(self) -> bytes:
        """Returns the session as portable bytes, for `StatefulTokenizer.restore`."""
        split = self._saved.split
        record = history.record(self._repository.blank(split), self._content.flat(), split)
        return to_snapshot(record.pack())

    def save(self) -> None:
        """Stores what has changed. It is durable when this returns.

        Raises `SessionConflict` if the name was saved or deleted since this handle read it.
        """
        with self._lock():
            content = None
            while content is not self._content:  # A signal handler may edit in mid-save.
                content = self._content
                self._saved = self._repository.save(
                    self._name, self._saved, content.flat(), self._ttl, self._nonces
                )

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.save()

    def __repr__(self) -> str:
        return f"<Session {self._name!r:.80}, {len(self):,} tokens>"

    def _edit(self, edit: Callable[[SessionContent], EditResult]) -> Patch:
        """Works out the edited content aside, and then makes it the session's by one assignment."""
        started = perf_counter()
        with self._lock():
            is_done = False
            while not is_done:  # Again, if a signal handler has made an edit meanwhile.
                old = self._content
                new, patch, encoded = self._repository.verified(edit(old), self._saved.split)
                # The test and the assignment are one statement with no call in it, so that no
                # signal handler can run between them. Do not split it.
                self._content = new if (is_done := self._content is old) else self._content
        self._handle.counters.count(new.chars, encoded, started)
        return patch

    def _replaced(self, old: SessionContent, start: int, end: int, text: str) -> EditResult:
        """Returns `old` with a range replaced. If reuse is off, the whole text is encoded."""
        if not 0 <= start <= end <= old.chars:
            raise InvalidInput(
                f"The range from {start} to {end} does not lie in the session's {old.chars:,} "
                "characters. It needs 0 <= start <= end <= len(text)."
            )
        check_size(old.chars - (end - start) + len(text), self._handle.max_chars)
        encoder = self._handle.encoder(split=self._saved.split)
        if encoder.reuses:
            return old.replace(encoder, start, end, text)
        whole = old.text()
        return self._repository.updated(old, whole[:start] + text + whole[end:], self._saved.split)
