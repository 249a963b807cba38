"""The settings of the stand-in."""

import threading
from dataclasses import dataclass


@dataclass(slots=True)
class Options:
    """A test passes these to `serve`, and may change them later on `provider.options`."""

    # The model makes this many tool calls in a turn before it answers.
    calls: int = 3
    # It makes up to this many of them in one reply.
    parallel: int = 1
    # It calls this tool when it is available, and otherwise the first client tool.
    tool: str | None = None
    # Claude begins each turn by calling a server tool too, if the request offers one.
    server_tool: bool = False
    # An answer has about this many tokens.
    answer_tokens: int = 100
    # The model thinks for this many tokens when the request turns thinking on. With 0 it does not.
    thinking_tokens: int = 50
    # Every nth of Claude's thinking blocks is redacted. With 0 none is.
    redact_every: int = 0
    # Claude's thinking is bound to what came before it. Older models and accounts do not bind it.
    bind_thinking: bool = True
    # A token is this many characters of JSON.
    characters_per_token: float = 4
    # This replaces the least size that the model caches, in tokens.
    least: int | None = None
    # A token that is read from the cache costs this many plain input tokens.
    read_price: float = 0.1
    # The records keep the requests' bodies.
    keep_bodies: bool = True
    # A stream stops after its first event until this event is set.
    hold: threading.Event | None = None
