"""Reads messages in any format. Each text in them is kept, or an error names the message.

A given message goes through three steps:

1. `outline_of` renames its fields to OpenAI's.
2. `_messages_in` sorts its content and other fields into `Blocks`, and makes messages of those.
3. `add` relates them to earlier ones: it joins the parts of a reply, and ties results to calls.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from tokseam._hooks.stock import warn
from tokseam._messages.blocks import Blocks
from tokseam._messages.calls import ToolCall, call_in
from tokseam._messages.form import (
    REASONING_DETAILS_FIELDS,
    REASONING_FIELDS,
    Content,
    InvalidMessage,
    Json,
    MessageProblem,
    as_json,
    as_list,
    as_parts,
    fields_of,
    media_of,
)
from tokseam._messages.formats import OTHER_CONTENT, MessageOutline, outline_of
from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import is_encoded, readable_json
from tokseam._messages.reasoning import reasoning_with_details

_PLAIN_FIELDS = {"role", "content"}
# The strings in these fields label a message, and so cannot be its content under a wrong key.
_LABELS = ("role", "name", "id", "type", "status", "tool_call_id", "phase")
# Fields of a message that were read or say nothing to a model, in `plain_key`'s form.
_NOT_CONTENT = frozenset(
    {"role", "content", "name", "toolcallid", "toolcallids", "toolcalls", "reasoningcontent"}
    | {"model", "usage", "finishreason", "stopreason", "stopsequence", "timestamp", "createdat"}
    | {"additionalkwargs", "responsemetadata", "usagemetadata", "artifact", "outputconfig"}
    | {"agent", "messagetype", "clearat", "toolname", "created", "time", "date", "object"}
    | {"modelname", "provider", "servicetier", "container", "contextmanagement", "stopdetails"}
)
# Ids, times and metadata under an app's own names, such as `thread_id` and `updatedAt`.
_BOOKKEEPING_ENDING = re.compile(r"(?:_(?:ids?|uuid|at|metadata)|Ids?|ID|Uuid|At|Metadata)$")
_FIELDS_OF_THE_FORM = frozenset(
    {"role", "content", "name", "reasoning_content", "tool_calls", "tool_call_id"}
)
# Fields that some models' templates read from a message, which may then have no content.
_FOR_TEMPLATES = ("tools", "functions", "function_calls", "tool_responses", "response_format")
_READING_ERRORS = (MessageProblem, RecursionError, TypeError, ValueError)


class ParsedChat(NamedTuple):
    """Messages in our form, and where each came from.

    One given message can hold several, as Anthropic's results do, or be only a part of one.
    """

    chat: list[Json]  # In the form that `form.py` describes. They are new dicts.
    origins: list[int]  # For each, the index of the given message at which it starts.


def read(
    messages: Iterable[object],
    *,
    text_only: bool = False,
    lenient: bool = False,
    name_of: Callable[[int], str] = "messages[{}]".format,
) -> ParsedChat:
    """Returns the messages in our form, or raises `InvalidMessage`. They are not changed.

    Anthropic keeps a tool's result inside a user's message, so this one becomes two:

    >>> result = {"type": "tool_result", "tool_use_id": "a", "content": "18 C"}
    >>> chat, origins = read([{"role": "user", "content": [result, "And tomorrow?"]}])
    >>> [message["role"] for message in chat], origins
    (['tool', 'user'], [0, 0])

    Args:
        text_only: Refuse media. Those that a released version did not refuse are left out, with
            a warning.
        lenient: Take what cannot be read as well as may be. It is for messages that go to a
            template untouched, where only their roles, ids and rough sizes are wanted.
        name_of: Gives the name by which an error calls the message of an index.
    """
    reader = _MessageReader(text_only=text_only, lenient=lenient, needs_content=True)
    for index, given in enumerate(messages):
        try:
            reader.add(index, given)
        except _READING_ERRORS as error:
            if not (lenient and isinstance(given, dict)):
                raise _refusal(error, index, name_of) from None
            try:
                reader.add(index, {"role": str(given.get("role")), "content": _rough_text(given)})
            except RecursionError:
                too_deep = MessageProblem("{} is nested too deeply to be read.")
                raise _refusal(too_deep, index, name_of) from None
    parsed = reader.finish()
    if text_only:
        leave_out_media(parsed.chat)
    return parsed


def read_from(messages: Iterable[object], start: int, ids_made: int) -> tuple[ParsedChat, int]:
    """Reads the messages of a conversation from index `start` on, none of which needs content.

    The first must not be a result, or more of the reply before it. Calls that lack an id are
    numbered on from `ids_made`, and the new count is returned too.
    """
    reader = _MessageReader(text_only=False, lenient=False, needs_content=False)
    reader.ids_made = ids_made
    for index, given in enumerate(messages, start):
        try:
            reader.add(index, given)
        except _READING_ERRORS as error:
            raise _refusal(error, index, "messages[{}]".format) from None
    return reader.finish(), reader.ids_made


def _refusal(error: Exception, index: int, name_of: Callable[[int], str]) -> InvalidMessage:
    """Returns the error for the user. Any but a `MessageProblem` came from serializing a value."""
    if not isinstance(error, MessageProblem):
        error = MessageProblem(f"{{}} cannot be written as JSON ({type(error).__name__}).")
    refusal = InvalidMessage(error.problem.replace("{}", name_of(index), 1))
    refusal.field = f"messages[{index}]{error.field}"
    return refusal


def leave_out_media(chat: list[Json]) -> None:
    """Removes the placeholders of media from messages that were read, and warns if any had one."""
    with_media = list(filter(media_of, chat))
    for message in with_media:
        texts = [part for part in message["content"] if part["type"] == "text"]
        message["content"] = texts if texts else ""
    if with_media:
        warn("Media were left out of the prompt, since only text can be tokenized here.")


def other_fields(message: Json) -> Json:
    """Returns the fields of a message that hold text which only a template could read."""
    if message.keys() <= _FIELDS_OF_THE_FORM:
        return {}
    return {key: value for key, value in message.items() if _is_other_text(key, value)}


def _is_other_text(key: str, value: object) -> bool:
    if _BOOKKEEPING_ENDING.search(str(key)):
        return False
    try:
        return bool(unread({key: value}, _NOT_CONTENT))
    except RecursionError:  # A window can still size the rest of the message.
        return True


class _MessageReader:
    """Reads one conversation, message by message. `read` describes the other arguments.

    Args:
        needs_content: Refuse a message that has no `content` key, says nothing in any other way
            that we know, and has a string in an unknown field. Without this, it is read as if its
            content were null.
    """

    def __init__(self, *, text_only: bool, lenient: bool, needs_content: bool) -> None:
        self._text_only = text_only
        self._lenient = lenient
        self._needs_content = needs_content
        self._chat: list[Json] = []
        self._origins: list[int] = []
        self._previous: MessageOutline | None = None  # None also after a plain message.
        # The last reply's calls by name, and under "" all of them. The next to be answered is last.
        self._unanswered: dict[str, list[Json]] = {}
        self.ids_made = 0
        self._more_thoughts: dict[int, list[str]] = {}  # By the index of the reply.

    def add(self, origin: int, given: object) -> None:
        """Reads the given message of this index, which adds any number of messages to the chat."""
        # Many messages need no reading, and this runs for each of them on every turn.
        if type(given) is dict and given.keys() == _PLAIN_FIELDS and _is_plain(given):
            outline = None
            messages = [dict(given)]
        else:
            outline = outline_of(fields_of(given))
            messages = self._messages_in(outline)
            if messages[0]["role"] == "assistant" and self._continues_reply(outline):
                self._extend_reply(messages.pop(0))
        for message in messages:
            if message["role"] == "tool":
                self._tie_to_call(message)
            self._chat.append(message)
            self._origins.append(origin)
        self._previous = outline

    def finish(self) -> ParsedChat:
        """Returns the chat, with the reasoning of each reply that came in parts joined.

        Joining it part by part would take quadratic time.
        """
        for index, more_thoughts in self._more_thoughts.items():
            reply = self._chat[index]
            thoughts = filter(None, [reply.get("reasoning_content"), *more_thoughts])
            reply["reasoning_content"] = "\n\n".join(thoughts)
        return ParsedChat(self._chat, self._origins)

    def _continues_reply(self, outline: MessageOutline) -> bool:
        """Tells whether an assistant's message is more of the reply that was read last."""
        previous = self._previous
        if previous is None or self._chat[-1]["role"] != "assistant":
            return False
        has_same_id = outline.reply is not None and outline.reply == previous.reply
        return outline.is_item or previous.is_item or has_same_id

    def _extend_reply(self, more: Json) -> None:
        reply = self._chat[-1]
        thought = more.pop("reasoning_content", None)
        if thought:
            reply.setdefault("reasoning_content", "")
            self._more_thoughts.setdefault(len(self._chat) - 1, []).append(thought)
        _extend(reply, more)

    def _messages_in(self, outline: MessageOutline) -> list[Json]:
        """Returns the message in our form, and one more for each tool's result that it held."""
        message = outline.fields
        role = message.get("role")
        content = message.get("content")
        if not isinstance(role, str):
            raise MessageProblem('{} has no "role", such as "user" or "assistant".', ".role")
        if not isinstance(content, str | list | tuple | None):
            raise MessageProblem(
                f'The content of {{}} is of type {type(content).__name__}, and "content" must be '
                "a string, a list of parts or null.",
                ".content",
            )

        blocks = Blocks(is_assistant=role == "assistant", text_only=self._text_only)
        if isinstance(content, str):
            if content:
                blocks.add(content)
        elif outline.is_lenient:
            blocks.add_leniently(content or ())
        else:
            blocks.add_all(content or ())
        # Each of these takes the fields that it reads out of the message.
        _add_speech(message, blocks)
        _add_reasoning(message, blocks)
        self._add_calls(message, blocks, lacks_ids=outline.lacks_ids)
        _add_other_content(message, blocks, needs_content=self._needs_content)
        _add_images(message, blocks)

        if role == "function":  # This is OpenAI's older name for it.
            message["role"] = "tool"
        if outline.is_stream:
            message["content"] = _content(blocks.parts, "", is_one_text=True)
        else:
            is_one_text = isinstance(content, str | None)
            message["content"] = _content(blocks.parts, "\n", is_one_text=is_one_text)

        # A result must follow its call directly: after a reply, but before what the user says.
        if blocks.is_assistant:
            return [message, *blocks.results]
        if blocks.parts or not blocks.results:
            return [*blocks.results, message]
        blocks.results[-1].update(other_fields(message))  # The results stand in for the message.
        return blocks.results

    def _add_calls(self, message: Json, blocks: Blocks, *, lacks_ids: bool) -> None:
        """Brings together the calls that stand beside the content, and those that stood in it."""
        listed = list(map(call_in, as_list(message.pop("tool_calls", None))))
        legacy = message.pop("function_call", None)  # OpenAI's older form of one call, with no id.
        if legacy and all(call.fields["function"] != legacy for call in listed):
            listed.append(call_in({"function": legacy}))

        # The frameworks keep a call in both, and a stream may have filled in only one of the two.
        functions = {_identity(call): call.fields["function"] for call in listed}
        only_in_content = []
        for call in blocks.calls:
            function = functions.get(_identity(call))
            if function is None:
                only_in_content.append(call)
            elif not function["arguments"]:
                function["arguments"] = call.fields["function"]["arguments"]
        calls = [self._named(call) for call in [*listed, *only_in_content]]
        for call in [*listed, *blocks.calls]:
            blocks.add_unread(call.left)

        if not calls:
            return
        if not blocks.is_assistant:  # Templates show only an assistant's calls.
            blocks.add(as_json(calls))
            return
        if lacks_ids or legacy:
            for fields in calls:
                if fields.get("id") is None:
                    self.ids_made += 1
                    fields["id"] = f"call_{self.ids_made}"
        message["tool_calls"] = calls

    def _named(self, call: ToolCall) -> Json:
        """Returns a call's fields with a string as its name. A wholly empty call is refused."""
        function = call.fields["function"]
        if not isinstance(function.get("name"), str):
            if not self._lenient and not function["arguments"]:
                raise MessageProblem("A tool call of {} has no function name.", ".tool_calls")
            # A model wrote it so, and the conversation has to go on.
            function["name"] = as_json(function.get("name") or "")
        return call.fields

    def _tie_to_call(self, result: Json) -> None:
        """Gives a result with no id that of the first open call with its name, or else of any."""
        previous: Json = self._chat[-1] if self._chat else {}
        if previous.get("role") != "tool":  # This is the first result after a reply.
            calls = list(reversed(previous.get("tool_calls", ())))
            self._unanswered = {}
            for call in calls:
                self._unanswered.setdefault(call["function"]["name"], []).append(call)
            self._unanswered[""] = calls
        if result.get("tool_call_id") is not None:
            return
        waiting = self._unanswered.get(str(result.get("name")))
        if not waiting:
            waiting = self._unanswered[""]
        if waiting:
            call_id = waiting.pop().get("id")
            if call_id is not None:
                result["tool_call_id"] = call_id


