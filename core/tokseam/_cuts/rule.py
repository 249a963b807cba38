"""The cut rule of one tokenizer: may a text be cut between these two characters?"""

import re
from collections.abc import Iterator
from functools import lru_cache

from tokseam._cuts import normalizers, splitters
from tokseam._cuts.added import AddedTokens
from tokseam._cuts.characters import CANDIDATE, is_blank, kind_of
from tokseam._references.base import Pipeline

_LAST = re.compile(f"(?s:.*)(?={CANDIDATE.pattern})")  # Jumps to the end, then steps back.
_NEAR = 256  # Characters that are searched one by one. Ordinary text has a cut in so many.
_SAMPLE, _SKIP = 32, 1024  # Past those, so many are searched and then up to so many skipped.
_ANCHORS = "qxzjQXZJ"
_REMEMBERED_PAIRS = 1024


class NoSafeCuts(Exception):
    """The pipeline has no cut that we can show to be safe. The message says why."""


class Cuts:
    """A cut is judged by its two neighbours alone, so it stays safe in every text that has them.

    Some pipelines treat the start of a text specially. For those `anchor` is a letter: a piece
    after a cut is encoded behind it, and the letter's own ids are dropped.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        anchored = any(map(normalizers.treats_start_specially, pipeline.normalizers)) or any(
            map(splitters.treats_start_specially, pipeline.pre_tokenizers)
        )
        raw = [token for token in pipeline.added_tokens if not token.get("normalized")]
        normalized = [token for token in pipeline.added_tokens if token.get("normalized")]
        self._raw = AddedTokens(raw, str, anchored=anchored)
        self._normalized = AddedTokens(normalized, pipeline.normalize, anchored=anchored)
        self._normalizers = _normalizer_steps(pipeline)
        self._splitters, obstacle = _splitter_steps(pipeline, anchored=anchored)
        # An added token may rule a letter out, so take the one that allows the most.
        allowed = {a: [bool(self._splitting_steps(a, b)) for b in " \n,1"] for a in _ANCHORS}
        best = max(allowed, key=allowed.__getitem__)
        if not any(allowed[best]):
            splits = any(step(best, " ") is True for step in self._splitters)
            raise NoSafeCuts(
                "its added tokens or normalizers forbid every cut" if splits else obstacle
            )
        self.anchor = best if anchored else ""
        self.safe = lru_cache(_REMEMBERED_PAIRS)(self._is_safe)

    def after(self, text: str, start: int, end: int) -> int | None:
        """The first cut in `range(start, end)` if one is near, or else some later one.

        Searching all of a text with no cuts would take longer than encoding it, so it is sampled:
        at intervals, and at blanks. Neither end of a text is a cut.
        """
        stop = min(start + _NEAR, end)
        while start < end:
            if match := CANDIDATE.search(text, start, stop):
                start = match.start()
                if self.safe(text[start - 1 : start + 1]):
                    return start
                start += 1
            else:
                far = stop + _SKIP
                blank = max(text.rfind(" ", stop, far), text.rfind("\n", stop, far))
                start = max(blank - _SAMPLE // 2, stop) if blank >= 0 else far
                stop = min(start + _SAMPLE, end)
        return None

    def before(self, text: str, start: int, end: int) -> int | None:
        """The last cut in `range(start, end)`."""
        while end > start and (match := _LAST.match(text, start, end)):
            end = match.end()
            if self.safe(text[end - 1 : end + 1]):
                return end
        return None

    def near_end(self, text: str, start: int) -> int | None:
        """The text's last cut, if that lies from `start` on and is near its end."""
        return self.before(text, max(start, len(text) - _NEAR), len(text))

    def between(self, text: str, start: int, end: int) -> Iterator[int]:
        """Every cut in `range(start, end)`."""
        for match in CANDIDATE.finditer(text, start, end):
            at = match.start()
            if self.safe(text[at - 1 : at + 1]):
                yield at

    def _is_safe(self, pair: str) -> bool:
        a, b = pair[0], pair[1]
        if not CANDIDATE.match(pair, 1):
            return False
        stages = self._splitting_steps(a, b)
        # The same steps must part `b` from the anchor as from `a`, for what follows to be the same.
        anchor_fits = not self.anchor or stages == self._splitting_steps(self.anchor, b)
        return bool(stages) and anchor_fits

    def _splitting_steps(self, a: str, b: str) -> list[int]:
        """For each normalized form of the pair, the number of the step that parts it.

        Empty unless every form is parted.
        """
        if not (kind_of(a) and kind_of(b) and not is_blank(a) and self._raw.allow(a, b)):
            return []
        pairs = [(a, b)]
        for step in self._normalizers:
            images = [step(*pair) for pair in pairs]
            if not all(images):
                return []
            pairs = [pair for image in images for pair in image]
        stages = [self._splitting_step(*pair) for pair in pairs]
        return stages if all(stages) else []

    def _splitting_step(self, a: str, b: str) -> int:
        if self._normalized.allow(a, b):
            for number, step in enumerate(self._splitters, 1):
                verdict = step(a, b)
                if isinstance(verdict, bool):
                    return number if verdict else 0
                a, b = verdict
        return 0


def _normalizer_steps(pipeline: Pipeline) -> list[normalizers.Step]:
    steps = []
    for spec in pipeline.normalizers:
        step = normalizers.step(spec, pipeline.normalize)
        if step is None:
            raise NoSafeCuts(f"its {spec['type']} normalizer may join text across any cut")
        steps.append(step)
    return steps


def _splitter_steps(pipeline: Pipeline, *, anchored: bool) -> tuple[list[splitters.Step], str]:
    """The steps up to the first unknown one, and what to blame if they part nothing.

    Once a step has parted a pair, the later ones see each side alone, whatever they are.
    """
    steps: list[splitters.Step] = []
    for spec in pipeline.pre_tokenizers:
        step = splitters.step(spec, anchored=anchored)
        if step is None:
            return steps, f"no cut is known to be safe under its {spec['type']} pre-tokenizer"
        steps.append(step)
    obstacle = f"its {pipeline.model_type} model may join a word to the space after it"
    if any(spec["type"] in ("ByteLevel", "BertPreTokenizer") for spec in pipeline.pre_tokenizers):
        return steps, obstacle
    model = splitters.model_step(pipeline.read_model()) if pipeline.model_type == "BPE" else None
    return [*steps, model] if model else steps, obstacle
