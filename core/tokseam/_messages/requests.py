"""Finds the messages, system prompt and tools in a request's body or a data set's record."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tokseam._messages.form import Json, as_list
from tokseam._messages.formats import is_message
from tokseam._messages.leftovers import unread

# The keys under which the providers and data sets keep each thing, in order of preference.
_MESSAGES = ("messages", "contents", "conversations", "conversation", "input")
_QUESTIONS = ("prompt", "question", "instruction")  # These need an answer beside them.
_SYSTEM = ("system", "instructions", "instruction", "systemInstruction", "system_instruction")
_TOOLS = ("tools", "functions")
# The two answers of a preference pair, as TRL and LLaMA-Factory name them, and as OpenAI does.
_PAIRS = (("chosen", "rejected"), ("preferred_output", "non_preferred_output"))
_ANSWERS = ("output", "completion")
_CONVERSATION_KEYS = frozenset({*_MESSAGES, *_ANSWERS, *_PAIRS[0], *_PAIRS[1]})
# Where a line of a batch file keeps its request: OpenAI's, Anthropic's, Gemini's and Bedrock's.
# OpenAI's preference pairs keep theirs under `input`.
_BODIES = ("body", "params", "request", "modelInput", "input")
_GROUPS = ("config", "toolConfig")  # Gemini's SDK and Bedrock keep the tools one level down.
# Fields that steer a request and are no part of its prompt, in `plain_key`'s form.
_SETTINGS = frozenset(
    {"model", "modelid", "customid", "recordid", "key", "method", "url", "user", "object"}
    | {"toolchoice", "functioncall", "functioncallingconfig", "stop", "stopsequences", "logitbias"}
    | {"reasoning", "reasoningeffort", "thinking", "thinkingconfig", "verbosity", "truncation"}
    | {"servicetier", "streamoptions", "include", "modalities", "promptcachekey", "usage"}
    | {"anthropicversion", "inferenceconfig", "generationconfig", "safetysettings"}
)


class ChatRequestBody(NamedTuple):
    """One conversation, with its messages and tools still in the format that they came in."""

    messages: list[Any]
    system: dict[str, Json]  # A message for each key that holds a system prompt.
    tools: dict[str, Any]  # By key too.
    answer: str  # For one side of a preference pair, its key.
    unread: tuple[str, ...]  # The record's other keys that hold text.
    # A released version counted such a record and skipped some of these messages, so it refused
    # nothing in them.
    is_lenient: bool


def is_request(value: object, *, among_envelopes: Callable[[], bool]) -> bool:
    """Tells whether this object holds a conversation, rather than being one message or neither.

    `among_envelopes` says whether it stands in a log whose messages are in envelopes. It is asked
    only if that matters.
    """
    if not isinstance(value, dict):
        return False
    if "messages" in value:
        return True
    if is_message(value):
        return False
    if any(key in value for key in _MESSAGES):
        return True
    # A log's own records have a type, and may use the following keys for anything.
    if "type" in value:
        return False
    is_answered = any(key in value for key in _QUESTIONS) and any(key in value for key in _ANSWERS)
    holds_conversation = is_answered or bool(_sides(value)) or _body_key(value) is not None
    return holds_conversation and not among_envelopes()


def requests_in(record: Json) -> list[ChatRequestBody]:
    """Returns the record's conversation, one for each side of a preference pair, or none."""
    rest = _flattened(record)
    sides = {key: rest.pop(key) for key in _sides(rest)}
    messages = _take_messages(rest)
    if messages is None:
        if not sides:
            return []
        messages = []
    chats = {key: _answered(messages, answer) for key, answer in sides.items()}
    # Some data sets repeat a part of the pair under `messages` or `prompt`. Messages with which no
    # side begins are a conversation of their own.
    if not any(chat[: len(messages)] == messages for chat in chats.values()):
        chats = {"": messages, **chats}

    system = {key: _system(rest.pop(key)) for key in _SYSTEM if rest.get(key)}
    tools = {key: rest.pop(key) for key in _TOOLS if key in rest}
    left = tuple(unread(rest, _SETTINGS))
    is_lenient = bool(sides) or _has_further_messages(record)
    return [
        ChatRequestBody(chat, system, tools, key, left, is_lenient) for key, chat in chats.items()
    ]