def _is_plain(message: Json) -> bool:
    """Tells whether a message of only a role and content is in our form as it stands.

    A reply or a result may not be, since it may have to be tied to the messages before it.
    """
    return type(message["content"]) is str and message["role"] in ("user", "system")


def _content(parts: list[Json], separator: str, *, is_one_text: bool) -> Content:
    """Returns the parts, or one string if the content was given as one and has gained no media."""
    if not parts:
        return ""
    if is_one_text and all(part["type"] == "text" for part in parts):
        return separator.join(part["text"] for part in parts)
    return parts


def _rough_text(message: Json) -> str:
    """Returns a text of about the size of a message that cannot be read."""
    with suppress(RecursionError, TypeError, ValueError):
        return readable_json(message)
    return str(message)


def _identity(call: ToolCall) -> str:
    """Returns what tells two copies of a call from two calls: the id, or else all it says."""
    function = call.fields["function"]
    if call.fields.get("id"):
        return as_json(call.fields["id"])
    return as_json([function.get("name"), as_json(function["arguments"])])


def _take_held(message: Json, keys: tuple[str, ...]) -> list[object]:
    """Removes and returns the values of those of these fields that hold anything."""
    return [message.pop(key) for key in keys if message.get(key)]


def _add_speech(message: Json, blocks: Blocks) -> None:
    """Adds a refusal and the transcript of a spoken reply, which stand beside the content."""
    for refusal in _take_held(message, ("refusal",)):
        _add_unless_said(as_json(refusal), blocks)
    for audio in _take_held(message, ("audio",)):
        if not isinstance(audio, Mapping):
            blocks.add_unread({"audio": audio})
            continue
        rest = dict(audio)
        if isinstance(rest.get("transcript"), str):
            blocks.add(rest.pop("transcript"))
        blocks.add_unread(unread(rest, ("data", "format")))


