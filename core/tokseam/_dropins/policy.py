"""When a drop-in turns to an engine. Text that is seen only once must not get slower.

These rules decide how much work is done, and never which ids come out.
"""

import sys
from collections import deque
from typing import TYPE_CHECKING

from tokseam._base import thresholds
from tokseam._cache.memo import Memo
from tokseam._engine.registry import is_in_use, shared_memo

if TYPE_CHECKING:
    from tokseam._engine.encoder import Encoder
    from tokseam._ids import Ids

_HASH_BYTES = 36

_seen: Memo[int, bool] = shared_memo("ends of texts", lambda *_: _HASH_BYTES)
_excerpts: deque[str] = deque(maxlen=thresholds.SEEN_EXCERPT_COUNT)
_repeated_chars = 0


def resembles_earlier_text(text: str) -> bool:
    """Guess whether the text grew from an earlier one, or lost its front. It counts as seen now."""
    is_repeat = False
    for end in (
        (hash(text),)
        if len(text) <= thresholds.SEEN_END_CHARS
        else {hash(text[: thresholds.SEEN_END_CHARS]), hash(text[-thresholds.SEEN_END_CHARS :])}
    ):
        if _seen.get(end):
            is_repeat = True
        else:
            _seen.put(end, True, _HASH_BYTES)
    if len(text) > thresholds.MAX_MESSAGE_CHARS:
        is_repeat = is_repeat or any(excerpt in text for excerpt in tuple(_excerpts))
        at = len(text) * 3 // 4
        _excerpts.append(text[at : at + thresholds.SEEN_EXCERPT_CHARS])
    return is_repeat


def forget_texts() -> None:
    """Forget which texts were seen, unless a drop-in needs that to recognise its own."""
    if not is_in_use():
        _seen.clear()
        _excerpts.clear()


def ids_over_tiktoken(encoder: "Encoder", text: str) -> "Ids":
    """The text's ids. tiktoken is so quick that a long text is cut up only once it recurs."""
    if len(text) <= thresholds.MAX_MESSAGE_CHARS:
        return encoder.encode_memoized(text)
    cached = encoder.cached
    helps_at_first_sight = cached.uses_fastokens or len(text) > cached.strategy.max_direct_chars
    if helps_at_first_sight or (resembles_earlier_text(text) and _repays_numpy(len(text))):
        return encoder.encode(text)
    return encoder.encode_whole([text], is_fallback=False)[0]


def chars_before_fingerprint(vocabulary_size: int) -> int:
    """Repeated characters for which fingerprinting adds little to what loading has cost."""
    return vocabulary_size // 2


def min_chars_for_signature_check(added_tokens: int, stage_bytes: int) -> int:
    """Each call checks that its tokenizer is unchanged, which must cost far less than encoding."""
    return thresholds.MIN_CHARS_FOR_TRANSFORMERS + 6 * added_tokens + stage_bytes // 32


def _repays_numpy(chars: int) -> bool:
    global _repeated_chars
    _repeated_chars += chars
    return _repeated_chars >= thresholds.REPEATED_CHARS_TO_REPAY_SETUP or "numpy" in sys.modules
