"""Holds one tokenizer's cut rule, which says whether a text may be cut between two characters."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tokseam._cuts import normalizers, splitters
from tokseam._cuts.added import AddedTokens
from tokseam._cuts.characters import CANDIDATE, is_blank, kind_of
from tokseam._references.base import Pipeline

# `re` cannot search backwards, but the greedy `.*` jumps to the end and then steps back.
_UP_TO_LAST_CANDIDATE = re.compile(f"(?s:.*)(?={CANDIDATE.pattern})")
_NEAR_CHARS = 256  # So many characters are searched one by one. Ordinary text has a cut in them.
# Past those, `after` searches a sample and then skips ahead, so it reads about 3% of the text.
_SAMPLE_CHARS = 32
_SKIP_CHARS = 1024
_ANCHORS = "qxzjQXZJ"  # Rare letters, which few merges and added tokens hold.
# An anchor is tried before each of these. They are in order of how much text is cut before them.
_TYPICAL_FOLLOWERS = " \n,1"
_REMEMBERED_PAIRS = 1024  # It covers prose and code, and bounds what Chinese text can add.


class NoSafeCuts(Exception):
    """The pipeline has no cut that we can show to be safe. The message says why."""


class Cuts:
    r"""The cut rule of one pipeline, with the ways of searching a text for cuts.

    A cut is judged by its two neighbours alone, so it stays safe in every text that has them.
    Position `n` lies between `text[n - 1]` and `text[n]`, and neither end of a text is a cut.

    >>> byte_level = {"type": "ByteLevel"}
    >>> cuts = Cuts(Pipeline([], [], [byte_level], "BPE"))
    >>> list(cuts.between("It's 12, ok", 1, 11))  # "It's", " 12", ",", " ok"
    [4, 7, 8]

    Attributes:
        is_safe: Takes the two characters beside a position, and tells whether it is a cut.
        anchor: A letter if the pipeline treats the start of a text specially, and otherwise "". A
            piece after a cut is encoded behind it, and the letter's own ids are dropped.

    Raises:
        NoSafeCuts: If the pipeline has none that we can show to be safe.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        anchored = _treats_start_specially(pipeline)
        raw = [token for token in pipeline.added_tokens if not token.get("normalized")]
        normalized = [token for token in pipeline.added_tokens if token.get("normalized")]
        self._raw_tokens = AddedTokens(raw, str, anchored=anchored)
        self._normalized_tokens = AddedTokens(normalized, pipeline.normalize, anchored=anchored)
        self._normalizers = _normalizer_steps(pipeline)
        self._splitters, obstacle = _splitter_steps(pipeline, anchored=anchored)

        # An added token may rule a letter out, so take the one with the most useful cuts after it.
        # If even that has none, the pipeline is taken to have none, whether or not it is anchored.
        letter = max(_ANCHORS, key=self._typical_cuts_after)
        if not any(self._typical_cuts_after(letter)):
            if any(step(letter, " ") is splitters.PARTED for step in self._splitters):
                raise NoSafeCuts("its added tokens or normalizers forbid every cut")
            raise NoSafeCuts(obstacle)
        self.anchor = letter if anchored else ""
        self.is_safe = lru_cache(_REMEMBERED_PAIRS)(self._decide)

    # Searching a text. These run on every turn, so they leave the scanning to `re`.

    def after(self, text: str, start: int, end: int) -> int | None:
        """Returns the first cut in `range(start, end)` if one is near, or else some later one.

        Searching all of a text with no cuts would take longer than encoding it. So past the first
        256 characters the text is only sampled, and None does not prove that it has no cut.
        """
        stop = min(start + _NEAR_CHARS, end)
        while start < end:
            candidate = CANDIDATE.search(text, start, stop)
            if candidate:
                position = candidate.start()
                if self.is_safe(text[position - 1 : position + 1]):
                    return position
                start = position + 1
                continue
            # A cut is likeliest at a blank, so the next sample lies around one if there is any.
            start = stop + _SKIP_CHARS
            blank = max(text.rfind(" ", stop, start), text.rfind("\n", stop, start))
            if blank >= 0:
                start = max(blank - _SAMPLE_CHARS // 2, stop)
            stop = min(start + _SAMPLE_CHARS, end)
        return None

    def before(self, text: str, start: int, end: int) -> int | None:
        """Returns the last cut in `range(start, end)`, or None if there is none."""
        while end > start:
            skipped = _UP_TO_LAST_CANDIDATE.match(text, start, end)
            if skipped is None:
                break
            end = skipped.end()
            if self.is_safe(text[end - 1 : end + 1]):
                return end
        return None

    def near_end(self, text: str, start: int) -> int | None:
        """Returns the text's last cut, if it lies from `start` on and in the last 256 positions."""
        return self.before(text, max(start, len(text) - _NEAR_CHARS), len(text))

    def between(self, text: str, start: int, end: int) -> Iterator[int]:
        """Yields every cut in `range(start, end)`."""
        for candidate in CANDIDATE.finditer(text, start, end):
            position = candidate.start()
            if self.is_safe(text[position - 1 : position + 1]):
                yield position

    # Judging a pair

    def _decide(self, pair: str) -> bool:
        """Tells whether a text may be cut between these two characters. `is_safe` remembers it."""
        a, b = pair[0], pair[1]
        if not CANDIDATE.match(pair, 1):
            return False
        parting_steps = self._parting_steps(a, b)
        if not parting_steps:
            return False
        if not self.anchor:
            return True
        # The anchor stands in for `a`. The steps after the parting one see `b` as the start of a
        # pre-token, and may put a space there. So the same step must part `b` from both.
        return parting_steps == self._parting_steps(self.anchor, b)

    def _typical_cuts_after(self, letter: str) -> list[bool]:
        return [bool(self._parting_steps(letter, b)) for b in _TYPICAL_FOLLOWERS]

    def _parting_steps(self, a: str, b: str) -> list[int | None]:
        """Returns, for each normalized form of the pair, the index of the step that parts it.

        The list is empty unless every form is parted.
        """
        are_both_known = kind_of(a) is not None and kind_of(b) is not None
        if not are_both_known or is_blank(a):
            return []
        if not self._raw_tokens.allows(a, b):
            return []
        indexes = [self._parting_step(*form) for form in self._normalized_forms(a, b)]
        if None in indexes:
            return []
        return indexes

    def _normalized_forms(self, a: str, b: str) -> normalizers.Pairs:
        """Returns every pair that the normalizers may make of this one, or none if any vetoes."""
        forms = [(a, b)]
        for step in self._normalizers:
            results = [step(*form) for form in forms]
            if not all(results):
                return []
            forms = [form for result in results for form in result]
        return forms

    def _parting_step(self, a: str, b: str) -> int | None:
        """Returns the index of the step that parts a normalized pair, if one is sure to."""
        if not self._normalized_tokens.allows(a, b):
            return None
        for index, step in enumerate(self._splitters):
            verdict = step(a, b)
            if isinstance(verdict, splitters.CutDecision):
                return index if verdict is splitters.PARTED else None
            a, b = verdict
        return None


def _treats_start_specially(pipeline: Pipeline) -> bool:
    if any(map(normalizers.treats_start_specially, pipeline.normalizers)):
        return True
    return any(map(splitters.treats_start_specially, pipeline.pre_tokenizers))


def _normalizer_steps(pipeline: Pipeline) -> list[normalizers.Step]:
    """Returns a step for each normalizer. All must be known, as each sees the text unsplit."""
    steps = []
    for spec in pipeline.normalizers:
        step = normalizers.step(spec, pipeline.normalize)
        if step is None:
            raise NoSafeCuts(f"its {spec['type']} normalizer may join text across any cut")
        steps.append(step)
    return steps


def _splitter_steps(pipeline: Pipeline, *, anchored: bool) -> tuple[list[splitters.Step], str]:
    """Returns the steps up to the first unknown one, and what to blame if they part nothing.

    Once a step has parted a pair, the later ones see each side alone, whatever they are.
    """
    steps: list[splitters.Step] = []
    for spec in pipeline.pre_tokenizers:
        step = splitters.step(spec, anchored=anchored)
        if step is None:
            return steps, f"no cut is known to be safe under its {spec['type']} pre-tokenizer"
        steps.append(step)

    # These two leave few pairs or none to the model, and reading its merges is slow.
    splits_words = any(
        spec["type"] in ("ByteLevel", "BertPreTokenizer") for spec in pipeline.pre_tokenizers
    )
    if pipeline.model_type == "BPE" and not splits_words:
        model_step = splitters.model_step(pipeline.read_model())
        if model_step is not None:
            steps.append(model_step)
    return steps, f"its {pipeline.model_type} model may join a word to the space after it"
