"""Finds the text that is left in a block once its known fields were read.

This is what makes the reader's rule hold for shapes that it has never met. Whatever reads a block
takes the fields that it knows out of a copy, and hands the copy here. A field is then skipped only
if it is listed below, is opaque, or holds no text.
"""

from collections.abc import Container, Mapping
from typing import Any

from tokseam._messages.form import Json, plain_key
from tokseam._messages.opaque import OpaqueFilter, is_sealed

# Fields that name, route or annotate a block, in `plain_key`'s form. No model is shown them.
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

    Those are named in `plain_key`'s form.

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


def _is_signature(key: str, value: object) -> bool:
    """Tells whether a field is a signature. In a known block, even a short word is."""
    is_one_word = isinstance(value, str) and " " not in value
    return is_one_word and plain_key(key).endswith("signature")


def _holds_text(value: object) -> bool:
    """Tells whether a value says anything. A lone number or flag is a setting, and does not.

    Inside an object, a number does, together with its key: `{"price": 3}`.
    """
    if isinstance(value, dict):
        return any(isinstance(item, int | float) or _holds_text(item) for item in value.values())
    if isinstance(value, list):
        return any(map(_holds_text, value))
    return isinstance(value, str) and bool(value)
