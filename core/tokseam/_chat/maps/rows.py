"""Reads what the row of a data set adds to a conversation: weights, and Arrow's padding.

Arrow gives all objects in a column the same keys, and fills those that an object lacks with null.
So in a data set that keeps tools as objects, each tool has every other tool's parameters too.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokseam._errors import InvalidInput

_WEIGHT_KEYS = ("weight", "loss_mask")
# A log's record, or a serialized LangChain message, has the message under one of these.
_WRAPPER_KEYS = ("message", "payload", "data", "kwargs")
# The formats keep a call's arguments under one of the first, and reach the call by the second.
_ARGUMENTS_KEYS = ("arguments", "input", "args", "tool_kwargs")
_KEYS_ABOVE_CALLS = (
    *_WRAPPER_KEYS,
    *("content", "parts", "blocks", "tool_calls"),
    *("function", "function_call", "functionCall", "toolUse"),
)
# These keywords of a schema hold data, in which null is a value like any other.
_DATA_KEYWORDS = ("default", "const", "enum", "examples")
# These hold schemas by name, and a name may be the same as a keyword.
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def without_weights(messages: Sequence[Any]) -> tuple[list[Any], set[int]]:
    """Returns the messages without their weights, and the indices of those that are only context.

    >>> without_weights([{"role": "assistant", "content": "Hm.", "weight": 0}])
    ([{'role': 'assistant', 'content': 'Hm.'}], {0})
    """
    stripped = list(messages)
    context: set[int] = set()
    for index, message in enumerate(messages):
        for key, weight in _weights_in(message):
            if weight not in (None, 0, 1):
                raise InvalidInput(
                    f"The {key} of messages[{index}] is {weight!r:.40}. It must be 1 for a message "
                    "to train on, or 0 for one that is only context."
                )
            if weight == 0:
                context.add(index)
            if isinstance(message, Mapping):
                stripped[index] = {
                    name: value for name, value in message.items() if name not in _WEIGHT_KEYS
                }
    return stripped, context


def _weights_in(message: Any) -> Iterator[tuple[str, object]]:
    """Yields each weight with its key, from wherever the message's format keeps extra fields."""
    if hasattr(message, "additional_kwargs"):  # It is a framework's message.
        message = {**vars(message), **(getattr(message, "model_extra", None) or {})}
    if not isinstance(message, Mapping):
        return
    for key in _WEIGHT_KEYS:
        if key in message:
            yield key, message[key]
    wrappers = () if "content" in message else _WRAPPER_KEYS
    for key in ("additional_kwargs", *wrappers):
        if key in message:
            yield from _weights_in(message[key])


def without_padding(tools: Any) -> Any:
    """Returns tools, or a part of one, without the keys that hold null.

    A null `default` or `const` stays, since a schema may well mean it.

    >>> without_padding({"properties": {"city": {"enum": None, "default": None}, "day": None}})
    {'properties': {'city': {'default': None}}}
    """
    if isinstance(tools, list | tuple):
        return list(map(without_padding, tools))
    if not isinstance(tools, Mapping):
        return tools
    kept = {}
    for key, value in tools.items():
        if value is None and key not in ("default", "const"):
            continue
        if key in _DATA_KEYWORDS:
            kept[key] = value
        elif key in _NAMED_SCHEMAS and isinstance(value, Mapping):
            named = (pair for pair in value.items() if pair[1] is not None)
            kept[key] = {name: without_padding(schema) for name, schema in named}
        else:
            kept[key] = without_padding(value)
    return kept


def has_null_argument(value: object) -> bool:
    """Tells whether messages in any format, or a part of one, hold arguments that may be padded.

    Those in a string of JSON cannot be.

    >>> has_null_argument([{"content": [{"type": "tool_use", "input": {"box": None}}]}])
    True
    """
    if isinstance(value, list):
        return any(map(has_null_argument, value))
    if not isinstance(value, Mapping):
        return False
    for key, item in value.items():
        if key in _ARGUMENTS_KEYS and _has_null_field(item):
            return True
        if key in _KEYS_ABOVE_CALLS and has_null_argument(item):
            return True
    return False


def _has_null_field(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(item is None or _has_null_field(item) for item in value.values())
    return isinstance(value, list) and any(map(_has_null_field, value))
