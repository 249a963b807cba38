"""Reads messages in any format. Each text in them is kept, or the message is refused by place."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tokseam._messages.blocks import Blocks, as_list, call_in, reasoning_in
from tokseam._messages.form import (
    REASONING_FIELDS,
    Fault,
    Json,
    Unreadable,
    as_json,
    fields_of,
    text_part,
)
from tokseam._messages.formats import Outline, outline_of

_PLAIN = {"role", "content"}
_DETAILS = ("reasoning_details", "thinking_blocks")  # Gateways repeat the reasoning in these.
_BESIDE = ("refusal", "audio", *REASONING_FIELDS, *_DETAILS)
_LABELS = ("role", "name", "id", "type", "status", "tool_call_id", "phase")


class Reading(NamedTuple):
    """One given message can hold several, as Anthropic's results do, or be a part of one."""

    chat: list[Json]  # In the form that `form.py` describes. They are new dicts.
    origins: list[int]  # For each, the index of the given message at which it starts.


def read(
    messages: Iterable[Any],
    *,
    text_only: bool = False,
    lenient: bool = False,
    place: Callable[[int], str] = "messages[{}]".format,
) -> Reading:
    """Raises `Unreadable`. The messages are not changed.

    Args:
        text_only: Refuse media.
        lenient: Take what cannot be read as well as may be. It is for messages that go to a
            template untouched, where only their roles, ids and rough sizes are wanted.
        place: Names a message in an error.
    """
    reader = _Reader(text_only=text_only, lenient=lenient)
    for at, given in enumerate(messages):
        try:
            reader.add(at, given)
        except (Fault, RecursionError, TypeError, ValueError) as error:
            if lenient and isinstance(given, dict):
                reader.add(at, {"role": str(given.get("role")), "content": str(given)})
                continue
            unwritable = Fault(f"{{}} cannot be written as JSON ({type(error).__name__}).")
            fault = error if isinstance(error, Fault) else unwritable
            refusal = Unreadable(fault.problem.replace("{}", place(at), 1))
            refusal.field = f"messages[{at}]{fault.field}"
            raise refusal from None
    return reader.reading


