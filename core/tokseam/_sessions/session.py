"""`Session`: a handle on one text that is edited in place."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from operator import index
from types import TracebackType
from typing import Any

from tokseam import _chat
from tokseam._errors import InvalidInput, InvalidType, check_size, check_text
from tokseam._ids import WIDTH, TokenIds, to_bytes
from tokseam._sessions import history, snapshots
from tokseam._sessions.content import Content, Edited, Patch
from tokseam._sessions.history import Saved
from tokseam._sessions.home import Home, check_name


class Session:
    """A text and its ids, without BOS or EOS. `StatefulTokenizer.session` makes one.

    An edit or a save happens wholly or not at all, whatever interrupts it. Nothing is stored
    until `save`.
    """

    def __init__(
        self, home: Home, name: str | None, saved: Saved, content: Content, ttl: float | None
    ) -> None:
        check_name(name)
        self._home, self._name, self._saved, self._ttl = home, name, saved, ttl
        self._content = content
        self._marks: set[bytes] = set()
        self._lock = threading.RLock()

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def ttl(self) -> float | None:
        """Seconds from each save until the session expires."""
        return self._ttl

    @property
    def text(self) -> str:
        """The whole text, joined anew on each access."""
        return self._content.text()

    @property
    def ids(self) -> TokenIds:
        return self._content.ids()

    def __len__(self) -> int:
        return self._content.size // WIDTH

    def __bool__(self) -> bool:
        return True

    def append(self, text: str) -> Patch:
        """Add `text` at the end."""
        text = check_text(text, self._home.max_chars)
        return self._edit(lambda old: self._replaced(old, old.chars, old.chars, text))

    def replace(self, start: int, end: int, text: str) -> Patch:
        """Put `text` in the place of the characters from `start` up to `end`."""
        text = check_text(text, self._home.max_chars)
        try:
            start, end = index(start), index(end)
        except TypeError as error:
            raise InvalidType(f"start and end must be integers: {error}.") from None
        return self._edit(lambda old: self._replaced(old, start, end, text))

    def update(self, whole_text: str) -> Patch:
        """Make this the session's text. Only what differs is encoded."""
        text = check_text(whole_text, self._home.max_chars)
        return self._edit(lambda old: self._updated(old, text))

    def update_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Patch:
        """`update` with the rendered messages. Takes `encode_chat`'s options."""
        return self.update(_chat.render(self._home.engine.reference.source, messages, **options))

    def fork(self, name: str | None = None) -> "Session":
        """An independent, unsaved copy."""
        blank = self._home.blank(self._saved.split)
        return Session(self._home, name, blank, self._content, self._ttl)

    def snapshot(self) -> bytes:
        """The session as portable bytes, for `StatefulTokenizer.restore`."""
        split = self._saved.split
        record = history.record(self._home.blank(split), self._content.flat(), split)
        return snapshots.wrap(record.pack())

    def save(self) -> None:
        """Store what has changed. It is durable when this returns.

        Raises `SessionConflict` if the name was saved or deleted since this handle read it.
        """
        with self._lock:
            content = None
            while content is not self._content:  # A signal handler may edit in mid-save.
                content = self._content
                self._saved = self._home.save(
                    self._name, self._saved, content.flat(), self._ttl, self._marks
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

    def _edit(self, edit: Callable[[Content], Edited]) -> Patch:
        """Work out the edited content aside, and then put it in place by one assignment."""
        engine, started = self._home.engine, time.perf_counter()
        with self._lock:
            is_done = False
            while not is_done:  # Again, if a signal handler has made an edit meanwhile.
                old = self._content
                new, patch = self._verified(*edit(old))
                self._content = new if (is_done := self._content is old) else self._content
        engine.tally.calls += 1
        engine.tally.chars += new.chars
        engine.tally.seconds += time.perf_counter() - started
        return patch

    def _replaced(self, old: Content, start: int, end: int, text: str) -> Edited:
        if not 0 <= start <= end <= old.chars:
            raise InvalidInput(
                f"The range from {start} to {end} does not lie in the session's {old.chars:,} "
                "characters. It needs 0 <= start <= end <= len(text)."
            )
        check_size(old.chars - (end - start) + len(text), self._home.max_chars)
        engine = self._home.engine
        if engine.reuses:
            return old.replace(engine.lane(self._home.mode(self._saved.split)), start, end, text)
        whole = old.text()
        return self._updated(old, whole[:start] + text + whole[end:])

    def _updated(self, old: Content, text: str) -> Edited:
        engine, split = self._home.engine, self._saved.split
        if engine.reuses:
            return old.update(engine.lane(self._home.mode(split)), text)
        old, new = old.flat(), self._home.whole(text, split)
        return old.splice(0, len(old.texts), new.texts, new.chunks, 0)

    def _verified(self, content: Content, patch: Patch) -> Edited:
        engine = self._home.engine
        if engine.reuses and engine.is_due():
            text = content.text()
            right = engine.checked(text, content.ids(), self._home.mode(self._saved.split), False)
            if not engine.reuses:
                return Content.of([text], [to_bytes(right)], 0), Patch(0, right)
        return content, patch
