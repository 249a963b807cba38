"""Messages to text and ids, through the reference's chat template."""

from tokseam._chat.fitting import Message, fit
from tokseam._chat.rendering import encode, render

__all__ = ["Message", "encode", "fit", "render"]
