"""Holds what tokseam uses of transformers' private names, and what differs between its versions.

A call on a transformers tokenizer comes in by an *entrance*, such as `__call__` or `encode`. It
passes through some intermediate methods, and ends in the one method that calls the *backend*, a
`tokenizers.Tokenizer`. By major version:

    5: __call__ -> _encode_plus -> backend
    4: __call__ -> _call_one -> encode_plus -> _encode_plus -> _batch_encode_plus -> backend

The drop-in replaces that last method. A reference goes round them all and calls the backend, which
is right only if every method on the way is stock.
"""

import copy
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import MethodType
from typing import Any, NamedTuple, Protocol

from tokseam._base.checks import is_instance
from tokseam._errors import MissingExtra
from tokseam._hooks.stock import is_stock, origin_of, parameters_of, stock_of
from tokseam._hooks.tokenizers import TokenizersTokenizer

_BASE_MODULE = "transformers.tokenization_utils_base"
# The parameters that follow the text in `ENCODE` and `ENCODE_BATCH`, in their order.
OPTIONS = (
    "add_special_tokens padding_strategy truncation_strategy max_length stride "
    "is_split_into_words pad_to_multiple_of padding_side return_tensors return_token_type_ids "
    "return_attention_mask return_overflowing_tokens return_special_tokens_mask "
    "return_offsets_mapping return_length verbose split_special_tokens"
)
CHAT = _BASE_MODULE, "PreTrainedTokenizerBase.apply_chat_template"
ENCODE = "_encode_plus"
ENCODE_BATCH = "_batch_encode_plus"
_PARAMETERS = {ENCODE: f"text text_pair {OPTIONS}", "tokenize": "text pair add_special_tokens"}
# A class that replaces one of these changes what comes of the call to the backend.
_INSIDE_ENCODE = ("_convert_encoding", "set_truncation_and_padding")
_ENTRANCES = ("__call__", "encode", "tokenize", "_get_padding_truncation_strategies")
# The first version of transformers under which each feature works.
_SINCE = {
    "ChatTokseam": (5, 15),
    "sanitize_control_tokens": (5, 20),
    "LFM2's tool calls": (5, 24),
    "generate(cache=)": (5, 24),
}
# A tokenizer that names no `model_max_length` is given 10**30. No real one comes near this.
_NO_LENGTH_LIMIT = 10**9


class MajorVersion(NamedTuple):
    """How one major version of transformers gets from a text to its backend.

    Attributes:
        module: The module of the base class of tokenizers with a backend.
        cls: The name of that class.
        backend_method: The one method through which all calls reach the backend.
        parameters: The names of the parameters of each method that the drop-in replaces.
        intermediate_methods: The methods between an entrance and the backend.
        checking_modules: The modules whose overrides of those methods only check the arguments.
        python_tokenize: The module and the method with which tokenizers in Python split a text.
    """

    module: str
    cls: str
    backend_method: str
    parameters: dict[str, str]
    intermediate_methods: tuple[str, ...]
    checking_modules: tuple[str, ...]
    python_tokenize: tuple[str, str]

    def is_loaded(self) -> bool:
        return major_version() is self


V5 = MajorVersion(
    module="transformers.tokenization_utils_tokenizers",
    cls="TokenizersBackend",
    backend_method=ENCODE,
    parameters=_PARAMETERS,
    intermediate_methods=(ENCODE,),
    checking_modules=(),
    python_tokenize=("transformers.tokenization_python", "PythonBackend.tokenize"),
)
# In version 4, these models' tokenizers override a method only to check `is_split_into_words`.
_CHECKING = "bart blenderbot bloom codegen cohere deberta gpt2 led longformer mvp roberta whisper"
V4 = MajorVersion(
    module="transformers.tokenization_utils_fast",
    cls="PreTrainedTokenizerFast",
    backend_method=ENCODE_BATCH,
    parameters=_PARAMETERS | {ENCODE_BATCH: f"batch_text_or_text_pairs {OPTIONS}"},
    intermediate_methods=("_call_one", "encode_plus", "batch_encode_plus", ENCODE, ENCODE_BATCH),
    checking_modules=tuple(
        f"transformers.models.{name}.tokenization_{name}_fast" for name in _CHECKING.split()
    ),
    python_tokenize=("transformers.tokenization_utils", "PreTrainedTokenizer.tokenize"),
)