class _Reader:
    def __init__(self, *, text_only: bool, lenient: bool) -> None:
        self.reading = Reading([], [])
        self._text_only, self._lenient = text_only, lenient
        self._previous: Outline | None = None
        self._unanswered: dict[str, list[Json]] = {}  # The last reply's calls by name, reversed.
        self._ids_made = 0

    def add(self, at: int, given: Any) -> None:
        if type(given) is dict and given.keys() == _PLAIN and _is_plain(given):
            outline, messages = None, [dict(given)]
        else:
            outline = outline_of(fields_of(given))
            messages = self._messages_in(outline)
        chat, origins = self.reading
        if outline and messages[0]["role"] == "assistant" and self._continues(outline):
            _extend(chat[-1], messages.pop(0))
        for message in messages:
            if message["role"] == "tool":
                self._match(message)
            chat.append(message)
            origins.append(at)
        self._previous = outline

    def _continues(self, outline: Outline) -> bool:
        """Whether it is more of the reply that was read last."""
        chat, previous = self.reading.chat, self._previous or Outline({})
        is_same = outline.reply is not None and outline.reply == previous.reply
        is_more = outline.is_item or previous.is_item or is_same
        return is_more and bool(chat) and chat[-1]["role"] == "assistant"

    def _messages_in(self, outline: Outline) -> list[Json]:
        message = outline.fields
        role, content = message.get("role"), message.get("content")
        if not isinstance(role, str):
            raise Fault('{} has no "role", such as "user" or "assistant".', ".role")
        if not isinstance(content, str | list | tuple | None):
            raise Fault(
                f'The content of {{}} is of type {type(content).__name__}, and "content" must be '
                "a string, a list of parts or null.",
                ".content",
            )
        blocks = Blocks(is_assistant=role == "assistant", text_only=self._text_only)
        if not isinstance(content, str):
            blocks.add_all(content or ())
        elif content:
            blocks.add(content)
        self._add_fields(message, blocks, lacks_ids=outline.lacks_ids)
        if "content" not in message and not (blocks.parts or blocks.calls or blocks.thoughts):
            _refuse_stray_text(message)
        message["role"] = "tool" if role == "function" else role
        is_one_text = isinstance(content, str | None) or outline.is_stream
        joint = "" if outline.is_stream else "\n"
        message["content"] = _content(blocks.parts, joint, is_one_text=is_one_text)
        if blocks.is_assistant:
            return [message, *blocks.results]
        return [*blocks.results, message] if blocks.parts or not blocks.results else blocks.results

    def _add_fields(self, message: Json, blocks: Blocks, *, lacks_ids: bool) -> None:
        """Bring together what stands beside the content, and what stood in it."""
        beside = {key: message.pop(key) for key in _BESIDE if message.get(key)}
        if "refusal" in beside:
            said = {part.get("text") for part in blocks.parts}
            blocks.parts += [text_part(text) for text in {as_json(beside["refusal"])} - said]
        match beside.get("audio"):
            case {"transcript": str(transcript)}:
                blocks.add(transcript)
        thoughts = ["".join(blocks.thoughts), *map(beside.get, REASONING_FIELDS)]
        thought = reasoning_in(thoughts) or reasoning_in([*map(beside.get, _DETAILS)])
        calls, legacy = as_list(message.pop("tool_calls", None)), message.pop("function_call", None)
        calls = [self._call(call) for call in calls]
        calls += [self._call({"function": legacy})] if legacy and not _is_in(legacy, calls) else []
        if not blocks.is_assistant:
            blocks.parts += map(text_part, filter(None, [thought, as_json(calls or "")]))
            return
        if thought:
            message["reasoning_content"] = thought
        known = set(map(_identity, calls))  # The frameworks keep a call in both places.
        calls += [self._call(call) for call in blocks.calls if _identity(call) not in known]
        for call in calls if lacks_ids or legacy else ():
            if call.get("id") is None:
                self._ids_made += 1
                call["id"] = f"call_{self._ids_made}"
        if calls:
            message["tool_calls"], blocks.calls = calls, calls

    def _call(self, given: Any) -> Json:
        call = fields_of(given, "A tool call of {}", ".tool_calls")
        if isinstance(call.get("custom"), dict):
            call = call_in({**call["custom"], "type": "custom", "id": call.get("id")})
        elif call.get("function") is None:
            call = call_in(call)
        function = fields_of(call["function"], "A tool call of {}", ".tool_calls")
        if not isinstance(function.get("name"), str):
            if not self._lenient and not function.get("arguments"):
                raise Fault("A tool call of {} has no function name.", ".tool_calls")
            function["name"] = ""  # A model wrote it so, and the conversation has to go on.
        function["arguments"] = function.get("arguments") or {}
        return {**call, "type": call.get("type") or "function", "function": function}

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


def _identity(call: Json) -> str:
    function = call["function"]
    return as_json(call.get("id") or [function["name"], as_json(function["arguments"])])


def _is_in(legacy: Any, calls: list[Json]) -> bool:
    return any(call["function"] == legacy for call in calls)


def _refuse_stray_text(message: Json) -> None:
    for key, value in message.items():
        if value and isinstance(value, str) and key not in _LABELS:
            raise Fault(
                f'{{}} has neither "content" nor "tool_calls", and its {key!r:.40} is no field '
                "of a format that is known.",
                ".content",
            )


def _extend(reply: Json, more: Json) -> None:
    """Add a further piece to a reply."""
    if more["content"]:
        if isinstance(reply["content"], str):
            reply["content"] = [text_part(reply["content"])] if reply["content"] else []
        content = more["content"]
        reply["content"] += [text_part(content)] if isinstance(content, str) else content
    if thought := more.get("reasoning_content"):
        earlier = reply.get("reasoning_content")
        reply["reasoning_content"] = f"{earlier}\n\n{thought}" if earlier else thought
    if "tool_calls" in more:
        reply.setdefault("tool_calls", []).extend(more["tool_calls"])
