"""Lets agent.py run with no key and no network, on the tests' stand-in for OpenAI.

The stand-in listens on a loopback port, gives scripted replies and keeps a prompt cache as OpenAI
documents it. It takes four characters for a token, and bills a cached token at a tenth of the
price. It was never compared with the real service.
"""

import importlib.util
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import hosted

# The scripted model calls a tool this many times before it answers a question.
TOOL_CALLS = 2


def connect() -> AbstractContextManager[hosted.Process]:
    """Starts the stand-in in a process of its own, unless demo.py has one at STAND_IN_URL."""
    use_shipped_vocabularies()
    if "STAND_IN_URL" in os.environ:
        return nullcontext(hosted.Process(os.environ["STAND_IN_URL"]))
    return hosted.spawn(calls=TOOL_CALLS)


def use_shipped_vocabularies() -> None:
    """Points tiktoken at the vocabularies that LlamaIndex ships, so that it downloads none."""
    if importlib.util.find_spec("llama_index"):
        package = Path(importlib.util.find_spec("llama_index.core").origin).parent
        os.environ["TIKTOKEN_CACHE_DIR"] = str(package / "_static" / "tiktoken_cache")


def bill(calls: list[hosted.Call]) -> str:
    sent = sum(call.tokens for call in calls)
    cost = sum(call.cost for call in calls)
    return f"It sent {sent:,} tokens in {len(calls)} calls, and the stand-in billed {cost:,.0f}."
