"""Reads messages in any format. Each text in them is kept, or the message is refused by place."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tokseam._hooks.stock import warn
from tokseam._messages.blocks import Blocks
from tokseam._messages.calls import ToolCall, call_in
from tokseam._messages.form import (
    REASONING_FIELDS,
    InvalidMessage,
    Json,
    MessageProblem,
    as_json,
    as_list,
    fields_of,
    media_of,
    text_part,
)
from tokseam._messages.formats import OTHER_CONTENT, MessageOutline, outline_of
from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import readable_json
from tokseam._messages.reasoning import reasoning_with_details

_PLAIN = {"role", "content"}
_DETAILS = ("reasoning_details", "thinking_blocks")  # Gateways repeat the reasoning in these.
_LABELS = ("role", "name", "id", "type", "status", "tool_call_id", "phase")
# Fields of a message that were read or say nothing to a model, as `plain_key` spells them.
_NOT_CONTENT = frozenset(
    {"role", "content", "name", "toolcallid", "toolcallids", "toolcalls", "reasoningcontent"}
    | {"model", "usage", "finishreason", "stopreason", "stopsequence", "timestamp", "createdat"}
    | {"additionalkwargs", "responsemetadata", "usagemetadata", "artifact", "outputconfig"}
    | {"agent", "messagetype", "clearat", "toolname", "created", "time", "date", "object"}
    | {"modelname", "provider", "servicetier", "container", "contextmanagement", "stopdetails"}
)
# Ids, times and metadata under an app's own names, such as `thread_id` and `updatedAt`.
_BOOKKEEPING_ENDING = re.compile(r"(?:_(?:ids?|uuid|at|metadata)|Ids?|ID|Uuid|At|Metadata)$")
_USUAL = frozenset({"role", "content", "name", "reasoning_content", "tool_calls", "tool_call_id"})
# Fields that some models' templates read from a message, which may then have no content.
_FOR_TEMPLATES = ("tools", "functions", "function_calls", "tool_responses", "response_format")


class ParsedChat(NamedTuple):
    """One given message can hold several, as Anthropic's results do, or be a part of one."""

    chat: list[Json]  # In the form that `form.py` describes. They are new dicts.
    origins: list[int]  # For each, the index of the given message at which it starts.


def read(
    messages: Iterable[Any],
    *,
    text_only: bool = False,
    lenient: bool = False,
    needs_content: bool = True,
    place: Callable[[int], str] = "messages[{}]".format,
) -> ParsedChat:
    """Raises `InvalidMessage`. The messages are not changed.

    Args:
        text_only: Refuse media. Those that a released version did not refuse are left out, with
            a warning.
        lenient: Take what cannot be read as well as may be. It is for messages that go to a
            template untouched, where only their roles, ids and rough sizes are wanted.
        needs_content: Refuse a message that has no `content` key, says nothing in any other way
            that we know, and has a string in an unknown field. Without this, it is read as if its
            content were null.
        place: Names a message in an error.
    """
    reader = _MessageReader(text_only=text_only, lenient=lenient, needs_content=needs_content)
    for at, given in enumerate(messages):
        try:
            reader.add(at, given)
        except (MessageProblem, RecursionError, TypeError, ValueError) as error:
            unwritable = MessageProblem(f"{{}} cannot be written as JSON ({type(error).__name__}).")
            fault = error if isinstance(error, MessageProblem) else unwritable
            if lenient and isinstance(given, dict):
                try:
                    reader.add(at, {"role": str(given.get("role")), "content": _rough_text(given)})
                    continue
                except RecursionError:
                    fault = MessageProblem("{} is nested too deeply to be read.")
            refusal = InvalidMessage(fault.problem.replace("{}", place(at), 1))
            refusal.field = f"messages[{at}]{fault.field}"
            raise refusal from None
    reading = reader.finish()
    if text_only:
        leave_out_media(reading.chat)
    return reading


def leave_out_media(chat: list[Json]) -> None:
    """Removes the placeholders of media from messages that were read, and warns if any had one."""
    with_media = list(filter(media_of, chat))
    for message in with_media:
        message["content"] = [part for part in message["content"] if part["type"] == "text"] or ""
    if with_media:
        warn("Media were left out of the prompt, since only text can be tokenized here.")


def other_fields(message: Json) -> Json:
    """Returns the fields of a message that hold text which only a template could read."""
    if message.keys() <= _USUAL:
        return {}
    return {key: value for key, value in message.items() if _is_other_text(key, value)}


def _is_other_text(key: str, value: Any) -> bool:
    if _BOOKKEEPING_ENDING.search(str(key)):
        return False
    try:
        return bool(unread({key: value}, _NOT_CONTENT))
    except RecursionError:  # A window can still size the rest of the message.
        return True


