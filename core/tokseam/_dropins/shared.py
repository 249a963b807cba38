"""One engine for each reference, shared by all the adapters that are handed it."""

import copy
import weakref
from typing import Any

from tokseam._dropins.options import EngineName, Location, Options
from tokseam._dropins.stamps import stamp
from tokseam._errors import is_instance
from tokseam._tokenizer import StatefulTokenizer

ENGINES = "_tokseam_engines"
_Engines = dict[Options, tuple[object, StatefulTokenizer]]
_pretrained: "weakref.WeakKeyDictionary[Any, _Engines]" = weakref.WeakKeyDictionary()


def tokenizer_for(
    reference: Any, *, store: Location = None, engine: EngineName = "reference"
) -> StatefulTokenizer:
    """The engine for `reference` as it stands now. Others share it, so never close it.

    A `StatefulTokenizer` is returned as it is, whatever the options.
    """
    if isinstance(reference, StatefulTokenizer):
        return reference
    options = Options.of(store, engine)
    engines, state = _engines(reference)
    known = engines.get(options)
    if known is None or known[0] != state:
        known = engines[options] = state, StatefulTokenizer(reference, **options._asdict())
    return known[1]


def _engines(reference: Any) -> tuple[_Engines, object]:
    """Where a reference's engines are kept, and the state for which they hold."""
    if is_instance(reference, "tiktoken.core", "Encoding"):
        # Copies of an encoding share its attributes, and its pickle leaves them out.
        return vars(reference).setdefault(ENGINES, {}), None
    if is_instance(reference, "transformers.tokenization_utils_tokenizers", "TokenizersBackend"):
        backend = reference.backend_tokenizer
        stamped = stamp(backend)
        if stamped is not None:
            added = repr(sorted(backend.get_added_tokens_decoder().items()))
            chat = copy.copy(reference.chat_template), reference.special_tokens_map
            state = backend, stamped, added, chat, reference.split_special_tokens
            return _pretrained.setdefault(reference, {}), state
    return {}, None  # Nothing would tell us that this one had changed.