class PretrainedTokenizer(Protocol):
    """A transformers tokenizer, with the public members that tokseam uses.

    `backend_of` returns the `TokenizersTokenizer` inside it, if it has one.
    """

    split_special_tokens: bool
    truncation_side: str
    padding_side: str
    pad_token: str
    pad_token_id: int
    pad_token_type_id: int
    model_input_names: list[str]

    def __call__(self, text: Any, /, **options: Any) -> Any: ...
    def encode(self, text: str, **options: Any) -> list[int]: ...
    def tokenize(self, text: str, **options: Any) -> list[str]: ...
    def get_chat_template(self, template: str | None, tools: object) -> str: ...
    def apply_chat_template(self, conversation: Any, /, **options: Any) -> Any: ...
    def decode(self, ids: list[int], **options: Any) -> str: ...
    def set_truncation_and_padding(self, *settings: Any) -> None: ...


# Which transformers is installed


def major_version() -> MajorVersion:
    """Returns the major version that is imported. An unknown one is taken for the nearest."""
    return V4 if _version().startswith(("3.", "4.")) else V5


def supports(feature: str) -> bool:
    """Tells whether transformers, which this imports, is new enough for a feature in `_SINCE`."""
    import_module("transformers")
    major_and_minor = tuple(map(int, re.findall(r"\d+", _version())[:2]))
    return major_and_minor >= _SINCE[feature]


def require_support(feature: str) -> None:
    """Raises `MissingExtra` unless transformers is new enough for the feature."""
    if not supports(feature):
        major, minor = _SINCE[feature]
        raise MissingExtra(
            f"transformers {major}.{minor} or later is needed for {feature}, and {_version()} is "
            "installed."
        )


def backend_class() -> Any:
    """Returns the base class of tokenizers with a backend."""
    version = major_version()
    return getattr(import_module(version.module), version.cls)


def is_known_version() -> bool:
    """Tells whether every private name that the drop-in relies on is as this module expects."""
    cls = backend_class()
    version = major_version()
    for name, parameters in version.parameters.items():
        if parameters_of(getattr(cls, name, None)) != parameters:
            return False
    methods = (
        *_INSIDE_ENCODE,
        *_ENTRANCES,
        *version.intermediate_methods,
        "_eventual_warn_about_too_long_sequence",
    )
    if not all(hasattr(cls, name) for name in methods):
        return False
    empty_batch = import_module(_BASE_MODULE).BatchEncoding({})
    return "_encodings" in vars(empty_batch)


def _version() -> str:
    return str(getattr(sys.modules.get("transformers"), "__version__", ""))


# What a tokenizer is, and how much of it is stock


def is_tokenizer(value: object) -> bool:
    """Tells whether the value is a transformers tokenizer, without importing transformers."""
    return is_instance(value, _BASE_MODULE, "PreTrainedTokenizerBase")


def has_backend(tokenizer: object) -> bool:
    version = major_version()
    is_fast = is_instance(tokenizer, version.module, version.cls)
    return is_fast and is_instance(backend_of(tokenizer), "tokenizers", "Tokenizer")


def backend_of(tokenizer: object) -> Any:
    """Returns the `TokenizersTokenizer` that does the encoding.

    Unless `has_backend` holds, it is None or whatever else the class keeps under that name.
    """
    return getattr(tokenizer, "_tokenizer", None)


def model_max_length_of(tokenizer: object) -> int | None:
    """Returns the tokenizer's `model_max_length`, or None if it names none."""
    length = getattr(tokenizer, "model_max_length", None)
    if length and length < _NO_LENGTH_LIMIT:
        return int(length)
    return None


def override_reason(tokenizer: object) -> str:
    """Returns why the tokenizer's ids may not be its backend's, or "" if they are."""
    name = type(tokenizer).__name__
    if not has_backend(tokenizer):
        return f"{name} has no backend from the tokenizers library"
    for method in (*_ENTRANCES, *major_version().intermediate_methods, *_INSIDE_ENCODE):
        if not _is_stock(tokenizer, method):
            return f"{name} has its own {method}()"
    if "encode_batch" in vars(backend_of(tokenizer)):
        return f"{name}'s backend has its own encode_batch()"
    switch = "_switch_to_input_mode"  # Translation models, such as mBART, set a language there.
    if hasattr(tokenizer, switch) and not _is_stock(tokenizer, switch):
        return f"{name} changes its special tokens between calls"
    return ""


def finishes_as_stock(tokenizer: object) -> bool:
    """Tells whether a call that has reached the backend method runs only stock code from there."""
    return all(_is_stock(tokenizer, method) for method in _INSIDE_ENCODE)


def tokenizes_as_stock(tokenizer: object) -> bool:
    """Tells whether only stock code lies between `tokenize` and the backend method."""
    return all(_is_stock(tokenizer, method) for method in major_version().intermediate_methods)


def overrides_chat_template(tokenizer: object) -> bool:
    """Tells whether it replaces `apply_chat_template`, and so may not encode what it renders."""
    return not _is_stock(tokenizer, "apply_chat_template")


