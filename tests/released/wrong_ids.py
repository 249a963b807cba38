"""Tokenizers and texts for which a release stored wrong ids, and the script that recorded them.

`python -m tests.released.wrong_ids RELEASE FOLDER` adds one release's cases to the store in the
folder. It was run with each release's code on the path, the first before the second.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tiktoken
from tokenizers import Regex, Tokenizer, models
from tokenizers import pre_tokenizers as p

from tokseam import StatefulTokenizer

O200K = "|".join(
    [
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)


class Case(NamedTuple):
    release: str
    tokenizer: Callable[[], Any]
    text: str
    engine: str = "reference"


def byte_level(merges, *steps):
    tokens = [*sorted(p.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = p.Sequence(list(steps))
    return tokenizer


def long_s():
    """fastokens does not take the long s for the s of a contraction."""
    split = p.Split(Regex(O200K), "isolated")
    return byte_level([("I", "'")], split, p.ByteLevel(False, use_regex=False))


def anchored():
    """Text before a cut decides whether a piece starts there, which an anchor cannot stand for."""
    return byte_level([], p.Split(Regex("'s"), "isolated"), p.ByteLevel(add_prefix_space=True))


def soft_dotted():
    r"""`\p{Sd}` holds "j", and is no general category."""
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"j ": 256}
    return tiktoken.Encoding(
        "soft", pat_str=r"\p{Sd} |\S|\s", mergeable_ranks=ranks, special_tokens={}
    )


def numbered(words):
    return "".join(words.format(number) for number in range(250))


LONG_S = numbered("{} I'\u017feen ")
CASES = {
    "long_s": Case("first", long_s, LONG_S, "fast"),
    "anchor": Case("first", anchored, numbered("{}it's,it's.")),
    # The second release opened the first's session, and saved its ids again as its own.
    "long_s_saved_again": Case("second", long_s, LONG_S + "And so on."),
    "soft_dotted": Case("second", soft_dotted, numbered("{}raj raj ")),
}


def record(release, folder):
    for name, case in CASES.items():
        if case.release != release:
            continue
        with StatefulTokenizer(case.tokenizer(), engine=case.engine, store=folder) as tok:
            is_again = name == "long_s_saved_again"
            with tok.session("long_s").fork(name) if is_again else tok.session(name) as session:
                session.update(case.text)
            tok.encode(case.text)
            (folder / f"{name}.snapshot").write_bytes(session.snapshot())


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]))
