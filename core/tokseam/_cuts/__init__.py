"""Works out where a tokenizer's texts can be cut without changing their ids.

A *cut* is a position at which the ids of the two sides join to the ids of the whole. Throughout
this package, `a` is the character before a position and `b` is the one after it. A position is
judged by that pair alone, so a cut stays safe in every text that has the pair.

The pair is taken through the tokenizer's pipeline, in the order in which a text goes through it:

1. No added token may match across the pair.
2. Each normalizer must treat the two sides independently. It may change the pair.
3. A pre-tokenizer, or else the model, must always part the pair. No later step can join it again.

Any step may veto the pair, and a step that we do not know vetoes them all. A missed cut only costs
time, whereas a wrong one gives wrong ids, so every doubt ends in a veto.

Start with `rule`, and follow it into the others. docs/exactness.md gives the argument in prose.

| Module | Job |
|---|---|
| `rule` | Takes a pair through the steps above, and searches a text for cuts. |
| `characters` | Says which characters may stand beside a cut at all. |
| `added`, `normalizers`, `splitters` | Each holds the rules for one of the three steps. |
| `patterns` | Analyses a split pattern. It begins with one that is worked by hand. |
| `classes` | Parses the parts of a pattern that match one character. |
| `hints` | Suggests where to look for a cut. It cannot make an id wrong. |
"""

from itertools import pairwise

from tokseam._cuts.rule import Cuts, NoSafeCuts
from tokseam._references.base import Pipeline, Reference
from tokseam._references.panics import panics_as_errors

# Part of the key of every stored id and count. Raise it with any fix for a wrong id, however rare:
# what earlier releases stored is then encoded again from its text. See docs/contributing.md.
RULES = 2

# A text with a little of all that tokenizers treat specially: contractions, numbers, runs of
# whitespace, code, marks that compose, letters with odd cases, several scripts, emoji and controls.
PROBE = (
    "It's 12345 o'clock, isn't it?  We'LL see...\n\n\tdef f(x1, y_2):\r\n    return {\"a\":[1.5e3,"
    "null]}/2\n/usr/bin x=y<z> $9; caf\u00e9 cafe\u0301 \u0301 =\u0338 Stra\u00dfe \u0130s "
    "ΟΔΟΣ. Привет, мир! 你好，世界。第3章、完？ テスト です 한국어 가\u11a8 مرحبا नमस्ते "
    "ที่นี่ มัน \u2764\ufe0f \U0001f600 \ufb01n ▁ ▁a a\u00a0b a\x00 b\x85 c QmFzZTY0+/9= end \n"
)
# So many of the first and of the last added tokens join the probe. A tokenizer may have thousands.
_PROBED_TOKENS = 4


def find_cuts(reference: Reference, pipeline: Pipeline) -> Cuts:
    """Derives the reference's cut rule from its pipeline, and confirms it on a probe text.

    The probe proves nothing, but it can catch a library that has changed what a step does.

    Raises:
        NoSafeCuts: If no rule can be derived, or the rule fails on the probe.
    """
    try:
        with panics_as_errors():
            cuts = Cuts(pipeline)
            is_confirmed = _holds_on_probe(cuts, reference, pipeline)
    except NoSafeCuts:
        raise
    except Exception as error:  # Such as a vocabulary with no token for unknown characters.
        raise NoSafeCuts(f"it cannot encode the probe text ({error})") from error
    if not is_confirmed:
        raise NoSafeCuts("the cuts that its pipeline suggests gave other ids on the probe text")
    return cuts


def _holds_on_probe(cuts: Cuts, reference: Reference, pipeline: Pipeline) -> bool:
    """Tells whether the probe text, divided at every cut, gets the ids that it gets whole."""
    probe = _probe_for(pipeline)
    edges = [0, *cuts.between(probe, 1, len(probe)), len(probe)]
    first, *rest = (probe[start:end] for start, end in pairwise(edges))

    texts = [probe, cuts.anchor, first, *(cuts.anchor + piece for piece in rest)]
    whole_ids, anchor_ids, first_ids, *anchored_ids = reference.encode(
        texts, split=reference.default_split
    )
    rest_ids = b"".join(ids[len(anchor_ids) :] for ids in anchored_ids)
    return whole_ids == first_ids + rest_ids


def _probe_for(pipeline: Pipeline) -> str:
    """Returns `PROBE`, followed by some of the added tokens among several kinds of neighbour."""
    tokens = [token["content"] for token in pipeline.added_tokens]
    first, others = tokens[:_PROBED_TOKENS], tokens[_PROBED_TOKENS:]
    sample = first + others[-_PROBED_TOKENS:]
    return PROBE + "".join(f"a{token} b {token}c.{token}\n{token}{token}1 " for token in sample)