def _is_stock(tokenizer: object, name: str) -> bool:
    """Tells whether a method is the base class's, or lies only under overrides that just check."""
    version = major_version()
    modules = (version.module, _BASE_MODULE)
    if not version.checking_modules or name not in version.intermediate_methods:
        return is_stock(tokenizer, name, modules)

    harmless_modules = (*modules, *version.checking_modules)
    if not is_stock(tokenizer, name, harmless_modules):
        return False
    # A harmless override calls the next class's method, which may be anyone's.
    inherited = (vars(cls)[name] for cls in type(tokenizer).__mro__ if name in vars(cls))
    return all(origin_of(method).rsplit(".", 2)[0] in harmless_modules for method in inherited)


# Copies


def shared_with_copies(tokenizer: object) -> dict[int, object]:
    """Returns a `deepcopy` memo that leaves uncopied the lists that the backend was built from.

    They are as large as the vocabulary, and encoding does not read them.
    """
    leftovers = (vars(tokenizer).get(name) for name in ("_vocab", "_merges", "_vocab_scores"))
    return {id(value): value for value in leftovers if value}


def copy_with_backend(
    tokenizer: PretrainedTokenizer, backend: TokenizersTokenizer
) -> PretrainedTokenizer:
    """Returns a deep copy of the tokenizer, with `backend` in the place of its own."""
    memo = shared_with_copies(tokenizer) | {id(backend_of(tokenizer)): backend}
    return copy.deepcopy(tokenizer, memo)


def settings_of(tokenizer: object) -> Mapping[str, object]:
    """Returns all that the tokenizer holds beside its backend."""
    return {**vars(tokenizer), "_tokenizer": None}


def unpatched(tokenizer: PretrainedTokenizer, backend: TokenizersTokenizer) -> PretrainedTokenizer:
    """Returns a shallow copy with another backend, whose calls go round tokseam's patches."""
    twin = copy.copy(tokenizer)
    vars(twin)["_tokenizer"] = backend
    # A method on the instance is found before that of the class, where the patches are.
    for name in {ENCODE, major_version().backend_method}:
        vars(twin)[name] = MethodType(stock_of(getattr(backend_class(), name)), twin)
    return twin


# Parts of a call that the drop-in makes in transformers' place


def stock_tokens(tokenizer: PretrainedTokenizer, text: str) -> list[str]:
    """Returns what `tokenize(text)` gives without tokseam."""
    backend_method = stock_of(getattr(backend_class(), major_version().backend_method))
    options = {"add_special_tokens": False, "split_special_tokens": tokenizer.split_special_tokens}
    return list(backend_method(tokenizer, [text], **options).tokens())


def first_row(tokenizer: PretrainedTokenizer, text: str, options: dict[str, Any]) -> Any:
    """Encodes one text as a batch of one, and returns its row as a `BatchEncoding` of lists.

    Version 4's `ENCODE` does the same, but it looks at the batch's `Encoding`s. The drop-in works
    those out only when they are looked at, and that takes encoding the whole text.
    """
    batch = getattr(tokenizer, ENCODE_BATCH)([text], **options)
    row = {}
    for key, values in batch.items():
        if values and isinstance(values[0], list):
            row[key] = values[0]
        else:  # A column such as "length" has one number for each text, and stays a list.
            row[key] = values
    single = import_module(_BASE_MODULE).BatchEncoding(row, n_sequences=batch.n_sequences)
    set_encodings(single, batch.encodings)

    verbose = options.get("verbose", True)
    warn_if_too_long(tokenizer, single["input_ids"], options.get("max_length"), verbose=verbose)
    return single


def warn_if_too_long(
    tokenizer: Any, ids: Sequence[object], limit: int | None, *, verbose: bool
) -> None:
    """Gives transformers' own warning if the ids are more than the model takes."""
    tokenizer._eventual_warn_about_too_long_sequence(ids, limit, verbose)


def set_encodings(batch: Any, encodings: object) -> None:
    """Gives a `BatchEncoding` its `Encoding`s. Its constructor would look at the first."""
    batch._encodings = encodings


# Chat templates


def control_markers() -> tuple[str, ...]:
    """Returns the characters that `sanitize_control_tokens` puts around a control token.

    Under a version that lacks them they are "", so every text seems to hold one.
    """
    utils = import_module("transformers.utils.chat_template_utils")
    return tuple(getattr(utils, f"_CONTROL_TOKEN_{end}", "") for end in ("START", "END"))


def compiled_template(template: str) -> Any:
    """Returns the very Jinja template with which transformers renders this source.

    It comes from transformers' own cache. Under a version that has no such cache, it is None.
    """
    utils = import_module("transformers.utils.chat_template_utils")
    compile_cached = getattr(utils, "_compile_jinja_template", None)
    if compile_cached is None:
        return None
    return compile_cached(template)
