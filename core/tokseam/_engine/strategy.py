"""Decides once, for each tokenizer, which work is worth doing to avoid encoding text again."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from tokseam._base.thresholds import TIKTOKEN_SHORT_FACTOR
from tokseam._engine.layout import Layout


class Speed(Enum):
    """How quickly new text is encoded, compared with cutting it by content and hashing it."""

    SLOW = auto()  # tokenizers, where hashing is a small part of the cost.
    QUICK = auto()  # tiktoken, where hashing costs about as much as encoding.
    FASTEST = auto()  # fastokens, where hashing costs more than encoding.


@dataclass(frozen=True, slots=True)
class Strategy:
    """How the pipeline treats texts. Only the fast appends have a condition for exactness."""

    # Where the new parts of a long text are cut.
    layout: Layout
    # `encode` remembers a text up to this long whole, and does not splice it.
    max_short_chars: int
    # A text that is remembered whole, and is not in memory yet, goes straight to the tokenizer
    # if it is no longer than this. A longer one may be in the store or hold a preloaded text.
    max_direct_chars: float
    # Where such a longer one is cut.
    whole_text_layout: Layout
    # Whether a text, or a session, that has only grown takes the fast path in `append`.
    fast_text_appends: bool
    fast_session_appends: bool
    # Whether the search for moved text looks everywhere, or only at samples.
    searches_everywhere: bool


def choose_strategy(
    speed: Speed,
    *,
    short_chars: int,
    store_lookup_chars: float | None,
    needs_anchor: bool,
    has_preloads: bool,
) -> Strategy:
    """Returns the strategy for one tokenizer.

    | Speed   | Store | Layout  | Short | Direct | Message   | Fast appends    | Search     |
    |---------|-------|---------|-------|--------|-----------|-----------------|------------|
    | SLOW    | no    | content | 512   | all    |           |                 | samples    |
    | SLOW    | yes   | content | 512   | lookup | content   |                 | samples    |
    | QUICK   | no    | stride  | 1,536 | all    |           | texts           | everywhere |
    | QUICK   | yes   | content | 512   | lookup | one piece |                 | samples    |
    | FASTEST | no    | stride  | 512   | all    |           | texts, sessions | samples    |
    | FASTEST | yes   | content | 512   | 512    | content   |                 | samples    |

    A tokenizer that needs an anchor is never cut by stride, and has no fast appends. With
    preloads, which are found by their segments, both layouts are by content and both lengths 512.

    Args:
        short_chars: The 512 above.
        store_lookup_chars: How much text the reference encodes in the time of one lookup in the
            store, which is "lookup" above. None if there is no store.
        needs_anchor: Whether the tokenizer treats the start of a text specially. See `pieces`.
    """
    has_store = store_lookup_chars is not None
    # A store can find a piece only by its digest, so with a store every piece is hashed.
    skips_hashing = speed is not Speed.SLOW and not has_store
    if needs_anchor:  # This is for exactness: the fast path in `append` adds no anchor.
        skips_hashing = False
    # A piece that was never hashed is encoded again if the search misses it. That is a real loss
    # under tiktoken, but under fastokens it costs less than a longer search.
    misses_are_costly = skips_hashing and speed is Speed.QUICK

    layout = whole_text_layout = Layout.BY_CONTENT
    max_short_chars = short_chars
    max_direct_chars: float = short_chars
    if not has_preloads:
        if skips_hashing:
            layout = Layout.BY_STRIDE
        if misses_are_costly:
            max_short_chars *= TIKTOKEN_SHORT_FACTOR
        if store_lookup_chars is None:
            max_direct_chars = math.inf
        elif speed is not Speed.FASTEST:
            max_direct_chars = max(short_chars, store_lookup_chars)
        if speed is Speed.QUICK:
            whole_text_layout = Layout.ONE_PIECE

    return Strategy(
        layout=layout,
        max_short_chars=max_short_chars,
        max_direct_chars=max_direct_chars,
        whole_text_layout=whole_text_layout,
        fast_text_appends=skips_hashing,
        # A session has no search at all: it finds moved text only in the segment cache.
        fast_session_appends=skips_hashing and not misses_are_costly,
        searches_everywhere=misses_are_costly,
    )
