"""Reaches the compiled half of an openai-harmony encoding, which renders one message at a time."""

from typing import Any, Protocol

MODULE = "openai_harmony"


class HarmonyCore(Protocol):
    """The Rust object inside a `HarmonyEncoding`. It takes a message as JSON."""

    name: str

    def render(self, *, message_json: str, render_options: dict[str, bool]) -> list[int]: ...


def core_of(encoding: object) -> Any:
    """Returns an encoding's `HarmonyCore`, or None under a version that keeps it otherwise."""
    core = getattr(encoding, "_inner", None)
    if hasattr(core, "render") and hasattr(core, "name"):
        return core
    return None


def is_native(core: HarmonyCore) -> bool:
    """Tells whether the core is the library's own, whose name then decides its ids."""
    return type(core).__name__ == "PyHarmonyEncoding"
