"""The record that the stand-in keeps of each request."""

from dataclasses import dataclass, field


class Refusal(Exception):
    """The request breaks one of the provider's rules, and gets HTTP 400."""


@dataclass
class Call:
    """One request, with its bill. A refused request has an `error` and costs nothing."""

    api: str  # This is "chat", "responses", "anthropic" or "gemini".
    model: str
    body: dict | None = field(repr=False)
    stream: bool = False
    status: int = 200
    error: str | None = None
    tokens: int = 0  # This is the whole prompt, with what was read and written.
    read: int = 0
    written: int = 0
    cost: float = 0  # This is the price of the prompt in plain input tokens.
    output: int = 0  # The reply adds this many tokens to a prompt when it is sent back.
    thinking: int = 0  # The request held this many thinking blocks or thought signatures.
