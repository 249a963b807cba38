"""`Session`: a handle on one text that is edited in place."""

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
        self._repository, self._name, self._saved, self._ttl = repository, name, saved, ttl
        self._handle, self._content = repository.handle, content
        self._nonces: set[bytes] = set()
        self._lock = ProcessLock()

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def ttl(self) -> float | None:
        """Seconds from each save until the session expires."""
        return self._ttl

    @property
    def version(self) -> str | None:
        """Names the save that this handle last read or wrote, under its tokenizer, or is None."""
        version = self._saved.version
        return (version.nonce + self._handle.engine.fingerprint[:4]).hex() if version else None

    @property
    def text(self) -> str:
        """The whole text, joined anew on each access."""
        return self._content.text()

    @property
    def ids(self) -> TokenIds:
        return self._content.ids()

    def __len__(self) -> int:
        return self._content.size // ID_BYTES

    def __bool__(self) -> bool:
        return True

    def append(self, text: str) -> Patch:
        """Add `text` at the end."""
        text = check_text(text, self._handle.max_chars)
        return self._edit(lambda old: self._replaced(old, old.chars, old.chars, text))

    def replace(self, start: int, end: int, text: str) -> Patch:
        """Put `text` in the place of the characters from `start` up to `end`."""
        text = check_text(text, self._handle.max_chars)
        try:
            start, end = index(start), index(end)
        except TypeError as error:
            raise InvalidType(f"start and end must be integers: {error}.") from None
        return self._edit(lambda old: self._replaced(old, start, end, text))

    def update(self, whole_text: str) -> Patch:
        """Make this the session's text. Only what differs is encoded."""
        text = check_text(whole_text, self._handle.max_chars)
        return self._edit(lambda old: self._repository.updated(old, text, self._saved.split))

    def update_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Patch:
        """`update` with the rendered messages. Takes `encode_chat`'s options."""
        text = _chat.nearest_text(self._handle, messages, **options)
        with _chat.surrogates_explained(text):
            return self.update(text)

    def fork(self, name: str | None = None) -> "Session":
        """An independent, unsaved copy."""
        blank = self._repository.blank(self._saved.split)
        return Session(self._repository, name, blank, self._content, self._ttl)

    def snapshot(self) -> bytes:
        """The session as portable bytes, for `StatefulTokenizer.restore`."""
        split = self._saved.split
        record = history.record(self._repository.blank(split), self._content.flat(), split)
        return to_snapshot(record.pack())

    def save(self) -> None:
        """Store what has changed. It is durable when this returns.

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
        """Work out the edited content aside, and then put it in place by one assignment."""
        started = perf_counter()
        with self._lock():
            is_done = False
            while not is_done:  # Again, if a signal handler has made an edit meanwhile.
                old = self._content
                new, patch, encoded = self._repository.verified(edit(old), self._saved.split)
                self._content = new if (is_done := self._content is old) else self._content
        self._handle.counters.count(new.chars, encoded, started)
        return patch

    def _replaced(self, old: SessionContent, start: int, end: int, text: str) -> EditResult:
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
