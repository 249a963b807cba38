"""What tokseam uses of Jinja's private names."""

from typing import Any


def attributes_of(namespace: Any) -> dict[str, Any]:
    """The very dict that holds a `namespace()`'s attributes. If it raises, transformers renders."""
    attributes: dict[str, Any] = namespace._Namespace__attrs
    return attributes
