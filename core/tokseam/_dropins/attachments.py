"""Holds the one table of what tokseam keeps for each tokenizer object that it serves.

An object gets into the table in one of two ways. `accelerate` attaches its drop-in at once, with a
lease of that drop-in's own. Under `install`, any other object is attached on its first call, with
the installation's lease. A replacement finds either kind with `Attachment.of`, and so need not know
which of the two put it in place. Nothing is kept on the objects themselves, whose attributes
transformers compares and saves.

The end of this module has what the three libraries' replacements have in common.
"""

import logging
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Self, TypeVar, cast

from tokseam._base.attached import Attached
from tokseam._counters import Counters
from tokseam._engine.registry import EngineLease
from tokseam._hooks.stock import Method

T = TypeVar("T")


class Attachment:
    """What is kept for one tokenizer object. Each library has a subclass.

    It must not refer to the object, which it would keep alive.
    """

    def __init__(self, owner: object, lease: EngineLease) -> None:
        self.lease = lease

    def is_current(self, owner: object) -> bool:
        """Tells whether this still describes the object, whose insides an app may have replaced."""
        return True

    @classmethod
    def of(cls, owner: object) -> Self | None:
        """Returns the object's attachment, made now if need be. None if no lease serves it."""
        # An app's `__del__` may encode at exit, when nothing can be imported any more.
        if sys.is_finalizing():
            return None
        attachment = table.get(owner)
        if attachment is not None and attachment.is_current(owner):
            return cast(Self, attachment)

        # An attachment that is out of date is made anew under the lease that it had.
        installed = _installed_lease
        lease = installed if attachment is None else attachment.lease
        if lease is None:
            return None
        new = attach(owner, cls(owner, lease))
        # Binding an engine is slow. An `uninstall` that ran meanwhile has missed this attachment.
        if lease is installed and lease is not _installed_lease:
            table.entries.pop(id(owner), None)
        return new


AnyAttachment = TypeVar("AnyAttachment", bound=Attachment)

table: Attached[Attachment] = Attached()
_installed_lease: EngineLease | None = None


def attach(owner: object, attachment: AnyAttachment) -> AnyAttachment:
    table.set(owner, attachment)
    return attachment


def serve_all(lease: EngineLease | None) -> None:
    """Serves every object that has no lease of its own under this one. None ends that.

    What was attached under the previous lease is dropped. The drop-ins' attachments stay.
    """
    global _installed_lease
    previous, _installed_lease = _installed_lease, lease
    for key, (_, attachment) in list(table.entries.items()):
        if attachment.lease is previous:
            table.entries.pop(key, None)


class MethodReplacement(NamedTuple):
    """How to replace one of a library's methods."""

    wrap: Callable[[Method], Method]  # Takes the stock method, and returns ours.
    # The names of the stock method's parameters after `self`. With any others, the method is from
    # a version that we do not know, and is left alone.
    parameters: str


def built_or_none(build: Callable[[], T]) -> T | None:
    """Calls `build`, and logs its error in place of raising it.

    The app would have run without an engine, so it must also run if none can be built.
    """
    try:
        return build()
    except Exception as error:
        logging.getLogger("tokseam").warning("A tokenizer stays as it was: %s", error)
        return None


def counted(
    counters: Counters, text: object, call: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T:
    """Makes a call that is left to the library, and counts its text as encoded."""
    started = perf_counter()
    result = call(*args, **kwargs)
    chars = chars_in(text)
    counters.count(chars, chars, started)
    return result


def chars_in(text: object) -> int:
    """Returns the characters in a text, or in a batch of texts or of pairs."""
    if isinstance(text, list | tuple):
        return sum(map(chars_in, text))
    return len(text) if isinstance(text, str) else 0
