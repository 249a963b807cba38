"""Implements `training_samples`: the fewest samples that train each reply once, after its prompt.

Each reply, put after its own prompt, is a sample already. If a later prompt begins with that whole
sample, the later sample can train the earlier reply too, and takes it over. With `|` for the end of
a prompt, and a template that drops reasoning once the user speaks again:

    user 1 | thought, call                                  is taken over by the next
    user 1   thought, call, result | thought, answer        stays, and trains both
    user 1   call, result, answer, user 2 | thought, answer stays, and trains the last

No sample that stays is the start of another, so no fewer would do.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokseam._chat.chat_map import ChatMap
from tokseam._chat.errors import check_messages
from tokseam._chat.maps import exchanges, replies, rows
from tokseam._chat.maps.exchanges import PromptedReply
from tokseam._chat.maps.ids import owners_as_given, require_mappable
from tokseam._chat.maps.owners import TEMPLATE, MappedText, Unmappable, role_of, spans_of
from tokseam._chat.maps.starts import ChatStarts
from tokseam._chat.maps.stripped import lacks_inline_thought
from tokseam._chat.maps.tokens import SampleEncoder
from tokseam._chat.normalizing import Sources, parsed_tools
from tokseam._chat.rendering import Messages, prepare_for_map, render_for_map
from tokseam._engine.handle import EngineHandle
from tokseam._errors import InvalidInput, TokseamError
from tokseam._hooks.stock import warn
from tokseam._messages.form import SYSTEM_ROLES
from tokseam._render.sandbox import UnsupportedConstruct

_USUAL_ROLES = (*SYSTEM_ROLES, "user", "tool")  # Those beside the assistant's.
_COMPARED_FIRST_CHARS = 256  # Two samples that differ mostly do so near the shorter one's end.


class _TrainedSpan(NamedTuple):
    """The characters of one reply in a sample. Its prompt is all that stands before them."""

    start: int
    end: int
    message: int


@dataclass
class _Draft:
    """A sample that a later one may yet take over."""

    last: PromptedReply
    earlier: list[_TrainedSpan]


def training_samples(handle: EngineHandle, messages: Messages, /, **options: Any) -> list[ChatMap]:
    """Returns the samples in the order of their last replies. Without a reply there are none."""
    check_messages(messages)
    if options.get("continue_final_message"):
        raise InvalidInput(
            "continue_final_message is not supported here: replies are learnt whole."
        )
    given, context = rows.without_weights(messages)
    if options.get("normalize"):
        options["tools"] = rows.without_padding(parsed_tools(options.get("tools")))
        if rows.has_null_argument(given):
            warn(
                "A tool call has an argument that is null. If Arrow padded it, the model will "
                "learn to write that. Keep the arguments as a string of JSON, which is not padded."
            )
    options["add_generation_prompt"] = False
    rendered = prepare_for_map(handle, given, **options)
    template = require_mappable(rendered)
    starts = ChatStarts(template, rendered.variables, reuses=handle.engine.reuses)
    sampler = _Sampler(starts, SampleEncoder(handle), rendered.sources, len(given))
    try:
        to_train = _replies_to_train(starts, rendered.sources, context, len(given))
        left_out = [index for index in to_train if not sampler.add(index)]
        if left_out:
            # A template that refuses the whole conversation raises here, and says why.
            require_mappable(render_for_map(handle, given, **options))
            warn(
                "The chat template cannot write a reply as the last message, or cannot prompt for "
                "it where it stands, so that reply is not trained."
            )
        return sampler.finish()
    except UnsupportedConstruct as error:
        raise Unmappable(f"the template is not analysed, as {error}") from None


def _replies_to_train(
    starts: ChatStarts, sources: list[Sources] | None, context: set[int], given_count: int
) -> list[int]:
    """Returns the replies that are neither context nor made up by normalizing.

    A reply that was joined from several messages is context if any of them is.
    """
    found = [index for index, each in enumerate(starts.messages) if role_of(each) == "assistant"]
    if sources is None:
        if not found and any(each.get("role") not in _USUAL_ROLES for each in starts.messages):
            warn(
                'There is nothing to train, as no message has the role "assistant". For messages '
                "in another format, such as ShareGPT's, pass normalize=True."
            )
        return [index for index in found if index not in context]
    # The further items of one reply, as the Responses API has them, count for the first.
    origins = {origin for each in sources for origin, _ in each}
    context = set(context)
    for index in reversed(range(given_count)):
        if index in context and index not in origins:
            context.add(index - 1)

    trained = []
    for index in found:
        are_context = {origin in context for origin, _ in sources[index]}
        if are_context == {False}:
            trained.append(index)
        elif are_context == {False, True}:
            warn(
                "The chat template needs two replies in a row to be joined, and one of them is "
                "only context, so neither is trained."
            )
    if any(_are_one_reply(first, second, sources) for first, second in pairwise(trained)):
        warn(
            "The chat template cannot write text beside a call, or several calls, in one turn. So "
            "a reply is trained as several turns, and the model learns to stop after the first. "
            "Leave only one call, and no text, in such a reply."
        )
    return trained


def _are_one_reply(first: int, second: int, sources: list[Sources]) -> bool:
    """Tells whether normalizing has divided a reply into these two, with nothing between them."""
    return second == first + 1 and sources[first] == sources[second]


class _Sampler:
    """Gathers the replies of one conversation into samples."""

    def __init__(
        self,
        starts: ChatStarts,
        encoder: SampleEncoder,
        sources: list[Sources] | None,
        given_count: int,
    ) -> None:
        self._starts = starts
        self._encoder = encoder
        self._sources = sources
        self._given_count = given_count
        self._ending = exchanges.ending_of(starts)
        self._drafts: list[_Draft] = []
        self._openings: dict[str, str] = {}  # The tag that opens a turn, by its role.

    def add(self, index: int) -> bool:
        """Makes a sample of the next reply, which takes over each earlier one that it can.

        It returns False if the template cannot write that reply after its prompt.
        """
        reply = exchanges.prompted_reply(self._starts, index, self._ending)
        if reply is None:
            return False
        if lacks_inline_thought(self._starts.messages[index], reply.text[reply.prompt_end :]):
            warn(
                "The chat template cuts the reasoning out of a reply even when that comes last, so "
                "the reasoning is not trained. Pass a chat_template that keeps it."
            )
        staying: list[_Draft] = []
        spans: list[_TrainedSpan] = []
        for draft in self._drafts:
            span = self._span_in_prompt(draft.last, reply)
            if span is None:
                staying.append(draft)
            elif spans:
                spans += [*draft.earlier, span]
            else:  # The list is handed on, as copying it each time would take quadratic time.
                spans = draft.earlier
                spans.append(span)
        self._drafts = [*staying, _Draft(reply, spans)]
        return True

    def finish(self) -> list[ChatMap]:
        """Encodes the samples that stay."""
        if not self._drafts:
            return []
        chats = [self._mapped(draft.last) for draft in self._drafts]
        trial = self._trial(chats[-1])
        for chat in chats:
            replies.disown_opening(chat, trial)
        return list(map(self._sample, self._drafts, chats))

    def _trial(self, chat: MappedText) -> MappedText | None:
        """Maps the conversation that shows a default system prompt, if there can be one."""
        if replies.lacks_preamble(chat):
            return None
        return replies.trial_of(chat)

    def _span_in_prompt(self, earlier: PromptedReply, later: PromptedReply) -> _TrainedSpan | None:
        """Returns where the earlier reply is, if the later prompt begins with its whole sample."""
        text = earlier.text.removesuffix(self._ending.closing)
        tail_start = max(len(text) - _COMPARED_FIRST_CHARS, 0)
        if not later.text.startswith(text[tail_start:], tail_start, later.prompt_end):
            return None
        if not later.text.startswith(text):
            return None
        if not self._encoder.keeps_prompt(later.text, earlier.prompt_end):
            return None
        end = len(text)
        if not self._ending.has_stop_token:
            end += len(_checked_stop(replies.tag_at(later.text, end)))
        return _TrainedSpan(earlier.prompt_end, min(end, later.prompt_end), earlier.message)

    def _opening_after(self, reply: int) -> str:
        """Returns the tag that opens the turn after a reply, which depends on that turn's role."""
        if reply + 1 == len(self._starts.messages):
            return ""
        role = str(self._starts.messages[reply + 1].get("role"))
        if not self._openings.get(role):
            self._openings[role] = exchanges.opening_of_next_turn(self._starts, reply)
        return self._openings[role]

    def _mapped(self, reply: PromptedReply) -> MappedText:
        """Returns a mapped text that begins with the prompt, up to the header of the reply."""
        chat = reply.rewritten
        try:
            if chat is None:
                return self._starts.mapped(reply.message + 1, prompt=False)
            turn = chat.extent(reply.message)
            if turn is not None and reply.text.startswith(chat.text[: turn.start]):
                return chat
            return self._starts.mapped(reply.message, prompt=True)
        except (TokseamError, UnsupportedConstruct):
            raise
        except Exception as error:  # It did render these messages a moment ago.
            raise Unmappable("the template wrote another text the second time") from error

    def _sample(self, draft: _Draft, chat: MappedText) -> ChatMap:
        """Encodes one sample, and carries its owners and its mask over to the ids."""
        last = draft.last
        text = last.text
        if not self._ending.has_stop_token:
            text += _checked_stop(self._opening_after(last.message))
        spans = sorted([*draft.earlier, _TrainedSpan(last.prompt_end, len(text), last.message)])
        owners = _owners_of(text, chat, spans)
        if self._sources is not None:
            owners = owners_as_given(text, owners, self._sources)
        edges = {span.end for span in spans_of(owners)} | {span.end for span in spans}
        tokens = self._encoder.encode(text, [span.start for span in spans], edges)

        indices = owners[np.maximum(tokens.ends - 1, 0)]
        mask = np.zeros(len(indices), np.int8)
        for span, first in zip(spans, tokens.prompt_lengths, strict=True):
            stop = _count_tokens_begun(tokens.ends, span.end)
            mask[first:stop] = 1
        counts = np.bincount(indices[indices != TEMPLATE], minlength=self._given_count)
        return ChatMap(tokens.ids, indices.tolist(), mask.tolist(), counts.tolist())


