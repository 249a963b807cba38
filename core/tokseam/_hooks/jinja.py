"""Reaches inside Jinja's `namespace()`, so that a loop's state can be saved and restored."""

from typing import Any


def attributes_of(namespace: Any) -> dict[str, Any]:
    """Returns the very dict that holds a namespace's attributes, and not a copy.

    Under a Jinja that keeps them otherwise this raises, and transformers then renders the chat.
    """
    attributes: dict[str, Any] = namespace._Namespace__attrs
    return attributes
