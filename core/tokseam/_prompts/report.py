"""Puts the totals into words. Names and texts come from the app, so none can steer a terminal."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tokseam._prompts.breaks import ADVICE
from tokseam._prompts.totals import BreakGroup, CallSeries, Totals

_BARS = "▁▂▃▄▅▆▇█"
_MOST_NAME_CHARS = 100
_MOST_MODELS_NAMED = 3
_LEAST_GAIN = 1.05  # A smaller one is within the error of the estimates.


@dataclass(frozen=True)
class PromptBreak:
    """Like breaks: calls that the cache could not serve, for the same reason."""

    # "system", "tools", "trimmed", "edited", "model", "unmarked", "expired" or "unexplained".
    cause: str
    place: str  # The earliest among these calls. Tools, messages and characters count from 1.
    calls: int
    tokens: int  # About how many more would have been read from the cache.
    advice: str
    # With `show_text`, the text around the difference in the earlier request and in the later.
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class PromptReport:
    """How well an app's prompts used the provider's cache. `str(report)` says it in words."""

    calls: int
    input_tokens: int  # With the cached ones.
    cached_tokens: int
    breaks: list[PromptBreak]  # The costliest first.
    allowed_tokens: int = 0  # About how many would have been cached with no break.
    estimated_calls: int = 0  # Those whose reply had no usage, and whose tokens are estimates.
    failures: int = 0  # Calls that tokseam could not read, and that are in no other figure.
    _text: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text

    def as_json(self) -> dict[str, Any]:
        """Returns what `--prompts-file` writes."""
        fields = asdict(self)
        del fields["_text"]
        for each in fields["breaks"]:
            if each["before"] is None:
                del each["before"], each["after"]
        return fields


def report_of(totals: Totals) -> PromptReport:
    groups = [group for group in totals.groups.values() if group.calls]
    groups.sort(key=lambda group: group.tokens, reverse=True)
    breaks = [_break_of(group, totals) for group in groups]
    sections = [_summary(totals, breaks), _table(breaks), _lines_of(totals.conversations)]
    return PromptReport(
        totals.calls,
        totals.input_tokens,
        totals.cached_tokens,
        breaks,
        totals.allowed_tokens,
        totals.estimated_calls,
        totals.failures,
        "\n\n".join("\n".join(lines) for lines in sections if lines),
    )


def _break_of(group: BreakGroup, totals: Totals) -> PromptBreak:
    cause = group.kind.partition(" ")[0]
    advice = ADVICE[group.kind]
    if group.calls > 1 and group.calls >= totals.calls - len(totals.conversations):
        advice = advice.replace("between calls", "on every call")
    place = group.place[:_MOST_NAME_CHARS]
    return PromptBreak(cause, place, group.calls, group.tokens, advice, group.before, group.after)


def _summary(totals: Totals, breaks: list[PromptBreak]) -> list[str]:
    lines = []
    if totals.calls:
        lines += [_what_was_sent(totals), _what_was_allowed(totals, breaks)]
    elif not totals.failures:
        lines.append(
            "No call to a model was seen. tokseam reads OpenAI's, Anthropic's and Gemini's APIs "
            "through httpx, and not what goes through boto3, aiohttp or requests."
        )
    # Each conversation that lacks breakpoints has one such call, and its break says enough.
    if totals.partly_marked_calls > 1 and all(each.cause != "unmarked" for each in breaks):
        lines.append(
            f"In {_calls(totals.partly_marked_calls)}, Claude was not asked to cache much of the "
            "prompt. Put cache_control on the request, or on its last message."
        )
    if totals.estimated_calls:
        lines.append(
            f"These are estimates: {_calls(totals.estimated_calls)} had no usage in the reply. "
            "A streamed chat completion needs stream_options.include_usage."
        )
    if totals.silent_calls:
        lines.append(
            f"For {_calls(totals.silent_calls)}, the server did not say how much was cached, so "
            "the gain is an estimate."
        )
    if totals.failures:
        lines.append(f"tokseam could not read {_calls(totals.failures)}, and left them out.")
    return lines


def _what_was_sent(totals: Totals) -> str:
    names = [_printable(name[:_MOST_NAME_CHARS]) for name in totals.models if name]
    if len(names) > _MOST_MODELS_NAMED:
        names = [f"{len(names)} models"]
    models = f" to {' and '.join(names)}" if names else ""
    about = "about " if totals.estimated_calls else ""
    sent = f"{_calls(totals.calls)}{models} sent {about}{_tokens(totals.input_tokens)} input tokens"
    if totals.silent_calls == totals.calls:
        return f"{sent}."
    return f"{sent}, and {about}{_share(totals.cached_tokens, totals)} were read from the cache."


def _what_was_allowed(totals: Totals, breaks: list[PromptBreak]) -> str:
    if not breaks and totals.avoidable_cost < 1:
        return "No break was found."
    allowed = f"The prompts would have allowed {_share(totals.allowed_tokens, totals)}"
    gain = totals.cost / max(totals.cost - totals.avoidable_cost, 1)
    if gain < _LEAST_GAIN:
        return f"{allowed}, which would cost about the same."
    times = f"{gain:.0f}" if gain >= 3 else f"{gain:.1f}"
    return f"{allowed}, which would make the input about {times} times cheaper."


def _table(breaks: list[PromptBreak]) -> list[str]:
    if not breaks:
        return []
    places = [_printable(each.place) for each in breaks]
    width = max(map(len, places))
    lines = [f"  {'Calls':7}{'Tokens lost':13}{'Where':{width}}   What to do"]
    for each, place in zip(breaks, places, strict=True):
        lines.append(f"  {each.calls:<6,} {_tokens(each.tokens):13}{place:{width}}   {each.advice}")
        if each.before is not None and each.after is not None:
            lines.append(f"{'':9}before: {_printable(each.before)}")
            lines.append(f"{'':9}after:  {_printable(each.after)}")
    return lines


def _lines_of(conversations: list[CallSeries]) -> list[str]:
    """Draws the cached share of each conversation, from its first call to its last."""
    lines = []
    for conversation in conversations:
        if conversation.calls > 1:
            shares = (cached / max(tokens, 1) for cached, tokens in conversation.points)
            bars = "".join(_BARS[min(int(share * len(_BARS)), len(_BARS) - 1)] for share in shares)
            size = f"{_calls(conversation.calls)}, {_tokens(conversation.input_tokens)} tokens"
            lines.append(f"  {size:27} {bars}")
    if lines:
        lines.insert(0, "The cached share, call by call, in the largest conversations:")
    return lines


def _calls(number: int) -> str:
    return "1 call" if number == 1 else f"{number:,} calls"


def _tokens(number: int) -> str:
    """Returns a short form of a number.

    >>> _tokens(950), _tokens(24_300), _tokens(3_140_000)
    ('950', '24K', '3.1M')
    """
    if number >= 999_500:
        return f"{number / 1e6:,.1f}M"
    if number >= 10_000:
        return f"{number / 1e3:.0f}K"
    return f"{number:,}"


def _share(tokens: int, totals: Totals) -> str:
    return f"{tokens / max(totals.input_tokens, 1):.0%}"


def _printable(text: str) -> str:
    """Returns the text with an escape for each control character, line break and the like."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
