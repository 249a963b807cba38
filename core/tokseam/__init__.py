"""Exact, stateful tokenization: the ids of the whole text, at the cost of what is new."""

from typing import TYPE_CHECKING

from tokseam import _released
from tokseam._base import forks as _forks  # noqa: F401  (It must precede every lazy import.)
from tokseam._base.lazy import lazy_exports
from tokseam._errors import (
    InputTooLarge,
    InvalidInput,
    MissingExtra,
    ModelError,
    SessionConflict,
    SessionNotFound,
    StoreError,
    TokseamError,
)

if TYPE_CHECKING:
    from tokseam import placeholders
    from tokseam._chat.chat_map import ChatMap
    from tokseam._counters import Stats
    from tokseam._dropins import accelerate
    from tokseam._ids import TokenIds
    from tokseam._install import install, stats, uninstall
    from tokseam._prompts.report import PromptBreak, PromptReport
    from tokseam._prompts.watch import watch_prompts
    from tokseam._sessions.content import Patch
    from tokseam._sessions.session import Session
    from tokseam._tokenizer import StatefulTokenizer
else:
    __getattr__, __dir__ = lazy_exports()

__version__ = "0.2.0"  # The build reads the distribution's version from this line.

__all__ = [
    "ChatMap",
    "InputTooLarge",
    "InvalidInput",
    "MissingExtra",
    "ModelError",
    "Patch",
    "PromptBreak",
    "PromptReport",
    "Session",
    "SessionConflict",
    "SessionNotFound",
    "StatefulTokenizer",
    "Stats",
    "StoreError",
    "TokenIds",
    "TokseamError",
    "accelerate",
    "install",
    "placeholders",
    "stats",
    "uninstall",
    "watch_prompts",
]

_released.add_aliases()
