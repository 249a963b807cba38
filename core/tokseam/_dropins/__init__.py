"""Drop-ins: other libraries' own encoding methods, answered from the shared engines.

`tokseam run` imports this before the app starts, so it loads only the standard library until an
app's text calls for an engine.
"""

from collections.abc import Callable
from typing import TypeVar, cast

from tokseam._base.checks import is_instance
from tokseam._dropins import subclasses
from tokseam._engine.registry import open_shared_store
from tokseam._errors import InvalidType
from tokseam._hooks.harmony import MODULE as HARMONY
from tokseam._hooks.tiktoken import is_encoding
from tokseam._hooks.transformers import is_tokenizer
from tokseam._options import EngineName, Location, Options, Preload

T = TypeVar("T")


def accelerate(
    tokenizer: T,
    *,
    store: Location | None = None,
    engine: EngineName = "reference",
    verify: float = 0.0,
    memory_limit: int | None = None,
    preload: Preload = (),
) -> T:
    """A drop-in of the tokenizer's own class, which encodes only what is new.

    It takes a transformers tokenizer, or a tiktoken or Harmony encoding, and does not change it.
    The options are `StatefulTokenizer`'s, but `memory_limit` bounds all shared engines together.
    """
    options = Options.of(store, engine, verify, memory_limit, preload)
    make: Callable[[T, Options], object]
    if is_encoding(tokenizer):
        make = subclasses.accelerate_encoding
    elif is_tokenizer(tokenizer):
        make = subclasses.accelerate_pretrained
    elif is_instance(tokenizer, HARMONY, "HarmonyEncoding"):
        make = subclasses.accelerate_harmony
    else:
        raise InvalidType(
            "accelerate takes a transformers tokenizer, a tiktoken.Encoding or a Harmony encoding, "
            f"not {type(tokenizer).__name__}. For a tokenizers.Tokenizer, or to load one by name, "
            "use StatefulTokenizer."
        )
    _held = open_shared_store(options.store)  # A bad one is refused now, not in mid-call.
    return cast(T, make(tokenizer, options))
