"""GPT-2's first 2,000 tokens: a real pipeline, over which a tokenizer is made in a moment."""

from functools import cache

import tiktoken

from tests.support import zoo


@cache
def encoding() -> tiktoken.Encoding:
    whole = zoo.tiktoken("r50k_base")
    ranks = {token: rank for token, rank in whole._mergeable_ranks.items() if rank < 2000}
    return tiktoken.Encoding(
        "small", pat_str=whole._pat_str, mergeable_ranks=ranks, special_tokens={}
    )


def ids(text: str) -> list[int]:
    return encoding().encode_ordinary(text)