class _MessageReader:
    def __init__(self, *, text_only: bool, lenient: bool, needs_content: bool) -> None:
        self.reading = ParsedChat([], [])
        self._text_only, self._lenient = text_only, lenient
        self._needs_content = needs_content
        self._previous: MessageOutline | None = None
        self._unanswered: dict[str, list[Json]] = {}  # The last reply's calls by name, reversed.
        self._ids_made = 0
        self._more_thoughts: dict[int, list[str]] = {}  # By the index of the reply.

    def finish(self) -> ParsedChat:
        """Joins the reasoning of each reply that came in pieces, once, so that time is linear."""
        for at, thoughts in self._more_thoughts.items():
            reply = self.reading.chat[at]
            pieces = filter(None, [reply.get("reasoning_content"), *thoughts])
            reply["reasoning_content"] = "\n\n".join(pieces)
        return self.reading

    def add(self, at: int, given: Any) -> None:
        if type(given) is dict and given.keys() == _PLAIN and _is_plain(given):
            outline, messages = None, [dict(given)]
        else:
            outline = outline_of(fields_of(given))
            messages = self._messages_in(outline)
        chat, origins = self.reading
        if outline and messages[0]["role"] == "assistant" and self._continues(outline):
            more = messages.pop(0)
            if thought := more.pop("reasoning_content", None):
                chat[-1].setdefault("reasoning_content", "")
                self._more_thoughts.setdefault(len(chat) - 1, []).append(thought)
            _extend(chat[-1], more)
        for message in messages:
            if message["role"] == "tool":
                self._match(message)
            chat.append(message)
            origins.append(at)
        self._previous = outline

    def _continues(self, outline: MessageOutline) -> bool:
        """Whether it is more of the reply that was read last."""
        chat, previous = self.reading.chat, self._previous or MessageOutline({})
        is_same = outline.reply is not None and outline.reply == previous.reply
        is_more = outline.is_item or previous.is_item or is_same
        return is_more and bool(chat) and chat[-1]["role"] == "assistant"

    def _messages_in(self, outline: MessageOutline) -> list[Json]:
        message = outline.fields
        role, content = message.get("role"), message.get("content")
        if not isinstance(role, str):
            raise MessageProblem('{} has no "role", such as "user" or "assistant".', ".role")
        if not isinstance(content, str | list | tuple | None):
            raise MessageProblem(
                f'The content of {{}} is of type {type(content).__name__}, and "content" must be '
                "a string, a list of parts or null.",
                ".content",
            )
        blocks = Blocks(is_assistant=role == "assistant", text_only=self._text_only)
        if outline.is_lenient and not isinstance(content, str):
            blocks.add_leniently(content or ())
        elif not isinstance(content, str):
            blocks.add_all(content or ())
        elif content:
            blocks.add(content)
        _add_speech(message, blocks)
        _add_reasoning(message, blocks)
        self._add_calls(message, blocks, lacks_ids=outline.lacks_ids)
        _add_other_content(message, blocks, needs_content=self._needs_content)
        message["role"] = "tool" if role == "function" else role
        is_one_text = isinstance(content, str | None) or outline.is_stream
        joint = "" if outline.is_stream else "\n"
        message["content"] = _content(blocks.parts, joint, is_one_text=is_one_text)
        if blocks.is_assistant:
            return [message, *blocks.results]
        if blocks.parts or not blocks.results:
            return [*blocks.results, message]
        blocks.results[-1].update(other_fields(message))  # The results stand in for the message.
        return blocks.results

    def _add_calls(self, message: Json, blocks: Blocks, *, lacks_ids: bool) -> None:
        """Brings together the calls that stand beside the content, and those that stood in it."""
        listed = list(map(call_in, as_list(message.pop("tool_calls", None))))
        legacy = message.pop("function_call", None)
        if legacy and all(call.fields["function"] != legacy for call in listed):
            listed.append(call_in({"function": legacy}))
        # The frameworks keep a call in both places, and a stream may have filled in only one.
        known = {_identity(call): call.fields["function"] for call in listed}
        for call in blocks.calls:
            if _identity(call) in known and not known[_identity(call)]["arguments"]:
                known[_identity(call)]["arguments"] = call.fields["function"]["arguments"]
        calls = [self._named(call) for call in listed]
        calls += [self._named(call) for call in blocks.calls if _identity(call) not in known]
        for call in [*listed, *blocks.calls]:
            blocks.add_unread(call.left)
        if not calls:
            return
        if not blocks.is_assistant:
            blocks.add(as_json(calls))
            return
        for fields in calls if lacks_ids or legacy else ():
            if fields.get("id") is None:
                self._ids_made += 1
                fields["id"] = f"call_{self._ids_made}"
        message["tool_calls"] = calls

    def _named(self, call: ToolCall) -> Json:
        function = call.fields["function"]
        if not isinstance(function.get("name"), str):
            if not self._lenient and not function["arguments"]:
                raise MessageProblem("A tool call of {} has no function name.", ".tool_calls")
            # A model wrote it so, and the conversation has to go on.
            function["name"] = as_json(function.get("name") or "")
        return call.fields

    def _match(self, result: Json) -> None:
        """Give a result with no id that of the first open call with its name, or of any."""
        chat = self.reading.chat
        if not chat or chat[-1]["role"] != "tool":
            self._unanswered = {}
            for call in reversed(chat[-1].get("tool_calls", ()) if chat else ()):
                self._unanswered.setdefault(call["function"]["name"], []).append(call)
            self._unanswered[""] = list(reversed(chat[-1].get("tool_calls", ()))) if chat else []
        if result.get("tool_call_id") is None:
            waiting = self._unanswered.get(str(result.get("name"))) or self._unanswered[""]
            if waiting and (id_ := waiting.pop().get("id")) is not None:
                result["tool_call_id"] = id_