def _add_images(message: Json, blocks: Blocks) -> None:
    """Adds a placeholder for each image in base64 beside the content, where Ollama has them."""
    if is_encoded(message.get("images")):
        blocks.add_leniently({"type": "image"} for _ in as_list(message.pop("images")))


def _add_reasoning(message: Json, blocks: Blocks) -> None:
    """Gathers the reasoning from the blocks and from each field that may have some."""
    reasoning = ["".join(blocks.thoughts), *_take_held(message, REASONING_FIELDS)]
    thought = reasoning_with_details(reasoning, _take_held(message, REASONING_DETAILS_FIELDS))
    if thought and blocks.is_assistant:
        message["reasoning_content"] = thought
    elif thought:
        blocks.add(thought)


def _add_other_content(message: Json, blocks: Blocks, *, needs_content: bool) -> None:
    """Adds text that stands under another key than `content`.

    An unknown field stays for the template, which may read it. But where the message says nothing
    else, that field must be its content.
    """
    has_blocks = blocks.parts or blocks.results or blocks.thoughts
    has_calls_or_reasoning = message.get("tool_calls") or message.get("reasoning_content")
    says_nothing = not has_blocks and not has_calls_or_reasoning
    lacks_content = says_nothing and "content" not in message
    if needs_content and lacks_content:
        _refuse_stray_text(message)
    for key in OTHER_CONTENT:
        if key in message and unread({key: message[key]}):
            _add_unless_a_copy(message.pop(key), blocks)
    if says_nothing and not blocks.parts:
        stray = other_fields(message)
        blocks.add_unread({key: message.pop(key) for key in stray if key not in _FOR_TEMPLATES})


