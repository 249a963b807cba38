"""Safe cuts: derived from the reference's pipeline, then confirmed on a probe text."""

from itertools import pairwise

from tokseam._cuts.rule import Cuts, NoSafeCuts
from tokseam._references.base import Pipeline, Reference
from tokseam._references.panics import panics_as_errors

# Part of the key of every stored id and count. Raise it with any fix for a wrong id, however rare:
# what earlier releases stored is then encoded again from its text. See docs/contributing.md.
RULES = 2

PROBE = (
    "It's 12345 o'clock, isn't it?  We'LL see...\n\n\tdef f(x1, y_2):\r\n    return {\"a\":[1.5e3,"
    "null]}/2\n/usr/bin x=y<z> $9; caf\u00e9 cafe\u0301 \u0301 =\u0338 Stra\u00dfe \u0130s "
    "ΟΔΟΣ. Привет, мир! 你好，世界。第3章、完？ テスト です 한국어 가\u11a8 مرحبا नमस्ते "
    "ที่นี่ มัน \u2764\ufe0f \U0001f600 \ufb01n ▁ ▁a a\u00a0b a\x00 b\x85 c QmFzZTY0+/9= end \n"
)


def find_cuts(reference: Reference, pipeline: Pipeline) -> Cuts:
    """Derive the reference's cut rule, and try it on a probe. Raises `NoSafeCuts`."""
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
    """Whether the probe text, cut at every cut, gets the ids that it gets whole."""
    tokens = [token["content"] for token in pipeline.added_tokens]
    probe = PROBE + "".join(f"a{t} b {t}c.{t}\n{t}{t}1 " for t in tokens[:4] + tokens[4:][-4:])
    edges = [0, *cuts.between(probe, 1, len(probe)), len(probe)]
    first, *rest = (probe[start:end] for start, end in pairwise(edges))
    texts = [probe, cuts.anchor, first, *(cuts.anchor + piece for piece in rest)]
    whole, anchor, head, *tail = reference.encode(texts, split=reference.default_split)
    return whole == head + b"".join(ids[len(anchor) :] for ids in tail)
