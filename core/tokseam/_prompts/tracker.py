"""Compares each call with the one that it continues, and adds the result to the totals.

Two figures are worked out for a call. *Allowed* is what the cache would have served had nothing
changed: the tokens that the earlier request had too. *Cached* is what it did serve, by the
provider's own count. A break's lost tokens are the first less the second.
"""

from collections.abc import Callable

from tokseam._cache.memo import Memo
from tokseam._engine.registry import cache
from tokseam._messages import Json
from tokseam._prompts.breaks import Difference, difference
from tokseam._prompts.matching import Call, EarlierCalls, Match
from tokseam._prompts.prompts import PART_BYTES, Part, Prompt, PromptReader
from tokseam._prompts.providers import CacheRules, rules_for
from tokseam._prompts.replies import Reply, Usage
from tokseam._prompts.totals import Conversation, Totals

_BLOCK_TOKENS = 128  # A provider rounds what it reads down to a block of at most this size.
# With nothing changed, a miss is reported only if under this share was served. Providers drop old
# reasoning from a prompt themselves, and serve a little less for reasons of their own.
_MISS_SHARE = 0.5


class Tracker:
    """Tracks the calls of one process or log. It is not safe for several threads at once.

    Args:
        show_text: Whether to keep the text around each difference.
        trimmer: Says who drops history now, for the advice: "window", "app", or "" if unknown.
    """

    def __init__(self, *, show_text: bool, trimmer: Callable[[], str] = str) -> None:
        self.totals = Totals()
        self._show_text = show_text
        self._trimmer = trimmer
        self._owner = object()
        self._reader = PromptReader(Memo(cache, _weigh, self._owner))
        self._earlier = EarlierCalls(cache, self._owner)

    def close(self) -> None:
        """Forgets the prompts. The totals stay."""
        cache.discard_all(self._owner)

    def add(
        self, body: Json, reply: Reply, model: str, started: float | None, ended: float | None
    ) -> None:
        """Adds a call. `model` is for a body that names none, and the times are in seconds."""
        prompt = self._reader.read(body, model)
        rules = rules_for(prompt.model)
        usage = reply.usage or Usage(prompt.tokens[-1], None, 0)
        share, lifetime = 1.0, rules.lifetime
        if rules.needs_breakpoints:
            share, lifetime = prompt.marked_tokens / max(prompt.tokens[-1], 1), prompt.lifetime
        call = Call(reply, usage.input_tokens, started, ended, share, lifetime)

        match = None if prompt.is_partial else self._earlier.continued_by(prompt)
        allowed, served, found = 0, usage.cached_tokens or 0, None
        if match is not None:
            allowed, served, found = _judge(match, call, prompt, usage, rules)
        lost = max(allowed - served, 0)
        lost_cost = lost * (rules.write_price - rules.read_price)
        if rules.needs_breakpoints and not usage.written_tokens:
            lost_cost = lost * (1 - rules.read_price)

        totals = self.totals
        is_partly_marked = match is not None and 0 < match.call.cacheable_share < _MISS_SHARE
        if found is not None or (is_partly_marked and lost):
            totals.allowed_tokens += lost
            totals.avoidable_cost += lost_cost
            totals.partly_marked_calls += found is None
        self._add_usage(prompt.model, reply, usage, served, rules)

        call.conversation = match.call.conversation if match else None
        call.conversation = call.conversation or Conversation()
        call.conversation.add(served, usage.input_tokens)
        totals.rank(call.conversation)
        if match is not None:
            self._continue(match, found, lost, lost_cost)
        if not prompt.is_partial:
            self._earlier.add(call, prompt)

    def _add_usage(
        self, model: str, reply: Reply, usage: Usage, served: int, rules: CacheRules
    ) -> None:
        totals = self.totals
        totals.calls += 1
        totals.add_model(model)
        totals.input_tokens += usage.input_tokens
        if reply.usage is None:
            totals.estimated_calls += 1
            totals.cached_tokens += served
        elif usage.cached_tokens is None:
            totals.silent_calls += 1
        else:
            totals.cached_tokens += usage.cached_tokens
        totals.allowed_tokens += served
        plain = usage.input_tokens - served - usage.written_tokens
        totals.cost += plain + served * rules.read_price + usage.written_tokens * rules.write_price

    def _continue(self, match: Match, found: Difference | None, lost: int, cost: float) -> None:
        """Notes that the earlier call has been continued, with this break or with none."""
        earlier = match.call
        self._earlier.close(earlier)
        if match.changed is None and earlier.loss is not None:
            self.totals.take_back(earlier.loss)
            earlier.loss = None
        if found is None:
            return
        trimmer = self._trimmer()
        if found.kind == "trimmed" and trimmer:
            found = found._replace(kind=f"trimmed by {trimmer}")
        elif found.kind == "edited result" and trimmer == "window":
            found = found._replace(kind="edited by window")
        if not self._show_text:
            found = found._replace(before=None, after=None)
        loss = self.totals.add_break(found, lost, cost)
        if match.changed is not None:
            earlier.loss = loss