def _add_unless_a_copy(content: object, blocks: Blocks) -> None:
    """Adds further content, but for texts that repeat one part of the message or all of them."""
    texts = [part["text"] for part in blocks.parts if part["type"] == "text"]
    said = {*texts, *(separator.join(texts) for separator in ("", "\n", "\n\n"))}
    other = Blocks()
    other.add_leniently(as_list(content))
    blocks.parts += [part for part in other.parts if part.get("text") not in said]
    blocks.results += other.results


def _add_unless_said(text: str, blocks: Blocks) -> None:
    if all(part.get("text") != text for part in blocks.parts):
        blocks.add(text)


def _refuse_stray_text(message: Json) -> None:
    """Refuses a message without content if it has a string under an unknown key, likely a slip."""
    for key, value in message.items():
        is_text = isinstance(value, str) and value != ""
        if is_text and key not in _LABELS:
            raise MessageProblem(
                f'{{}} has neither "content" nor "tool_calls", and its {key!r:.40} is no field '
                "of a format that is known.",
                ".content",
            )


def _extend(reply: Json, more: Json) -> None:
    """Adds a further part to a reply. A field that the reply has with another value is text."""
    added = Blocks(parts=as_parts(more["content"]))
    for key, value in other_fields(more).items():
        if reply.setdefault(key, value) != value:
            added.add_json({key: value})
    if added.parts:
        reply["content"] = as_parts(reply["content"])
        reply["content"] += added.parts
    if "tool_calls" in more:
        reply.setdefault("tool_calls", []).extend(more["tool_calls"])