def _checked_stop(tag: str) -> str:
    """Returns the tag on which a reply stops, and warns if there is none."""
    if not tag:
        warn(
            "A reply ends with no stop token, so it does not teach the model to stop. This "
            "chat template ends a reply only by opening the next turn: add an empty user "
            "message after the last reply, or an empty tool message if it is a call."
        )
    return tag


def _owners_of(text: str, chat: MappedText, spans: list[_TrainedSpan]) -> NDArray[np.int32]:
    """Returns the owner of each character. Those before the last turn are as in `chat`."""
    last = spans[-1]
    turn = chat.extent(last.message)
    if turn is not None:
        known = min(turn.start, last.start)
    else:  # `chat` is the prompt, and what follows its last message is the reply's header.
        known = int(np.flatnonzero(chat.owners != TEMPLATE).max(initial=-1)) + 1
    if not text.startswith(chat.text[:known]):
        raise Unmappable("the template wrote another text the second time")
    owners = np.full(len(text), last.message, np.int32)
    owners[:known] = chat.owners[:known]
    for start, end, message in spans:
        owners[start:end] = message
    return owners


def _count_tokens_begun(ends: NDArray[np.intp], position: int) -> int:
    """Counts the tokens that begin before a position, with all bytes of the character there."""
    count = int(ends.searchsorted(position, side="right"))
    straddles = 0 < count < len(ends) and ends[count - 1] < position
    return count + int(straddles)
