"""Rewrites messages and tools into the form that one template takes. This is `normalize=True`.

`tokseam._messages` first reads any provider's format into OpenAI's. `_adapted` then makes each
change that the template's `Capabilities` call for, such as merging two user's messages for a
template whose roles must alternate. What the template cannot show is reported as a loss.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tokseam._chat import omissions
from tokseam._chat.capabilities import Capabilities, with_reasoning
from tokseam._chat.schemas import repaired
from tokseam._messages import Json, as_json, media_of, read_tools
from tokseam._messages.form import Content, text_part
from tokseam._messages.reader import read_from

_USUAL_ROLES = ("system", "user", "assistant", "tool")
_ROLES_AT_SEAMS = (("user", "assistant"), ("assistant", "user"), ("tool", "assistant"))
_SHORT_ID_LENGTH = 9  # Mistral's templates refuse an id of any other length.
# A message carries its sources under this key while it is adapted. No real field has a NUL.
_SOURCES = "\0sources"
# The given messages from which one adapted message was made, which `map_chat` needs to know. Each
# has its index and, where several were merged, its first text, by which its start can be found.
Sources = tuple[tuple[int, str], ...]


class Normalized(NamedTuple):
    """A conversation in a template's form, and what is needed to warn of its losses."""

    messages: list[Json]
    tools: list[Any] | None
    losses: list[str]  # The kinds of things in it that the template never shows, such as "media".
    sources: list[Sources]  # For each message.
    marked: (
        omissions.ChatWithMarkers
    )  # A copy whose render shows what else the template leaves out.


class AdaptedChat(NamedTuple):
    """A conversation's messages up to some point, in a template's form. It is never changed."""

    messages: list[Json]
    losses: list[str]
    sources: list[Sources]
    marked: omissions.ChatWithMarkers
    # Adapting the later messages needs these.
    given_count: int
    ids_made: int
    names: dict[str, str]  # The function's name, by the id that its call was given with.

    def extended(
        self, given: list[Any], template: Capabilities, *, has_tools: bool
    ) -> "AdaptedChat":
        """Returns the chat with more messages. Unless it is empty, they must follow a seam."""
        # The first release normalized a message with no content, so such a message must not raise.
        (chat, origins), ids_made = read_from(given, self.given_count, self.ids_made)
        fields = self.marked.fields + omissions.count_fields(chat)
        for message, origin in zip(chat, origins, strict=True):
            message[_SOURCES] = ((origin, ""),)
            if message["role"] == "developer" and template.lacks_developer:
                message["role"] = "system"
        losses = list(dict.fromkeys([*self.losses, *_losses(chat, template)]))

        # The copy is made first, since adapting changes the messages in place.
        marking = omissions.Marking(self.marked.kinds)
        copies = list(map(marking.marked, chat))
        opens_with_tools = has_tools and self.given_count == 0
        copies, _ = _adapted(copies, template, self.names.copy(), opens_with_tools=opens_with_tools)
        names = self.names.copy()
        chat, sources = _adapted(chat, template, names, opens_with_tools=opens_with_tools)
        return AdaptedChat(
            self.messages + chat,
            losses,
            self.sources + sources,
            omissions.ChatWithMarkers(self.marked.messages + copies, marking.kinds, fields),
            self.given_count + len(given),
            ids_made,
            names,
        )

    def with_tools(self, offered: list[Any], template: Capabilities) -> Normalized:
        """Returns the whole conversation, given what `adapted_tools` has made of its tools."""
        losses = self.losses
        if offered and template.lacks_tools:
            losses = ["tools", *losses]
        if not offered and not template.needs_tool_list:
            return Normalized(self.messages, None, losses, self.sources, self.marked)
        return Normalized(self.messages, offered, losses, self.sources, self.marked)


EMPTY_CHAT = AdaptedChat([], [], [], omissions.ChatWithMarkers([], {}, Counter()), 0, 0, {})


def normalized(
    messages: Iterable[object], tools: Iterable[object] | None, template: Capabilities
) -> Normalized:
    """Returns the messages and tools in the template's form. The given ones are not changed."""
    offered = adapted_tools(tools, template)
    chat = EMPTY_CHAT.extended(list(messages), template, has_tools=bool(offered))
    return chat.with_tools(offered, template)


def is_seam(before: object, after: object) -> bool:
    """Tells whether a conversation can be adapted in two parts that meet between these messages.

    Reading and adapting join or reorder only messages in one role, a system message and the user's,
    a call and its results, and a result and the user's next message. A seam parts none of those.

    >>> question, answer = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}
    >>> is_seam(question, answer), is_seam(question, question)
    (True, False)
    """
    (chat, origins), _ = read_from([before, after], 0, 0)
    if 1 not in origins:  # The second is more of the same reply.
        return False
    first_after = origins.index(1)
    return (chat[first_after - 1]["role"], chat[first_after]["role"]) in _ROLES_AT_SEAMS


