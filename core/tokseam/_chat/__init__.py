"""Messages to text and ids, through the reference's chat template."""

from tokseam._chat.fitting import Message, fit
from tokseam._chat.rendering import NoSuchText, encode, exact_text, render

__all__ = ["Message", "NoSuchText", "encode", "exact_text", "fit", "render"]
