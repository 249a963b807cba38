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
from tokseam._segments.lane import Lane
from tokseam._sessions import history, snapshots
from tokseam._sessions.content import Content, Patch
from tokseam._sessions.history import Saved
from tokseam._sessions.home import Home, check_name


class Session:
    """A text and its ids, without BOS or EOS. `StatefulTokenizer.session` makes one.

    An edit that raises leaves the session as it was. Nothing is stored until `save`.
    """

    def __init__(
        self, home: Home, name: str | None, saved: Saved, content: Content, ttl: float | None
    ) -> None:
        check_name(name)
        self._home, self._name, self._saved, self._ttl = home, name, saved, ttl
        self._content = content.copy()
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
        with self._lock:
            return "".join(self._content.texts)

    @property
    def ids(self) -> TokenIds:
        with self._lock:
            return self._content.ids()

    def __len__(self) -> int:
        with self._lock:
            return self._content.size // WIDTH

    def __bool__(self) -> bool:
        return True

    def append(self, text: str) -> Patch:
        with self._lock:
            return self.replace(self._content.chars, self._content.chars, text)

    def replace(self, start: int, end: int, text: str) -> Patch:
        """Put `text` in the place of the characters from `start` up to `end`."""
        text = check_text(text, self._home.max_chars)
        try:
            start, end = index(start), index(end)
        except TypeError as error:
            raise InvalidType(f"start and end must be integers: {error}.") from None
        with self._lock:
            chars = self._content.chars
            if not 0 <= start <= end <= chars:
                raise InvalidInput(
                    f"The range from {start} to {end} does not lie in the session's {chars:,} "
                    "characters. It needs 0 <= start <= end <= len(text)."
                )
            check_size(chars - (end - start) + len(text), self._home.max_chars)
            return self._edit(
                lambda lane: self._content.replace(lane, start, end, text),
                lambda old: old[:start] + text + old[end:],
            )

    def update(self, whole_text: str) -> Patch:
        """Make this the session's text. Only what differs is encoded."""
        text = check_text(whole_text, self._home.max_chars)
        with self._lock:
            return self._edit(lambda lane: self._content.update(lane, text), lambda old: text)

    def update_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Patch:
        """`update` with the rendered messages. Takes `encode_chat`'s options."""
        return self.update(_chat.render(self._home.engine.reference.source, messages, **options))

    def fork(self, name: str | None = None) -> "Session":
        """An independent, unsaved copy."""
        with self._lock:
            blank = self._home.blank(self._saved.split)
            return Session(self._home, name, blank, self._content, self._ttl)

    def snapshot(self) -> bytes:
        """The session as portable bytes, for `StatefulTokenizer.restore`."""
        with self._lock:
            split = self._saved.split
            return snapshots.wrap(
                history.record(self._home.blank(split), self._content, split).pack()
            )

    def save(self) -> None:
        """Store what has changed. It is durable when this returns.

        Raises `SessionConflict` if the name was saved or deleted since this handle read it.
        """
        with self._lock:
            self._saved = self._home.save(self._name, self._saved, self._content, self._ttl)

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

    def _edit(self, edit: Callable[[Lane], Patch], edited: Callable[[str], str]) -> Patch:
        """`edit` makes the change piece by piece. `edited` gives the whole text after it."""
        engine, started = self._home.engine, time.perf_counter()
        content, split = self._content, self._saved.split
        mode = self._home.mode(split)
        if not engine.reuses:
            whole = self._home.whole(edited(self.text), split)
            patch = content.splice(0, len(content.texts), whole.texts, whole.chunks, 0)
        else:
            patch = edit(engine.lane(mode))
            if engine.is_due():
                right = engine.checked(self.text, self.ids, mode, False)
                if not engine.reuses:
                    content.splice(0, len(content.texts), [self.text], [to_bytes(right)], 0)
                    patch = Patch(0, right)
        engine.tally.calls += 1
        engine.tally.chars += content.chars
        engine.tally.seconds += time.perf_counter() - started
        return patch
