"""The signatures that bind Claude's thinking to what came before it.

A signature holds the block's serial number, a digest of all that came before it apart from
thinking, the serial number of the thinking block before it, and a seal over those and the text.
"""

from tests.support.hosted.ledger import Refusal
from tests.support.hosted.prompts import chained, render

THINKING = ("thinking", "redacted_thinking")
NO_BLOCK = "000000"


class Mismatch(Refusal):
    """A genuine thinking block is sent in a conversation that it does not belong to."""


def seal(fields: str, text: str) -> str:
    return chained(b"seal", fields, text).hex()[:12]


def reply_name(block: dict) -> str | None:
    """Returns what identifies a reply that ends with this block. The model never repeats one."""
    return block.get("id") or block.get("text")


class Binding:
    """Checks the thinking of one request, block by block.

    `saw` has the thinking that the model saw when it gave each reply. A request that holds a reply
    continues that conversation, so it may have no other thinking before the reply.
    """

    def __init__(self, saw: dict[str, frozenset[str]], *, binds: bool, drops: bool) -> None:
        self.saw = saw
        self.binds = binds
        self.drops = drops
        self.prefix = b""
        self.kept: list[str] = []
        self.dropping = False

    def follow(self, role: str, block: dict) -> bool:
        """Takes the next block, and says whether the model gets to see it."""
        if block.get("type") not in THINKING:
            self.prefix = chained(self.prefix, role, render(block))
            if role == "assistant":
                self._check_none_came_back(block)
            return True
        try:
            serial = self._check(block)
        except Mismatch:
            if not self.drops:
                raise
            self.dropping = True
        if self.dropping:
            return False
        self.kept.append(serial)
        return True

    def sign(self, serial: str, text: str, *, redacted: bool) -> dict:
        """Returns a new thinking block that is valid at this point."""
        fields = f"{serial}.{self.prefix.hex()[:16]}.{self.kept[-1] if self.kept else NO_BLOCK}"
        signature = f"{fields}.{seal(fields, text)}"
        if redacted:
            return {"type": "redacted_thinking", "data": f"{signature}:{text}"}
        return {"type": "thinking", "thinking": text, "signature": signature}

    def remember(self, last_block: dict) -> None:
        self.saw[reply_name(last_block)] = frozenset(self.kept)

    def _check(self, block: dict) -> str:
        if block["type"] == "thinking":
            signature, text = block.get("signature") or "", block.get("thinking") or ""
        else:
            signature, _, text = block["data"].partition(":")
        fields, _, sealed = signature.rpartition(".")
        if sealed != seal(fields, text):
            raise Refusal(f"Invalid `signature` in `{block['type']}` block: it was modified.")
        serial, prefix, before = fields.split(".")
        if self.binds and prefix != self.prefix.hex()[:16]:
            raise Mismatch(
                f"Invalid `signature` in `{block['type']}` block. It is bound to a different "
                "conversation: the system prompt, the tools or an earlier message has changed."
            )
        if self.binds and self.kept and before != self.kept[-1]:
            raise Mismatch("The thinking blocks that are kept must be an unbroken run.")
        return serial

    def _check_none_came_back(self, block: dict) -> None:
        seen = self.saw.get(reply_name(block))
        if seen is None or not self.kept or not self.binds or self.drops:
            return
        # Both are unbroken runs, so one is inside the other if both of its ends are.
        if self.kept[0] not in seen or self.kept[-1] not in seen:
            raise Mismatch("A thinking block that an earlier request left out has come back.")
