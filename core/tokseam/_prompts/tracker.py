"""Compares each call with the one that it continues, and adds the result to the totals.

Two figures are worked out for a call. *Allowed* is what the cache would have served had nothing
changed: the tokens that the earlier request had too. *Cached* is what it did serve, by the
provider's own count. A break's lost tokens are the first less the second.
"""

from collections.abc import Callable

from tokseam._engine.registry import cache
from tokseam._messages import Json
from tokseam._prompts.breaks import Difference, difference, has_other_instructions
from tokseam._prompts.matching import Call, DoubtedBreak, EarlierCalls, Match
from tokseam._prompts.prompts import PromptReader, SentPrompt
from tokseam._prompts.providers import HOUR, HOUR_WRITE_PRICE, CacheRules, rules_for
from tokseam._prompts.replies import InputUsage, SeenReply
from tokseam._prompts.totals import CallSeries, Totals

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
        self._reader = PromptReader(cache, self._owner)
        self._earlier = EarlierCalls(cache, self._owner)

    def close(self) -> None:
        """Forgets the prompts. The totals stay."""
        cache.discard_all(self._owner)

    def add(
        self,
        body: Json | bytes,
        reply: SeenReply,
        model: str,
        started: float | None,
        ended: float | None,
    ) -> None:
        """Adds a call. `model` is for a body that names none, and the times are in seconds."""
        prompt = self._reader.read(body, model)
        rules = rules_for(prompt.model)
        usage = reply.usage or InputUsage(prompt.tokens[-1], None, 0)
        share, lifetime = 1.0, rules.lifetime
        if rules.needs_breakpoints:
            share, lifetime = prompt.marked_tokens / max(prompt.tokens[-1], 1), prompt.lifetime
            if lifetime == HOUR:
                rules = rules._replace(write_price=HOUR_WRITE_PRICE)
        call = Call(reply, usage.input_tokens, started, ended, share, lifetime)

        match = None if prompt.is_partial else self._earlier.continued_by(prompt)
        allowed, served, found = 0, usage.cached_tokens or 0, None
        if match is not None:
            allowed, served, found = _judge(match, call, prompt, usage, rules)
        lost = max(allowed - served, 0)
        # Claude charges for no write where it is asked for none.
        is_written = usage.written_tokens or not rules.needs_breakpoints
        lost_cost = lost * ((rules.write_price if is_written else 1) - rules.read_price)
        self._add_usage(prompt.model, reply, usage, served, rules)

        totals = self.totals
        uncached = usage.input_tokens - served - usage.written_tokens
        unmarked = min(usage.input_tokens * (1 - share), uncached)
        # A conversation's first request may rightly leave a long question out, but not everything.
        if found is None and unmarked > rules.least_tokens and (lost or not share):
            totals.partly_marked_calls += 1
            totals.allowed_tokens += lost
            totals.avoidable_cost += lost_cost

        call.conversation = match.call.conversation if match else None
        call.conversation = call.conversation or CallSeries()
        call.conversation.add(served, usage.input_tokens)
        totals.rank(call.conversation)
        if match is not None:
            self._settle_earlier(match, call, found)
        if match is not None and found is not None:
            self._add_break(
                match, call, prompt, DoubtedBreak(found, lost, lost_cost, match.is_weak)
            )
        if not prompt.is_partial:
            self._earlier.add(call, prompt)

    def _add_usage(
        self, model: str, reply: SeenReply, usage: InputUsage, served: int, rules: CacheRules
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

    def _settle_earlier(self, match: Match, call: Call, found: Difference | None) -> None:
        """Draws the conclusions from the earlier call's having been continued."""
        earlier = match.call
        doubted, earlier.doubted = earlier.doubted, None
        if doubted is not None:
            recurs = found is not None and found.kind == doubted.found.kind
            if recurs or not doubted.must_recur:
                self._count(doubted, earlier.parent)
        if earlier.parent is not None:
            self._earlier.close(earlier.parent)
            earlier.parent = None

        if match.changed is not None:
            call.parent = earlier  # This may be a side call, so the earlier prompt stays for now.
            return
        self._earlier.close(earlier)
        if earlier.loss is not None:
            self.totals.take_back(earlier.loss)
            earlier.loss = None

    def _add_break(self, match: Match, call: Call, prompt: SentPrompt, new: DoubtedBreak) -> None:
        """Counts a break, or leaves it for the next call to bear out.

        A call with other instructions may be a grader's or a title's, which no call goes on from.
        """
        found, trimmer = new.found, self._trimmer()
        if found.kind == "trimmed" and trimmer:
            found = found._replace(kind=f"trimmed by {trimmer}")
        elif found.kind == "edited result" and trimmer == "window":
            found = found._replace(kind="edited by window")
        if not self._show_text:
            found = found._replace(before=None, after=None)
        new = new._replace(found=found)

        if match.changed is not None:
            call.had_other_instructions = has_other_instructions(match.changed, prompt)
        may_be_side_call = call.had_other_instructions and not match.call.had_other_instructions
        if may_be_side_call or match.is_weak:
            call.doubted = new
        else:
            self._count(new, call.parent)

    def _count(self, new: DoubtedBreak, parent: Call | None) -> None:
        loss = self.totals.add_break(new.found, new.tokens, new.cost)
        if parent is not None:
            parent.loss = loss


def _judge(
    match: Match, call: Call, prompt: SentPrompt, usage: InputUsage, rules: CacheRules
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
        served = reported
        if served is None:
            served = min(shared, cacheable) if shared >= rules.least_tokens else 0
        # A clock or a reminder at the very end of a request costs next to nothing when it goes.
        if found.is_at_end and allowed - served < 2 * _BLOCK_TOKENS:
            return allowed, served, None
        if reported is None:
            return allowed, served, found
        # If the cache served what the change put at stake, the true earlier call is one that we did
        # not see, such as another worker's.
        slack = min(_BLOCK_TOKENS + allowed // 100, (allowed - shared) // 2)
        was_served = allowed - shared > _BLOCK_TOKENS and allowed - reported <= slack
        return allowed, reported, None if was_served else found

    if rules.needs_breakpoints and not call.cacheable_share and not reported:
        if usage.written_tokens:  # A gateway adds breakpoints of its own.
            return allowed, 0, None
        return allowed, 0, Difference("unmarked", "The whole request")
    if earlier.ended is None and match.end == len(prompt.messages):
        # In a log, the same request again may have been sent before the first had ended.
        return allowed, cacheable if reported is None else reported, None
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
