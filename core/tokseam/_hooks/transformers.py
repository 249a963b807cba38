"""What tokseam uses of transformers' private names."""

import copy
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import MethodType
from typing import Any, Protocol

from tokseam._checks import is_instance
from tokseam._stock import is_stock, parameters_of, stock_of

MODULE, CLASS = "transformers.tokenization_utils_tokenizers", "TokenizersBackend"
_BASE_MODULE = "transformers.tokenization_utils_base"
_STOCK = (MODULE, _BASE_MODULE)

# The one method through which `__call__`, `encode` and `apply_chat_template` reach the backend.
ENCODE = "_encode_plus"
ENCODE_PARAMETERS = (
    "text text_pair add_special_tokens padding_strategy truncation_strategy max_length stride "
    "is_split_into_words pad_to_multiple_of padding_side return_tensors return_token_type_ids "
    "return_attention_mask return_overflowing_tokens return_special_tokens_mask "
    "return_offsets_mapping return_length verbose split_special_tokens"
)
TOKENIZE_PARAMETERS = "text pair add_special_tokens"
# A class that replaces one of these changes what comes of `ENCODE`'s call to the backend,
_INSIDE_ENCODE = ("_convert_encoding", "set_truncation_and_padding")
# and one of these, what reaches `ENCODE`.
_AROUND_ENCODE = ("__call__", "encode", ENCODE, "tokenize", "_get_padding_truncation_strategies")


class Pretrained(Protocol):
    """A transformers tokenizer with a backend from the tokenizers library."""

    split_special_tokens: bool
    truncation_side: str
    padding_side: str
    pad_token: str
    pad_token_id: int
    pad_token_type_id: int
    model_input_names: list[str]

    def encode(self, text: str, **options: Any) -> list[int]: ...
    def decode(self, ids: list[int], **options: Any) -> str: ...
    def set_truncation_and_padding(self, *settings: Any) -> None: ...


def is_tokenizer(value: object) -> bool:
    return is_instance(value, _BASE_MODULE, "PreTrainedTokenizerBase")


def has_backend(tokenizer: object) -> bool:
    is_fast = is_instance(tokenizer, MODULE, CLASS)
    return is_fast and is_instance(backend_of(tokenizer), "tokenizers", "Tokenizer")


def backend_class() -> Any:
    return getattr(import_module(MODULE), CLASS)


def is_known_version() -> bool:
    """Whether every hook that the drop-in relies on is as this module expects."""
    cls = backend_class()
    return (
        parameters_of(getattr(cls, ENCODE, None)) == ENCODE_PARAMETERS
        and parameters_of(cls.tokenize) == TOKENIZE_PARAMETERS
        and all(hasattr(cls, name) for name in (*_INSIDE_ENCODE, *_AROUND_ENCODE))
        and hasattr(cls, "_eventual_warn_about_too_long_sequence")
        and hasattr(import_module(_BASE_MODULE).BatchEncoding({}), "_encodings")
    )


def backend_of(tokenizer: object) -> Any:
    """The `tokenizers.Tokenizer` that does the encoding, or None."""
    return getattr(tokenizer, "_tokenizer", None)


def own_encoding(tokenizer: object) -> str:
    """Why the tokenizer's ids may not be its backend's, or nothing if they are."""
    name = type(tokenizer).__name__
    if not has_backend(tokenizer):
        return f"{name} has no backend from the tokenizers library"
    for method in (*_AROUND_ENCODE, *_INSIDE_ENCODE):
        if not is_stock(tokenizer, method, _STOCK):
            return f"{name} has its own {method}()"
    if "encode_batch" in vars(backend_of(tokenizer)):
        return f"{name}'s backend has its own encode_batch()"
    switch = "_switch_to_input_mode"
    if hasattr(tokenizer, switch) and not is_stock(tokenizer, switch, _STOCK):
        return f"{name} changes its special tokens between calls"
    return ""


def finishes_as_stock(tokenizer: object) -> bool:
    """Whether a call that has reached `ENCODE` runs none of a subclass's code from there on."""
    return all(is_stock(tokenizer, method, _STOCK) for method in _INSIDE_ENCODE)


def tokenizes_as_stock(tokenizer: object) -> bool:
    return is_stock(tokenizer, ENCODE, _STOCK)


def has_own_chat(tokenizer: object) -> bool:
    """Whether it replaces `apply_chat_template`, and so may not encode what it renders."""
    return not is_stock(tokenizer, "apply_chat_template", _STOCK)


def shared_with_copies(tokenizer: object) -> dict[int, object]:
    """A `deepcopy` memo that leaves uncopied the lists from which the backend was once built."""
    leftovers = (vars(tokenizer).get(name) for name in ("_vocab", "_merges", "_vocab_scores"))
    return {id(value): value for value in leftovers if value}


def copy_over(tokenizer: Pretrained, backend: object) -> Pretrained:
    """A deep copy with another backend."""
    memo = shared_with_copies(tokenizer) | {id(backend_of(tokenizer)): backend}
    return copy.deepcopy(tokenizer, memo)


def settings_of(tokenizer: object) -> Mapping[str, object]:
    """All that the tokenizer holds beside its backend."""
    return {**vars(tokenizer), "_tokenizer": None}


def unpatched(tokenizer: Pretrained, backend: object) -> Pretrained:
    """A shallow copy with another backend, whose calls go round all of tokseam's patches."""
    twin = copy.copy(tokenizer)
    stock = MethodType(stock_of(getattr(type(twin), ENCODE)), twin)
    vars(twin).update({"_tokenizer": backend, ENCODE: stock})
    return twin


def stock_tokens(tokenizer: Pretrained, text: str) -> list[str]:
    """What `tokenize(text)` gives without tokseam."""
    encode = stock_of(getattr(type(tokenizer), ENCODE))
    return list(encode(tokenizer, text, add_special_tokens=False).tokens())


def warn_if_too_long(
    tokenizer: Any, ids: Sequence[object], limit: int | None, *, verbose: bool
) -> None:
    tokenizer._eventual_warn_about_too_long_sequence(ids, limit, verbose)


def set_encodings(batch: Any, encodings: object) -> None:
    """Give a `BatchEncoding` its `Encoding`s. Its constructor would look at the first."""
    batch._encodings = encodings


def control_markers() -> tuple[str, ...]:
    """The characters that `sanitize_control_tokens` puts around a control token."""
    utils = import_module("transformers.utils.chat_template_utils")
    return tuple(getattr(utils, f"_CONTROL_TOKEN_{end}", "") for end in ("START", "END"))


def sandbox_of(template: str) -> Any:
    """The Jinja environment in which transformers renders this very `str`, or None."""
    utils = import_module("transformers.utils.chat_template_utils")
    compile_cached = getattr(utils, "_compile_jinja_template", None)
    return compile_cached and compile_cached(template).environment
