"""The rules of the providers' prompt caches, from their documentation of December 2026.

None was tried on a real provider, and they change often. They only decide whether a miss is worth
reporting, and what it costs. The totals are always the provider's own.
"""

import re
from functools import lru_cache
from typing import NamedTuple

HOUR = 3600
HOUR_WRITE_PRICE = 2  # For a breakpoint of Claude's that asks for an hour.


class CacheRules(NamedTuple):
    least_tokens: int  # A shorter prompt is never cached.
    lifetime: float | None  # The seconds for which an unused entry surely lasts, if that is stated.
    write_price: float = 1.0  # Against plain input.
    read_price: float = 0.1
    needs_breakpoints: bool = False  # Whether it caches only up to a block with `cache_control`.


# The first pattern that is found in a model's name wins.
_RULES = {
    r"claude.*(haiku|opus-4[-.][56])": CacheRules(4096, 300, 1.25, needs_breakpoints=True),
    r"claude": CacheRules(1024, 300, 1.25, needs_breakpoints=True),
    r"gemini.*pro": CacheRules(4096, None),
    r"gemini": CacheRules(1024, None),
    r"gpt-(5\.([6-9]|\d\d)|[6-9])": CacheRules(1024, 1800, 1.25),
    r"gpt-[345]|\bo[134]\b": CacheRules(1024, 300),
}
# vLLM, SGLang and llama.cpp cache any shared prefix, in blocks of at most about this size.
_OWN_SERVER = CacheRules(64, None)


@lru_cache(maxsize=64)
def rules_for(model: str) -> CacheRules:
    """Returns the rules for a model, by its name.

    >>> rules_for("us.anthropic.claude-haiku-4-5").least_tokens, rules_for("gpt-oss").lifetime
    (4096, None)
    """
    for pattern, rules in _RULES.items():
        if re.search(pattern, model, re.IGNORECASE):
            return rules
    return _OWN_SERVER
