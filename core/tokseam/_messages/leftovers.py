"""Finds the text that is left in a block once its known fields were read.

This is what makes the reader's rule hold for shapes that it has never met. Whatever reads a block
takes the fields that it knows out of a copy, and hands the copy here. A field is then skipped only
if it is listed below, is opaque, or holds no text.
"""

from collections.abc import Container, Mapping
from typing import Any

from tokseam._messages.form import Json, plain_key
from tokseam._messages.opaque import OpaqueFilter, is_sealed

# Fields that name, route or annotate a block, as `plain_key` spells them. No model is shown them.
BOOKKEEPING = frozenset(
    {
        *("type", "blocktype", "id", "callid", "itemid", "index", "status", "state", "phase"),
        *("caller", "createdby", "scheduling", "uuid"),
        *("cachecontrol", "cachepoint", "promptcachebreakpoint"),
        *("citations", "annotations", "logprobs"),
        # An SDK's parsed copy of the text or the arguments.
        *("parsed", "parsedoutput", "parsedarguments"),
        # The metadata of LangChain, LlamaIndex, MCP and gateways.
        *("extras", "metadata", "meta", "additionalinformation", "extracontent"),
        *("provideroptions", "providermetadata", "providerspecificfields"),
    }
)


def take(fields: Json, *keys: str) -> Any:
    """Removes and returns the first of these fields that holds anything. The others stay."""
    for key in keys:
        if fields.get(key) not in (None, "", {}, []):
            return fields.pop(key)
    return None


def unread(fields: Mapping[str, Any], skipped: Container[str] = ()) -> Json:
    """Returns the fields that still hold text, apart from bookkeeping and the `skipped` ones.

    >>> unread({"type": "text", "id": "t1", "score": 0.9, "author": "Ada"})
    {'author': 'Ada'}
    """
    return {
        key: value
        for key, value in fields.items()
        if plain_key(key) not in BOOKKEEPING
        and plain_key(key) not in skipped
        and not _is_signature(key, value)
        and not is_sealed(key, value, fields)
        and _holds_text(OpaqueFilter().readable({key: value}).get(key))
    }


def _is_signature(key: str, value: Any) -> bool:
    """In a block of a known type, even a short signature is one, unless it is prose."""
    return plain_key(key).endswith("signature") and isinstance(value, str) and " " not in value


def _holds_text(value: Any) -> bool:
    """A lone number or flag is a setting. In an object, its key is text."""
    if isinstance(value, dict):
        return any(isinstance(item, int | float) or _holds_text(item) for item in value.values())
    if isinstance(value, list):
        return any(map(_holds_text, value))
    return isinstance(value, str) and bool(value)
