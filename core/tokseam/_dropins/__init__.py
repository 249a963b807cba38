"""A *drop-in* is another library's tokenizer, whose encoding methods answer from a shared engine.

For each library, one module turns *stock* methods, the library's own, into replacements.
`accelerate` puts those in a subclass, for one tokenizer. `install` puts the same ones on the
library's own class, for all. A replacement answers only the calls that it fully understands, and
hands any other to the stock method, so that errors too stay the library's.

Start with `attachments`, and then read `tiktoken`, which is the simplest of the three.

| Module | Job |
|---|---|
| `attachments` | How a replacement finds what tokseam keeps for the object that it is called on. |
| `tiktoken` | The replacements for tiktoken. |
| `transformers` | Those for transformers. `backends` gives them ids, and `batches` their results. |
| `harmony` | Those for openai-harmony. `harmony_messages` caches each message's ids. |
| `policy` | Whether a text is worth an engine. This never changes an id. |
| `subclasses` | The classes of `accelerate`'s drop-ins, and how they are copied and pickled. |
| `counting` | A plain function from text to ids, for the integrations. |

`tokseam run` imports this package before the app starts. So it loads only the standard library, and
its functions import the engine and the renderer when an app's text first calls for them.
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
    """Returns a drop-in of the tokenizer's own class, which encodes only what is new.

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
    # A bad store is refused now, and not in the middle of a call. The name keeps a good one open.
    _held = open_shared_store(options.store)
    return cast(T, make(tokenizer, options))