def parsed_tools(tools: Any) -> Any:
    """Parses tools that are JSON, all in one string or one in each, as data sets keep them.

    >>> parsed_tools('[{"name": "look"}]') == parsed_tools(['{"name": "look"}'])
    True
    """
    if isinstance(tools, list):
        return list(map(_parsed_if_json, tools))
    return _parsed_if_json(tools)


def _parsed_if_json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value  # `read_tools` says what is wrong with it.


def _adapted(
    chat: list[Json], template: Capabilities, names: dict[str, str], *, opens_with_tools: bool
) -> tuple[list[Json], list[Sources]]:
    """Returns the messages in the template's form, and each one's sources.

    It changes `chat`, and adds its calls to `names`.

    The order matters. For example, a system message that became the user's may then have to be
    merged with its neighbour. A step is skipped if no message needs it, which spares its probes.
    """
    if opens_with_tools and template.needs_system_for_tools and chat[0]["role"] != "system":
        chat.insert(0, {"role": "system", "content": ""})
    for message in chat:
        if not isinstance(message["content"], str):
            message["content"] = _adapted_parts(message, template)
    if any(message["role"] == "system" for message in chat):
        chat = _with_system_adapted(chat, template)
    if template.needs_alternation:
        chat = _merged(chat, ("user", "assistant"))
    if any("tool_calls" in message or message["role"] == "tool" for message in chat):
        chat = _with_calls_adapted(chat, template, names)
    chat = list(_with_results_answered(chat, template))
    for index, message in enumerate(chat):
        if message["role"] == "assistant":
            chat[index] = _with_reasoning_adapted(message, template)
    if template.needs_parts:
        chat = [{**message, "content": _parts(message["content"])} for message in chat]
    sources = [message.pop(_SOURCES, ()) for message in chat]
    return chat, sources


def adapted_tools(given: Iterable[object] | None, template: Capabilities) -> list[Any]:
    """Returns the tools in the template's form."""
    if not given:
        return []
    tools = read_tools(given, keep_bare=template.takes_bare_tools)
    return list(map(repaired, tools, template.schema_repairs(tools)))


def _losses(chat: list[Json], template: Capabilities) -> Iterator[str]:
    """Names each thing in the conversation that the template shows nowhere, with repeats."""
    for message in chat:
        role = message["role"]
        if "tool_calls" in message:
            if template.lacks_calls:
                yield omissions.CALLS
            elif message["content"] and _drops_text_beside_calls(template):
                yield omissions.TEXT_BESIDE_CALLS
        if role == "tool" and template.lacks_results:
            yield omissions.RESULTS
        if role not in _USUAL_ROLES and template.lacks_role(role):
            yield omissions.OTHER_ROLES
        if message.get("reasoning_content") and template.lacks_reasoning:
            yield "reasoning"
        for kind in media_of(message):
            if role != "user" or kind not in template.part_types:
                yield "media"


def _drops_text_beside_calls(template: Capabilities) -> bool:
    return template.lacks_text_beside_calls and not template.takes_text_before_calls


# Content and reasoning


def _adapted_parts(message: Json, template: Capabilities) -> Content:
    """Returns the parts that the template takes, or their text if it takes no parts in this role.

    Parts are probed only in a user's message, so every other role gets a string.
    """
    kinds = template.part_types if message["role"] == "user" else frozenset()
    parts = [part for part in message["content"] if part["type"] == "text" or part["type"] in kinds]
    if parts and kinds:
        return parts
    # vLLM and llama.cpp put a newline between the parts too.
    return "\n".join(part["text"] for part in parts)


def _parts(content: Content) -> list[Json]:
    """Returns content as parts. Even an empty string is one, as a template may read `parts[0]`."""
    if isinstance(content, str):
        return [text_part(content)]
    return content


def _with_reasoning_adapted(message: Json, template: Capabilities) -> Json:
    """Moves a reply's reasoning to where the template reads it, and adds a field that it needs."""
    has_calls = "tool_calls" in message
    thought = message.get("reasoning_content")
    if thought:
        probed_key = template.call_reasoning_key if has_calls else template.reasoning_key
        key = probed_key or template.named_reasoning_key or "reasoning_content"
        message = with_reasoning(message, key, thought)
    if has_calls:
        required_key = template.call_form.reasoning_key
    else:
        required_key = template.required_reasoning_key
    if required_key and message.get(required_key) is None:
        message[required_key] = ""
    return message


# Calls and results


def _with_calls_adapted(
    chat: list[Json], template: Capabilities, names: dict[str, str]
) -> list[Json]:
    """Gives calls and results the arguments, ids, names and order that the template needs."""
    adapted: list[Json] = []
    for message in chat:
        for call in message.get("tool_calls", ()):
            function = call["function"]
            function["arguments"] = _adapted_arguments(function["arguments"], template)
            names[str(call.get("id"))] = function["name"]
            if template.needs_short_ids:
                call["id"] = _short_id(call.get("id"))

        if message["role"] == "tool":
            if template.needs_result_names and not message.get("name"):
                message["name"] = names.get(str(message.get("tool_call_id")), "")
            if template.needs_short_ids:
                message["tool_call_id"] = _short_id(message.get("tool_call_id"))
        elif "tool_calls" in message and message["content"]:
            # Text that cannot stand beside a call joins the reasoning, or gets its own message.
            if message.get("reasoning_content") and template.needs_calls_without_text:
                thought = _joined([message["reasoning_content"], message["content"]])
                message.update(reasoning_content=thought, content="")
            elif template.lacks_text_beside_calls and template.takes_text_before_calls:
                adapted.append({key: message[key] for key in ("role", "content", _SOURCES)})
                message["content"] = ""
        adapted.append(message)
    if template.needs_single_calls:
        return list(_with_single_calls(adapted))
    return adapted


