"""A request as the sequence of parts that a provider counts and caches."""

import hashlib
import json
from typing import NamedTuple


class Part(NamedTuple):
    role: str
    text: str
    end: int  # The prompt has this many tokens up to the end of this part.
    key: bytes  # This is a digest of the prompt up to the end of this part.


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def render(block: dict) -> str:
    """Returns a block's JSON, with its own fields sorted and without those that are null.

    A provider parses those fields, so their order is lost. The order inside a schema or a tool's
    arguments reaches the model, and is kept.
    """
    return as_json({key: block[key] for key in sorted(block) if block[key] is not None})


def chained(key: bytes, role: str, text: str) -> bytes:
    data = f"{role}\0{text}".encode(errors="surrogatepass")
    return hashlib.sha256(key + data).digest()


def without(block: dict, *keys: str) -> dict:
    return {key: value for key, value in block.items() if key not in keys}


def blocks_of(content: str | list | None) -> list[dict]:
    """Returns content as a list of blocks. A string means the same as one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


class Prompt:
    """Prompts share a cache only if they have the same `scope`, which includes the model."""

    def __init__(self, scope: str, characters_per_token: float) -> None:
        self.root = scope.encode()
        self.characters_per_token = characters_per_token
        self.parts: list[Part] = []
        self.tokens = 0

    def add(self, role: str, block: dict) -> None:
        text = render(block)
        key = self.parts[-1].key if self.parts else self.root
        self.tokens += int(len(text) / self.characters_per_token)
        self.parts.append(Part(role, text, self.tokens, chained(key, role, text)))

    def size_of(self, blocks: list[dict]) -> int:
        """Returns the number of tokens that these blocks would add."""
        return sum(int(len(render(block)) / self.characters_per_token) for block in blocks)

    def steps(self, step: int) -> list[tuple[int, bytes]]:
        """Returns the size and a digest of each prefix whose size is a multiple of `step`."""
        found = []
        start, key = 0, self.root
        for part in self.parts:
            done = 0
            for size in range((start // step + 1) * step, part.end + 1, step):
                upto = int((size - start) * self.characters_per_token)
                key = chained(key, part.role, part.text[done:upto])
                found.append((size, key))
                done = upto
            start, key = part.end, part.key
        return found
