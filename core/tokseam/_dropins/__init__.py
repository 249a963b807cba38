"""Drop-ins for other libraries' tokenizers, one at a time or for the whole process.

`tokseam run` imports this before the app starts, so it loads only the standard library until an
app's text calls for an engine.
"""

from typing import Any, TypeVar, cast

from tokseam._dropins.options import EngineName, Location, Options
from tokseam._dropins.process import install as install
from tokseam._dropins.process import uninstall as uninstall
from tokseam._errors import InvalidType, is_instance

T = TypeVar("T")


def accelerate(tokenizer: T, *, store: Location = None, engine: EngineName = "reference") -> T:
    """A drop-in of the tokenizer's own class, which encodes only what is new.

    Args:
        tokenizer: A transformers tokenizer, or a tiktoken or Harmony encoding. It is not changed.
        store: A folder or a `redis://` URL for the segment cache.
        engine: What encodes new text: `"reference"`, or `"fast"` with the extra of that name.
    """
    from tokseam._dropins import classes

    options = Options.of(store, engine)
    dropin: Any
    if is_instance(tokenizer, "tiktoken.core", "Encoding"):
        dropin = classes.accelerate_encoding(tokenizer, options)
    elif is_instance(tokenizer, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
        dropin = classes.accelerate_pretrained(tokenizer, options)
    elif is_instance(tokenizer, "openai_harmony", "HarmonyEncoding"):
        from tokseam._dropins import harmony

        dropin = harmony.accelerate(tokenizer, store=options.store, engine=engine)
    else:
        raise InvalidType(
            "accelerate takes a transformers tokenizer, a tiktoken.Encoding or a Harmony encoding, "
            f"not {type(tokenizer).__name__}. For a tokenizers.Tokenizer, or to load one by name, "
            "use StatefulTokenizer."
        )
    return cast(T, dropin)
