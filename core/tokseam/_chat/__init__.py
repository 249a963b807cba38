"""This package turns a conversation into text and ids, through the reference's chat template.

Start with `rendering`, which every conversation goes through.

| Module | Job |
|---|---|
| `rendering` | Checks a call's options, has the template rendered, and encodes the text. |
| `errors` | Names the cause when a conversation cannot be rendered or encoded. |
| `normalizing` | Rewrites messages and tools into the form that one template takes. |
| `normalized_turns` | Keeps that form, so that the next turn rewrites only its last messages. |
| `capabilities` | Finds out what that form is, by rendering small conversations. |
| `schemas` | Repairs a tool's JSON schema if the template fails on it. |
| `omissions` | Finds the texts that the template left out, so that the user is warned. |
| `templates` | Answers questions about a template, such as whether it shows tools. |
| `prefixes` | Finds out whether a template keeps each prompt as the start of the next. |
| `maps`, `chat_map` | Tell which message each id comes from, for `map_chat`. |

`tokseam._messages` reads the providers' formats of messages, and `tokseam._render` makes a render
cheap when most of the conversation was rendered before.
"""

from tokseam._chat.chat_map import ChatMap
from tokseam._chat.errors import check_messages, surrogates_explained
from tokseam._chat.rendering import NoSuchText, encode, exact_text, nearest_text, render
from tokseam._chat.templates import rendering_route, shows_tools, template_breaks

__all__ = [
    "ChatMap",
    "NoSuchText",
    "check_messages",
    "encode",
    "exact_text",
    "nearest_text",
    "render",
    "rendering_route",
    "shows_tools",
    "surrogates_explained",
    "template_breaks",
]
