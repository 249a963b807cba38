"""What tokseam uses of openai-harmony's private names."""

from typing import Any, Protocol

MODULE = "openai_harmony"


class HarmonyCore(Protocol):
    name: str

    def render(self, *, message_json: str, render_options: dict[str, bool]) -> list[int]: ...


def core_of(encoding: object) -> Any:
    """A `HarmonyEncoding`'s compiled half, or None under a version that keeps it otherwise."""
    core = getattr(encoding, "_inner", None)
    return core if hasattr(core, "render") and hasattr(core, "name") else None


def is_native(core: HarmonyCore) -> bool:
    """Whether the core is the library's own, whose name then decides its ids."""
    return type(core).__name__ == "PyHarmonyEncoding"
