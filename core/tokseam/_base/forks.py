"""Makes a fork wait for a moment at which no other thread holds a lock for tokseam.

A child gets a copy of every lock, but only the thread that forked. It would wait for good on a
lock that another thread held. tokseam deals with a lock in one of three ways:

- If what it guards is whole at every moment, each process has its own: see `ProcessLock`.
- If what it guards may be half changed, the fork takes it first: see `hold_during_forks`.
- If it is Python's or a library's, such as the lock of a module that tokseam imports on first use,
  the fork waits until no other thread is inside the function that holds it.
"""

import logging  # noqa: F401  (Imported while a fork waits, its own fork hooks would be half run.)
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from sys import _current_frames
from types import FrameType

Guard = Callable[[], AbstractContextManager[object]]

# The beginnings of the names of others' functions that hold a lock while they run.
_LOCKING = (
    "importlib._bootstrap._find_and_load",
    "functools.cached_property.",
    "jinja2.utils.LRUCache.",
    "tempfile._get_candidate_names",
    "tiktoken.registry.",
)
_IMPORT_HOOK = "tokseam._install.import_hook"  # The imports that pass through it are the app's own.
# The other thread may itself be waiting for the one that forks, so the wait must have an end.
_MOST_SECONDS = 30.0
_POLL_SECONDS = 0.002  # Nothing tells us when such a function returns, so we look this often.

_guards: list[Guard] = []  # In the order in which a fork enters them.
_forking = threading.local()  # Its `held` has the guards that this thread's fork has entered.


def hold_during_forks(guard: Guard, *, innermost: bool = False) -> None:
    """Has every fork enter `guard()` before it, and leave it in both processes afterwards.

    Pass `innermost` for a lock that a thread may ask for while it holds one of the others.
    """
    if innermost:
        _guards.append(guard)
    else:
        _guards.insert(0, guard)


def _before_fork() -> None:
    """Enters every guard, at a moment at which no other thread is in a `_LOCKING` function."""
    deadline = time.monotonic() + _MOST_SECONDS
    held = _forking.held = ExitStack()
    while True:
        for guard in list(_guards):
            held.enter_context(guard())
        if not _others_hold_locks() or time.monotonic() > deadline:
            return
        held.close()  # The other thread may need these to finish.
        while _others_hold_locks() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    # There is nothing to leave if this module was imported while the fork was under way.
    if hasattr(_forking, "held"):
        _forking.held.close()


def _others_hold_locks() -> bool:
    """Tells whether any other thread holds a lock of Python's or a library's on our behalf."""
    frames = _current_frames()
    frames.pop(threading.get_ident(), None)
    return any(map(_holds_lock_for_us, frames.values()))


def _holds_lock_for_us(frame: FrameType | None) -> bool:
    """Tells whether a thread's stack shows a function that holds a lock, called from our code."""
    is_locked = False
    while frame is not None:  # This goes from the innermost call outwards.
        module = str(frame.f_globals.get("__name__"))
        if is_locked:
            if module.startswith("tokseam") and module != _IMPORT_HOOK:
                return True
        else:
            is_locked = f"{module}.{frame.f_code.co_qualname}".startswith(_LOCKING)
        frame = frame.f_back
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
