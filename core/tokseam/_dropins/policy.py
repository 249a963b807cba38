"""When a drop-in turns to an engine. Text that is seen only once must not get slower.

These thresholds decide how much work is done, and never which ids come out.
"""

import sys
from collections import deque
from typing import TYPE_CHECKING

from tokseam._cache.memo import Memo
from tokseam._engine.registry import is_in_use, shared_memo

if TYPE_CHECKING:
    from array import array

    from tokseam._engine.encoder import Encoder
    from tokseam._ids import TokenIds

# All are in characters.
MESSAGE = 4096  # A text up to this long is remembered whole.
SHORTEST = 64  # Below it, transformers' own Python is most of a call's cost.
QUICKER_FROM = 1500  # From here we beat transformers at first sight, by working out no offsets.
REPAYS_BUILDING = 100_000  # So much repeated text repays importing NumPy, or a new fingerprint.
_END = 2048  # Documents of one kind often share a shorter beginning or end.
_EXCERPT = 1024

# A result whose offsets or words are read gets encoded twice. Each such result adds `PENALTY`,
# each call takes one off, and past `MAX_PENALTY` calls go to the library. So in an app that always
# reads them, one call in twenty pays twice.
PENALTY, MAX_PENALTY = 20, 40
_HASH_BYTES = 36
_EXCERPTS = 4  # How many of the last long texts leave one.

_seen: Memo[int, bool] = shared_memo("ends of texts", lambda *_: _HASH_BYTES)
_excerpts: deque[str] = deque(maxlen=_EXCERPTS)
_repeated_chars = 0


def resembles_earlier_text(text: str) -> bool:
    """Guess whether the text grew from an earlier one, or lost its front. It counts as seen now."""
    is_repeat = False
    for end in (hash(text),) if len(text) <= _END else {hash(text[:_END]), hash(text[-_END:])}:
        if _seen.get(end):
            is_repeat = True
        else:
            _seen.put(end, True, _HASH_BYTES)
    if len(text) > MESSAGE:
        is_repeat = is_repeat or any(excerpt in text for excerpt in tuple(_excerpts))
        at = len(text) * 3 // 4
        _excerpts.append(text[at : at + _EXCERPT])
    return is_repeat


def forget_texts() -> None:
    """Forget which texts were seen, unless a drop-in needs that to recognise its own."""
    if not is_in_use():
        _seen.clear()
        _excerpts.clear()


def ids_over_tiktoken(encoder: "Encoder", text: str) -> "array[int] | TokenIds":
    """The text's ids. tiktoken is so quick that a long text is cut up only once it recurs."""
    if len(text) <= MESSAGE:
        return encoder.recall(text)
    helps_at_first_sight = len(text) > encoder.longest_direct
    if helps_at_first_sight or (resembles_earlier_text(text) and _repays_numpy(len(text))):
        return encoder.encode(text)
    return encoder.encode_whole([text], is_fallback=False)[0]


def chars_before_fingerprint(vocabulary_size: int) -> int:
    """Repeated characters for which fingerprinting adds little to what loading has cost."""
    return vocabulary_size // 2


def min_chars_for_signature_check(added_tokens: int, stage_bytes: int) -> int:
    """Each call checks that its tokenizer is unchanged, which must cost far less than encoding."""
    return SHORTEST + 6 * added_tokens + stage_bytes // 32


def _repays_numpy(chars: int) -> bool:
    global _repeated_chars
    _repeated_chars += chars
    return _repeated_chars >= REPAYS_BUILDING or "numpy" in sys.modules
