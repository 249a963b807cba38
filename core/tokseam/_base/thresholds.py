"""The sizes at which tokseam switches from one way of doing its work to another.

They decide how much work is done, and never which ids come out, so any of them can be tuned with
the benchmarks. All are in characters unless their name says otherwise. Limits on input, and the
limits within which the fast engine is known to be right, are not tuning: they stay with their code.
"""

from dataclasses import dataclass

# How the engine divides a text


@dataclass(frozen=True)
class PieceSizes:
    """The lengths that the engine aims for. Tests shrink them, so that short texts have cuts."""

    # Each piece costs a few objects and a lookup, which a shorter one would not repay.
    min_chars: int = 256
    # Past `min_chars`, a segment runs about this far to a boundary hint. That makes it about 1,000
    # characters long: small enough to lose little to an edit, large enough to be worth a digest.
    hint_gap: int = 768
    # A piece ends at the first cut after this, which bounds what one edit has to encode again.
    max_chars: int = 4096
    # A text up to this long is remembered whole, as cutting it up would cost more than it saves.
    short_chars: int = 512
    # So many characters identify a position in a text in the indexes. It must be a power of two.
    key_chars: int = 64


PIECE_SIZES = PieceSizes()
# tiktoken encodes `short_chars` in about the time that it takes to index a text for later
# searches. So over tiktoken, texts are remembered whole up to this many times that length.
TIKTOKEN_SHORT_FACTOR = 3
# `aencode` encodes this much in about the time that a hop to another thread takes.
MAX_CHARS_ON_EVENT_LOOP = 1024

# How a library is called

# Waking the tokenizers library's threads takes as long as encoding a few hundred characters.
MIN_CHARS_FOR_THREAD_POOL = 1500
# With less to do than this, starting a thread of our own costs more than it saves.
TOKENIZERS_CHARS_PER_THREAD = 4000
TIKTOKEN_CHARS_PER_THREAD = 50_000
# Below this, tiktoken returns a list of ids sooner than it returns a buffer.
MIN_CHARS_FOR_TIKTOKEN_BUFFER = 200

# When a drop-in turns to the engine. Text that is seen only once must not get slower.

# Apps count a message again and again as it is, so a text up to this long is remembered whole.
MAX_MESSAGE_CHARS = 4096
# Below this, transformers' own Python is most of a call's cost, so a cache would gain nothing.
MIN_CHARS_FOR_TRANSFORMERS = 64
# From here on the engine beats transformers even on new text, as it works out no offsets.
MIN_CHARS_TO_BEAT_TRANSFORMERS = 1500
# This much repeated text repays importing NumPy, or fingerprinting a tokenizer again.
REPEATED_CHARS_TO_REPAY_SETUP = 100_000
# A text counts as seen before if this much of its start or end does. Documents of one kind often
# share a shorter beginning or end.
SEEN_END_CHARS = 2048
# Or if it holds an excerpt of this length from one of the last few long texts.
SEEN_EXCERPT_CHARS = 1024
SEEN_EXCERPT_COUNT = 4
# A result whose offsets or words are read gets encoded twice. Each such result adds the penalty,
# each call takes one off, and past the maximum calls go to the library. So in an app that always
# reads them, one call in twenty pays twice.
OFFSETS_PENALTY = 20
MAX_OFFSETS_PENALTY = 40
# Searching a text for more special tokens than this would cost more than encoding it.
MAX_SPECIAL_TOKENS_TO_SEARCH = 16

# When a chat template is resumed

# Fewer messages than this would not repay compiling the template a second time.
MIN_MESSAGES_TO_RESUME = 12
# Reporting its reads makes an iteration two or three times as slow. So a resumed render pays only
# if it skips at least one read for every so many that it runs.
MAX_READS_RUN_PER_READ_SKIPPED = 2
# A render that runs fewer reads than this is quick either way, and is never held against resuming.
MIN_READS_TO_JUDGE = 256
# After so many renders in a row that did not pay, the renderer steps aside. One of them records the
# loops for the first time, and another may follow an edit.
UNPAID_RENDERS_TO_STEP_ASIDE = 3
# It then tries again in two renders of this many: one to record the loops, and one to resume them.
RENDERS_PER_RETRY = 16