def _judge(
    match: Match, call: Call, prompt: Prompt, usage: Usage, rules: CacheRules
) -> tuple[int, int, Difference | None]:
    """Returns the tokens that were allowed, those that were served, and the break if there is one.

    Where the reply does not say what was served, that is worked out from the provider's rules.
    """
    earlier, reported = match.call, usage.cached_tokens
    tokens_per_estimate = usage.input_tokens / max(prompt.tokens[-1], 1)
    allowed = min(earlier.input_tokens, usage.input_tokens)
    found = None if match.changed is None else difference(match.changed, prompt, match.end)
    if found is not None and found.kind.startswith(("trimmed", "edited")):
        allowed = min(allowed, round(prompt.tokens[match.end] * tokens_per_estimate))
    if min(earlier.input_tokens, usage.input_tokens) < rules.least_tokens:
        return 0, reported or 0, None
    cacheable = round(allowed * earlier.cacheable_share)

    if found is not None:
        shared = min(round(found.shared_tokens * tokens_per_estimate), allowed)
        if reported is None:
            shared = min(shared, cacheable)
            return allowed, shared if shared >= rules.least_tokens else 0, found
        # If the cache served what the change put at stake, the true earlier call is one that we did
        # not see, such as another worker's.
        slack = min(_BLOCK_TOKENS + allowed // 100, (allowed - shared) // 2)
        was_served = allowed - shared > _BLOCK_TOKENS and allowed - reported <= slack
        return allowed, reported, None if was_served else found

    if rules.needs_breakpoints and not call.cacheable_share and not reported:
        if usage.written_tokens:  # A gateway adds breakpoints of its own.
            return allowed, 0, None
        return allowed, 0, Difference("unmarked", "The whole request")
    return allowed, *_miss(earlier, call, cacheable, reported, rules)


def _miss(
    earlier: Call, call: Call, cacheable: int, reported: int | None, rules: CacheRules
) -> tuple[int, Difference | None]:
    """Returns the tokens served of an unchanged prompt, and why not all, if they are too few."""
    pause = None
    if earlier.started is not None and call.started is not None:
        pause = call.started - (earlier.ended or earlier.started)
    has_expired = pause is not None and bool(earlier.lifetime) and pause > (earlier.lifetime or 0)
    expiry = Difference("expired", f"After a pause of {(pause or 0) / 60:,.0f} minutes")
    if cacheable < rules.least_tokens:
        return reported or 0, None
    if reported is None:
        # Only Anthropic says when an entry is gone. The others say how long it lasts at least.
        return (0, expiry) if has_expired and rules.needs_breakpoints else (cacheable, None)

    was_still_running = pause is not None and pause < 0
    usage = earlier.reply.usage
    # Claude's least size differs by model, but its reply shows whether it cached anything.
    was_declined = rules.needs_breakpoints and usage is not None and not any(usage[1:])
    is_miss = reported < cacheable * _MISS_SHARE - _BLOCK_TOKENS
    if not is_miss or was_still_running or was_declined:
        return reported, None
    return reported, expiry if has_expired else Difference("unexplained", "Nowhere in the prompt")


def _weigh(key: object, part: Part) -> int:
    return PART_BYTES + part.text.__sizeof__()