def _has_further_messages(record: Json) -> bool:
    """Tells whether messages come from elsewhere than the record's first key for them."""
    first = next((record[key] for key in _MESSAGES if key in record), None)
    if not isinstance(first, str | list):
        return False
    return not first or "completion" in record


def _sides(record: Json) -> tuple[str, ...]:
    """Returns the keys of a preference pair. A lone `chosen` is only a label."""
    for pair in _PAIRS:
        if all(isinstance(record.get(key), str | list | dict) for key in pair):
            return pair
    return ()


def _body_key(record: Json) -> str | None:
    """Returns the key under which a record wraps its request, or None if it wraps none."""
    if any(isinstance(record.get(key), str | list) for key in _MESSAGES):
        return None
    for key in _BODIES:
        body = record.get(key)
        if isinstance(body, dict) and any(name in body for name in (*_MESSAGES, "prompt")):
            return key
    return None


def _flattened(record: Json) -> Json:
    """Returns a copy with the fields of its body and groups at the top, where there is room."""
    flat = dict(record)
    for key in (_body_key(record), *_GROUPS):
        if key is None or not isinstance(flat.get(key), dict):
            continue
        staying = {}
        for name, value in flat.pop(key).items():
            is_misplaced = key in _GROUPS and not _belongs_in_group(key, name, value)
            if flat.get(name) or is_misplaced:
                staying[name] = value
            else:
                flat[name] = value
        if unread(staying, _SETTINGS):  # Their text is then reported as unread, under this key.
            flat[key] = staying
    return flat


def _belongs_in_group(group: str, name: str, value: object) -> bool:
    """Tells whether a group may have this field. None has messages, and Bedrock's only tools."""
    if group == "toolConfig":
        return name == "tools" and isinstance(value, list)
    return name not in _CONVERSATION_KEYS


def _holds_messages(key: str, given: object) -> bool:
    """Tells whether a key has something in it, in a shape that can be messages there."""
    if isinstance(given, str):
        return key in ("input", "contents") and bool(given)
    if isinstance(given, list):
        return key in _MESSAGES and bool(given)
    return key == "contents" and is_message(given)


def _take_messages(rest: Json) -> list[Any] | None:
    """Removes and returns the record's messages, or returns None if it has no list of them."""
    present = [key for key in (*_MESSAGES, *_QUESTIONS) if key in rest]
    if not present:
        return None
    key = next((key for key in present if _holds_messages(key, rest[key])), present[0])
    given = rest[key]
    if isinstance(given, str) and key in ("input", "contents", *_QUESTIONS):
        given = [{"role": "user", "content": given}]
    if key == "contents" and is_message(given):
        given = [given]
    if not isinstance(given, list):
        return None
    del rest[key]
    if key != "input" and key not in _QUESTIONS:
        return given
    # An instruction data set has an answer too, and perhaps earlier turns.
    messages = [*_take_history(rest), *given]
    for name in _ANSWERS:
        if rest.get(name):
            messages += _answer(rest.pop(name))
    return messages


def _take_history(rest: Json) -> list[Json]:
    """Reads Alpaca's `history`, which is a list of pairs of a question and its answer."""
    turns = as_list(rest.get("history"))
    are_pairs = all(
        isinstance(turn, list) and list(map(type, turn)) == [str, str] for turn in turns
    )
    if not are_pairs:
        return []
    rest.pop("history", None)
    return [
        {"role": role, "content": text}
        for turn in turns
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]


def _answer(given: object) -> list[Any]:
    """Returns a data set's answer as messages. It may be text, blocks, or messages already."""
    if isinstance(given, str):
        return [{"role": "assistant", "content": given}]
    items = as_list(given)
    if any(map(is_message, items)):
        return items
    return [{"role": "assistant", "content": items}]


def _answered(prompt: list[Any], given: object) -> list[Any]:
    """Returns the prompt with one answer. An answer that the user opens has its own prompt."""
    answer = _answer(given)
    match answer:
        case [{"role": "user" | "system"} | {"from": "human" | "system"}, *_]:
            return answer
    return [*prompt, *answer]


def _system(prompt: object) -> Json:
    """Returns a system prompt as a message. It may be text, blocks, or Gemini's message."""
    if not isinstance(prompt, dict):
        return {"role": "system", "content": prompt}
    if "parts" in prompt:
        return {**prompt, "role": "system"}
    return {"role": "system", "content": [prompt]}
