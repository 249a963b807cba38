"""A `tiktoken.Encoding` as a reference."""

import os
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import chain
from typing import Any

from tokseam._ids import pack
from tokseam._references import base

_PARALLEL_FROM = 100_000  # Characters. Below it, starting threads costs more than they save.
_BUFFER_FROM = 200  # Characters. Below it, a list of ids is cheaper than a buffer.


class Ranks(base.Reference):
    """An encoding never changes, so it is its own snapshot.

    Its Rust core is called directly, since `install()` patches the methods above it.
    """

    def __init__(self, encoding: Any) -> None:
        self.source = encoding
        self._core = encoding._core_bpe
        self._special: dict[str, int] = dict(encoding._special_tokens)
        self._allowed = set(self._special)
        self._opening = os.path.commonprefix(list(self._special))  # noqa: RUF071 (no paths)
        self._special_ids = set(self._special.values())
        ranks = encoding._mergeable_ranks
        self.fingerprint = base.digest(
            "tiktoken",
            version("tiktoken"),
            encoding._pat_str,
            repr(sorted(self._special.items())),
            b"".join(ranks),
            array("I", map(len, ranks)).tobytes(),
            array("I", ranks.values()).tobytes(),
        )
        ordered = sorted(self._special)
        if any(map(str.startswith, ordered[1:], ordered)):
            # Which of the two matches depends on the order of a hash table in this process.
            self.fingerprint = os.urandom(32)

    def pipeline(self) -> base.Pipeline:
        pattern = {"Regex": self.source._pat_str}
        split = {"type": "Split", "pattern": pattern, "behavior": "Removed", "invert": True}
        added = [{"content": content, "special": True} for content in self._special]
        return base.Pipeline(added, [], [split], {"type": "byte-level BPE"})

    def encode(self, texts: Sequence[str], split: bool, framed: bool = False) -> list[bytes]:
        if len(texts) == 1:
            return [self._one(texts[0], split)]
        workers = min(os.cpu_count() or 1, 8, sum(map(len, texts)) * 2 // _PARALLEL_FROM)
        if workers < 2:
            return [self._one(text, split) for text in texts]
        size = -(-len(texts) // workers)
        shares = [texts[start : start + size] for start in range(0, len(texts), size)]
        # A pool for each call leaves no thread behind for a fork or an exit to trip on.
        with ThreadPoolExecutor(workers) as pool:
            done = pool.map(lambda share: [self._one(text, split) for text in share], shares)
            return list(chain.from_iterable(done))

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        if skip_special_tokens:
            ids = [id for id in ids if id not in self._special_ids]
        return str(self.source.decode(ids))

    def _one(self, text: str, split: bool) -> bytes:
        # Passing the allowed tokens costs time for each of them, and Harmony has a thousand.
        allowed = self._allowed if not split and self._opening in text else set()
        try:
            if len(text) >= _BUFFER_FROM:
                return bytes(self._core.encode_to_tiktoken_buffer(text, allowed))
            return pack(self._core.encode(text, allowed))
        except UnicodeEncodeError:  # tiktoken joins surrogate pairs and replaces lone ones.
            return self._one(
                text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), split
            )
