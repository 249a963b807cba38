"""Finds the earlier call that a request continues, though requests name no conversation.

A request that continues a call holds that call's last message, and then the reply to it. So each
place where the assistant begins to speak is where an earlier request may have ended. The latest
such place that matches an earlier call wins.

In an app that only appends, the latest place is always the end of the true earlier request, with
nothing changed. An unchanged match wins over any other there, however alike the app's conversations
are. Only a history whose earlier requests we did not see can be taken for another, so a changed
match needs evidence.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from tokseam._cache.budget import Cache
from tokseam._cache.memo import Memo
from tokseam._engine.matching import common_prefix_length
from tokseam._prompts.breaks import Difference
from tokseam._prompts.prompts import Part, SentPrompt
from tokseam._prompts.replies import SeenReply
from tokseam._prompts.totals import CallSeries, Loss

_CALL_BYTES = 1000  # About what is kept of a call beside its prompt.
_MOST_CALLS_PER_KEY = 16  # Many calls may end in "Go on", and only the latest are tried.
_ALIKE_CHARS = 200  # Two first messages that begin alike for so long are taken to be one.
# A shorter question, or a shorter reply, may well recur in another conversation.
_TELLING_TOKENS = 20
_TELLING_REPLY_TOKENS = 50
_MOST_PLACES = 32  # An earlier call that ended further back than this is not looked for.


@dataclass(eq=False)
class Call:
    """What is remembered of a call, beside its prompt."""

    reply: SeenReply
    input_tokens: int
    started: float | None
    ended: float | None
    cacheable_share: float  # How much of the prompt the provider was asked to cache.
    lifetime: float | None
    conversation: CallSeries | None = None
    # A break in a call that continued this one. If another then continues it unchanged, the first
    # was a side call, as for a title or a summary, and its break is taken back.
    loss: Loss | None = None
    doubted: "DoubtedBreak | None" = None  # This call's own break, until a later call bears it out.
    had_other_instructions: bool = False  # Than the call that it continued.
    parent: "Call | None" = None  # That call, while its prompt is still kept.


class DoubtedBreak(NamedTuple):
    found: Difference
    tokens: int
    cost: float
    must_recur: bool  # Whether the next call must have the same break, or only go on from this.


class Match(NamedTuple):
    call: Call
    end: int  # How many of the new request's messages come before the reply to that call.
    changed: SentPrompt | None = (
        None  # That call's prompt, unless the new one begins with all of it.
    )
    is_weak: bool = False  # Whether it rests on nothing but a short first message.


class EarlierCalls:
    """Remembers calls within a cache's limit. One that is evicted can only lead to a missed break.

    Every call can be found by the digest of its whole prompt. The prompt itself is kept only until
    the conversation has surely gone on, so that it holds no more than two prompts at a time.
    """

    def __init__(self, cache: Cache, owner: object) -> None:
        self._cache = cache
        self._owner = owner
        self._by_digest: Memo[int, Call] = Memo(cache, lambda *_: _CALL_BYTES, owner)
        self._by_ending: Memo[Hashable, tuple[Call, ...]] = Memo(
            cache, lambda _, calls: 100 + 8 * len(calls), owner
        )

    def add(self, call: Call, prompt: SentPrompt) -> None:
        self._by_digest.put(prompt.digest_before(len(prompt.messages)), call)
        self._cache.put((self._owner, call), prompt, prompt.held_bytes)
        for key in (*call.reply.keys, *_ending_keys(prompt.messages, len(prompt.messages))):
            still_open = filter(self._prompt_of, self._by_ending.get(key) or ())
            self._by_ending.put(key, (call, *still_open)[:_MOST_CALLS_PER_KEY])

    def close(self, call: Call) -> None:
        """Forgets the prompt of a call that has been continued."""
        self._cache.discard((self._owner, call))

    def continued_by(self, prompt: SentPrompt) -> Match | None:
        """Returns the call that this prompt continues or repeats, or None if it starts anew."""
        messages = prompt.messages
        repeated = self._by_digest.get(prompt.digest_before(len(messages)))
        if repeated is not None:
            return Match(repeated, len(messages))
        for end in islice(_places_of_replies(messages), _MOST_PLACES):
            unchanged = self._by_digest.get(prompt.digest_before(end))
            if unchanged is not None:
                return Match(unchanged, end)
            match = self._changed_match(messages, end)
            if match is not None:
                return match
        return None

    def _prompt_of(self, call: Call) -> SentPrompt | None:
        prompt: SentPrompt | None = self._cache.get((self._owner, call))
        return prompt

    def _changed_match(self, messages: list[Part], end: int) -> Match | None:
        """Returns the call that most surely ended at this place, though something has changed."""
        replies: dict[int, int] = {}  # The tokens for each key.
        for part in messages[end:]:  # In the Responses API, one reply is several items.
            if part.label != "assistant":
                break
            if part.reply_key is not None:
                replies[part.reply_key] = part.tokens
        keys = [*replies, *_ending_keys(messages, end)]
        calls = dict.fromkeys(call for key in keys for call in self._by_ending.get(key) or ())

        best, most_evidence = None, 0.0
        for call in calls:
            earlier = self._prompt_of(call)
            if earlier is not None:
                evidence = _evidence(earlier.messages, call.reply, messages[:end], replies)
                if evidence > most_evidence:
                    best, most_evidence = Match(call, end, earlier, evidence < 1), evidence
        return best


def _places_of_replies(messages: list[Part]) -> Iterator[int]:
    """Yields, from the last to the first, each index at which the assistant begins to speak."""
    for index in range(len(messages) - 1, -1, -1):
        follows_reply = index > 0 and messages[index - 1].label == "assistant"
        if messages[index].label == "assistant" and not follows_reply:
            yield index


def _ending_keys(messages: list[Part], end: int) -> Iterator[Hashable]:
    """Yields keys for the last message before `end`, the last three, and all of them."""
    for start in {max(end - 1, 0), max(end - 3, 0), 0}:
        if start < end:
            yield hash(tuple(map(attrgetter("gist"), messages[start:end])))


def _evidence(old: list[Part], reply: SeenReply, new: list[Part], replies: dict[int, int]) -> float:
    """Weighs how surely `new` is `old` again, and was followed by the reply to it.

    0 is not at all, and under 1 is doubtful. One short message proves nothing, as many users ask
    the same thing or get the same answer.
    """
    shared = 0
    while shared < min(len(old), len(new)) and old[-1 - shared].gist == new[-1 - shared].gist:
        shared += 1
    if reply.call_id_key in replies:
        return shared + 4
    known = {part.gist for part in old}
    common = [part for part in new if part.gist in known]
    is_most = 2 * len(common) > min(len(old), len(new))

    reply_tokens = [replies[key] for key in reply.keys if key in replies]
    if reply_tokens:
        # The last message may have had retrieved context or a reminder that is gone now.
        is_same_place = len(old) - 1 <= len(new) <= len(old) and _are_alike(old, new)
        is_telling = max(reply_tokens) > _TELLING_REPLY_TOKENS
        return shared + 2 if is_most or is_same_place or is_telling else 0

    # The reply is unknown, or the app has rewritten it. So most of the history must be the same.
    if not shared or not is_most:
        return 0
    if any(part.label == "assistant" for part in common):
        return shared
    if shared < len(new):
        return 0
    if sum(part.tokens for part in common) > _TELLING_TOKENS:
        return shared
    if shared < len(old):
        return 0
    return 0.5 if reply.keys else 1


def _are_alike(old: list[Part], new: list[Part]) -> bool:
    """Tells whether two histories of about one length differ only in their last message."""
    if len(old) > 1 and len(new) >= len(old) - 1:
        return old[-2].gist == new[len(old) - 2].gist
    if not old or not new:
        return False
    shorter, longer = sorted((old[-1].text, new[-1].text), key=len)
    return shorter in longer or common_prefix_length(shorter, 0, longer, 0) > _ALIKE_CHARS