def _adapted_arguments(arguments: object, template: Capabilities) -> object:
    """Returns a call's arguments as a string of JSON or as a dict, as the template wants them."""
    if isinstance(arguments, str) and arguments.strip() in ("", "null"):
        arguments = {}
    if template.call_form.as_json:
        return as_json(arguments)
    parsed = arguments
    if isinstance(arguments, str):
        try:
            parsed = json.loads(arguments)
        except (ValueError, RecursionError):
            parsed = None
    if hasattr(parsed, "items"):
        return parsed
    # Models do write broken arguments, and the conversation has to go on past them.
    if template.needs_object_arguments:
        return {"arguments": arguments}
    return arguments


def _short_id(given: object) -> str:
    """Returns an id of nine letters or digits. It is a hash, so a call and its result agree."""
    text = str(given)
    is_alphanumeric = text.isascii() and text.isalnum()
    if len(text) == _SHORT_ID_LENGTH and is_alphanumeric:
        return text
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:_SHORT_ID_LENGTH]


def _with_single_calls(chat: list[Json]) -> Iterator[Json]:
    """Turns parallel calls into one call after another, each followed by its result."""
    index = 0
    while index < len(chat):
        message = chat[index]
        index += 1
        calls = message.get("tool_calls", ())
        if len(calls) < 2:
            yield message
            continue

        results_by_id: dict[object, list[Json]] = {}
        while index < len(chat) and chat[index]["role"] == "tool":
            results_by_id.setdefault(chat[index].get("tool_call_id"), []).append(chat[index])
            index += 1
        for call in calls:
            yield {**message, "tool_calls": [call]}
            results = results_by_id.get(call.get("id"))
            if results:
                yield results.pop(0)
            # Only the first call keeps the message's text and reasoning.
            message = {"role": message["role"], "content": "", _SOURCES: message[_SOURCES]}
        for unclaimed in results_by_id.values():
            yield from unclaimed


def _with_results_answered(chat: list[Json], template: Capabilities) -> Iterator[Json]:
    """Puts a reply between a tool's result and a user's message, if the template needs one."""
    previous_role = None
    for message in chat:
        user_follows_result = previous_role == "tool" and message["role"] == "user"
        if user_follows_result and template.reply_after_result is not None:
            yield {"role": "assistant", "content": template.reply_after_result}
        previous_role = message["role"]
        yield message


# Roles


def _with_system_adapted(chat: list[Json], template: Capabilities) -> list[Json]:
    """Gives the user each system message that the template would not show where it stands."""
    if not template.lacks_system and not template.lacks_later_system:
        return chat
    chat = _merged(chat, ("system",))
    first = 0 if template.lacks_system else 1
    for message in chat[first:]:
        if message["role"] == "system":
            message["role"] = "user"
    return chat


def _merged(chat: list[Json], roles: tuple[str, ...]) -> list[Json]:
    """Makes one message of each run of messages in one of these roles. A call ends its run."""
    runs: list[list[Json]] = []
    previous: Json = {}
    for message in chat:
        repeats_role = message["role"] in roles and message["role"] == previous.get("role")
        if repeats_role and "tool_calls" not in previous:
            runs[-1].append(message)
        else:
            runs.append([message])
        previous = message
    return [run[0] if len(run) == 1 else _as_one(run) for run in runs]


def _as_one(run: list[Json]) -> Json:
    """Joins the messages' contents and their reasoning. Every other field is the last one's."""
    message = {**run[-1], "content": _joined([each["content"] for each in run])}
    message[_SOURCES] = tuple(source for each in run for source in _sources_with_text(each))
    thought = _joined([each.get("reasoning_content") or "" for each in run])
    if thought:
        message["reasoning_content"] = thought
    return message


def _sources_with_text(message: Json) -> Sources:
    """Returns the sources of a message that is about to be merged, each with its first text."""
    sources: Sources = message.get(_SOURCES, ())
    if len(sources) != 1:  # It was merged before, or we made it up.
        return sources
    origin, _ = sources[0]
    parts = _parts(message["content"])
    if not parts:
        return ((origin, ""),)
    return ((origin, parts[0].get("text", "")),)


def _joined(contents: list[Any]) -> Content:
    """Joins strings with a blank line. If any content is a list of parts, so is the result."""
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(filter(None, contents))
    return [part for content in contents for part in _parts(content)]
