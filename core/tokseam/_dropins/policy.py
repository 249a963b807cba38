"""Decides when a drop-in turns to an engine. Text that is seen only once must not get slower.

These rules decide how much work is done, and never which ids come out. So they may guess, and need
no lock. Their sizes are in `tokseam._base.thresholds`.
"""

import sys
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tokseam._base import thresholds
from tokseam._cache.memo import Memo
from tokseam._engine.registry import is_in_use, shared_memo

if TYPE_CHECKING:
    from tokseam._engine.encoder import Encoder
    from tokseam._ids import Ids

_HASH_BYTES = 36  # The size of a Python int that holds a hash.

# The hashes of earlier texts' starts and ends, and an excerpt from each of the last few long ones.
_seen: Memo[int, bool] = shared_memo("ends of texts", lambda *_: _HASH_BYTES)
_excerpts: deque[str] = deque(maxlen=thresholds.SEEN_EXCERPT_COUNT)
_repeated_chars = 0  # See `_repays_numpy`.


def resembles_earlier_text(text: str) -> bool:
    """Guesses whether the text shares much with an earlier one. It counts as seen from now on.

    A text that has grown keeps its start, and one that has lost its front keeps its end. A sliding
    window does both and keeps neither, but it still holds an excerpt from late in the text before.
    """
    end_chars = thresholds.SEEN_END_CHARS
    hashes: Iterable[int]
    if len(text) <= end_chars:
        hashes = (hash(text),)
    else:
        # This is a set, or a text that ends as it starts would seem to repeat itself.
        hashes = {hash(text[:end_chars]), hash(text[-end_chars:])}

    is_repeat = False
    for end_hash in hashes:
        if _seen.get(end_hash):
            is_repeat = True
        else:
            _seen.put(end_hash, True, _HASH_BYTES)

    if len(text) > thresholds.MAX_MESSAGE_CHARS:
        if not is_repeat:
            # The excerpts are copied, as another thread may add one meanwhile.
            is_repeat = any(excerpt in text for excerpt in tuple(_excerpts))
        start = len(text) * 3 // 4
        _excerpts.append(text[start : start + thresholds.SEEN_EXCERPT_CHARS])
    return is_repeat


def forget_texts() -> None:
    """Forgets which texts were seen, unless a drop-in still needs that to recognise its own."""
    if not is_in_use():
        _seen.clear()
        _excerpts.clear()


def ids_over_tiktoken(encoder: "Encoder", text: str) -> "Ids":
    """Returns the text's ids. tiktoken is so quick that a long text is cut only once it recurs."""
    if len(text) <= thresholds.MAX_MESSAGE_CHARS:
        return encoder.encode_memoized(text)
    cached = encoder.cached
    helps_at_first_sight = cached.uses_fastokens or len(text) > cached.strategy.max_direct_chars
    if helps_at_first_sight or (resembles_earlier_text(text) and _repays_numpy(len(text))):
        return encoder.encode(text)
    return encoder.encode_whole([text], is_fallback=False)[0]


def chars_before_fingerprint(vocabulary_size: int) -> int:
    """Returns how much text must repeat before a tokenizer is worth a fingerprint.

    A fingerprint writes the whole vocabulary out, so its cost grows with that. With 150,000 tokens,
    it waits for 75,000 repeated characters, and then adds little to what loading has cost.
    """
    return vocabulary_size // 2


def min_chars_for_signature_check(added_tokens: int, stage_bytes: int) -> int:
    """Returns the length from which a text is worth checking the tokenizer's signature for.

    Each call makes that check, which must cost far less than encoding. It reads every added token
    and serializes the stages around the model, so the length grows with both.

    >>> min_chars_for_signature_check(added_tokens=256, stage_bytes=640)
    1620
    """
    return thresholds.MIN_CHARS_FOR_TRANSFORMERS + 6 * added_tokens + stage_bytes // 32


def _repays_numpy(chars: int) -> bool:
    """Adds up repeated text, and tells whether it is worth the NumPy that cutting may import."""
    global _repeated_chars
    _repeated_chars += chars
    return _repeated_chars >= thresholds.REPEATED_CHARS_TO_REPAY_SETUP or "numpy" in sys.modules
