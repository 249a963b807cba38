"""Messages to text and ids, through the reference's chat template."""

from tokseam._chat.chat_map import ChatMap
from tokseam._chat.fitting import Message, Window
from tokseam._chat.rendering import (
    NoSuchText,
    check_messages,
    encode,
    exact_text,
    nearest_text,
    render,
    rendering_route,
    shows_tools,
    surrogates_explained,
)

__all__ = [
    "ChatMap",
    "Message",
    "NoSuchText",
    "Window",
    "check_messages",
    "encode",
    "exact_text",
    "nearest_text",
    "render",
    "rendering_route",
    "shows_tools",
    "surrogates_explained",
]