def _is_plain(message: Json) -> bool:
    return type(message["content"]) is str and message["role"] in ("user", "system")


def _content(parts: list[Json], joint: str, *, is_one_text: bool) -> str | list[Json]:
    if not parts:
        return ""
    if is_one_text and all(part["type"] == "text" for part in parts):
        return joint.join(part["text"] for part in parts)
    return parts


def _rough_text(message: Json) -> str:
    with suppress(RecursionError, TypeError, ValueError):
        return readable_json(message)
    return str(message)


def _identity(call: ToolCall) -> str:
    function = call.fields["function"]
    return as_json(call.fields.get("id") or [function.get("name"), as_json(function["arguments"])])


def _take_held(message: Json, keys: tuple[str, ...]) -> list[Any]:
    return [message.pop(key) for key in keys if message.get(key)]


def _add_speech(message: Json, blocks: Blocks) -> None:
    """Adds a refusal and the transcript of a spoken reply, which stand beside the content."""
    for refusal in _take_held(message, ("refusal",)):
        _add_unless_said(as_json(refusal), blocks)
    for audio in _take_held(message, ("audio",)):
        rest = dict(audio) if isinstance(audio, Mapping) else {"audio": audio}
        if isinstance(rest.get("transcript"), str):
            blocks.add(rest.pop("transcript"))
        if isinstance(audio, Mapping):
            rest = unread(rest, ("data", "format"))
        blocks.add_unread(rest)


def _add_reasoning(message: Json, blocks: Blocks) -> None:
    reasoning = ["".join(blocks.thoughts), *_take_held(message, REASONING_FIELDS)]
    thought = reasoning_with_details(reasoning, _take_held(message, _DETAILS))
    if thought and blocks.is_assistant:
        message["reasoning_content"] = thought
    elif thought:
        blocks.add(thought)


def _add_other_content(message: Json, blocks: Blocks, *, needs_content: bool) -> None:
    """Adds text that stands under another key than `content`.

    An unknown field stays for the template, which may read it. But where the message says nothing
    else, that field must be its content.
    """
    says_nothing = not (blocks.parts or blocks.results or blocks.thoughts)
    says_nothing &= not (message.get("tool_calls") or message.get("reasoning_content"))
    if needs_content and says_nothing and "content" not in message:
        _refuse_stray_text(message)
    for key in OTHER_CONTENT:
        if key in message and unread({key: message[key]}):
            texts = [part["text"] for part in blocks.parts if part["type"] == "text"]
            said = {*texts, *(joint.join(texts) for joint in ("", "\n", "\n\n"))}
            other = Blocks()
            other.add_leniently(as_list(message.pop(key)))
            blocks.parts += [part for part in other.parts if part.get("text") not in said]
            blocks.results += other.results
    if says_nothing and not blocks.parts:
        stray = other_fields(message)
        blocks.add_unread({key: message.pop(key) for key in stray if key not in _FOR_TEMPLATES})


def _add_unless_said(text: str, blocks: Blocks) -> None:
    if all(part.get("text") != text for part in blocks.parts):
        blocks.add(text)


def _refuse_stray_text(message: Json) -> None:
    for key, value in message.items():
        if value and isinstance(value, str) and key not in _LABELS:
            raise MessageProblem(
                f'{{}} has neither "content" nor "tool_calls", and its {key!r:.40} is no field '
                "of a format that is known.",
                ".content",
            )


def _extend(reply: Json, more: Json) -> None:
    """Adds a further piece to a reply. A field that the reply has with another value is text."""
    added = Blocks(parts=_as_parts(more["content"]))
    for key, value in other_fields(more).items():
        if reply.setdefault(key, value) != value:
            added.add_json({key: value})
    if added.parts:
        reply["content"] = _as_parts(reply["content"])
        reply["content"] += added.parts
    if "tool_calls" in more:
        reply.setdefault("tool_calls", []).extend(more["tool_calls"])


def _as_parts(content: str | list[Json]) -> list[Json]:
    if isinstance(content, list):
        return content
    return [text_part(content)] if content else []
