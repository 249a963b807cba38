"""What tokseam uses of transformers' private names, and all that differs between its versions."""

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

_BASE_MODULE = "transformers.tokenization_utils_base"
OPTIONS = (
    "add_special_tokens padding_strategy truncation_strategy max_length stride "
    "is_split_into_words pad_to_multiple_of padding_side return_tensors return_token_type_ids "
    "return_attention_mask return_overflowing_tokens return_special_tokens_mask "
    "return_offsets_mapping return_length verbose split_special_tokens"
)
CHAT = _BASE_MODULE, "PreTrainedTokenizerBase.apply_chat_template"
ENCODE, ENCODE_BATCH = "_encode_plus", "_batch_encode_plus"
_PARAMETERS = {ENCODE: f"text text_pair {OPTIONS}", "tokenize": "text pair add_special_tokens"}
# A class that replaces one of these changes what comes of the call to the backend.
_INSIDE_ENCODE = ("_convert_encoding", "set_truncation_and_padding")
_ENTRANCES = ("__call__", "encode", "tokenize", "_get_padding_truncation_strategies")
_SINCE = {
    "ChatTokseam": (5, 15),
    "sanitize_control_tokens": (5, 20),
    "LFM2's tool calls": (5, 24),
    "generate(cache=)": (5, 24),
}


class MajorVersion(NamedTuple):
    """How one major version of transformers gets from a text to its backend."""

    module: str
    cls: str
    backend_method: str  # The one method through which all calls reach the backend.
    parameters: dict[str, str]  # Of each method that the drop-in replaces.
    intermediate_methods: tuple[str, ...]  # The methods between an entrance and the backend.
    checking_modules: tuple[str, ...]  # Modules whose overrides of those only check the arguments.
    python_tokenize: tuple[str, str]  # The module and method of tokenizers written in Python.

    def is_loaded(self) -> bool:
        return major_version() is self


V5 = MajorVersion(
    "transformers.tokenization_utils_tokenizers",
    "TokenizersBackend",
    ENCODE,
    _PARAMETERS,
    (ENCODE,),
    (),
    ("transformers.tokenization_python", "PythonBackend.tokenize"),
)
_CHECKING = "bart blenderbot bloom codegen cohere deberta gpt2 led longformer mvp roberta whisper"
V4 = MajorVersion(
    "transformers.tokenization_utils_fast",
    "PreTrainedTokenizerFast",
    ENCODE_BATCH,
    _PARAMETERS | {ENCODE_BATCH: f"batch_text_or_text_pairs {OPTIONS}"},
    ("_call_one", "encode_plus", "batch_encode_plus", ENCODE, ENCODE_BATCH),
    tuple(f"transformers.models.{name}.tokenization_{name}_fast" for name in _CHECKING.split()),
    ("transformers.tokenization_utils", "PreTrainedTokenizer.tokenize"),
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


def major_version() -> MajorVersion:
    """That of the transformers which is imported. An unknown one is held to the nearest."""
    return V4 if _version().startswith(("3.", "4.")) else V5


def supports(feature: str) -> bool:
    import_module("transformers")
    return tuple(map(int, re.findall(r"\d+", _version())[:2])) >= _SINCE[feature]


def require_support(feature: str) -> None:
    if not supports(feature):
        major, minor = _SINCE[feature]
        raise MissingExtra(
            f"transformers {major}.{minor} or later is needed for {feature}, and {_version()} is "
            "installed."
        )


def is_tokenizer(value: object) -> bool:
    return is_instance(value, _BASE_MODULE, "PreTrainedTokenizerBase")


def has_backend(tokenizer: object) -> bool:
    is_fast = is_instance(tokenizer, major_version().module, major_version().cls)
    return is_fast and is_instance(backend_of(tokenizer), "tokenizers", "Tokenizer")


def backend_class() -> Any:
    return getattr(import_module(major_version().module), major_version().cls)


def is_known_version() -> bool:
    """Whether every hook that the drop-in relies on is as this module expects."""
    cls, parameters = backend_class(), major_version().parameters
    return (
        all(parameters_of(getattr(cls, name, None)) == parameters[name] for name in parameters)
        and all(
            hasattr(cls, name)
            for name in (*_INSIDE_ENCODE, *_ENTRANCES, *major_version().intermediate_methods)
        )
        and hasattr(cls, "_eventual_warn_about_too_long_sequence")
        and "_encodings" in vars(import_module(_BASE_MODULE).BatchEncoding({}))
    )


def backend_of(tokenizer: object) -> Any:
    """The `tokenizers.Tokenizer` that does the encoding, or None."""
    return getattr(tokenizer, "_tokenizer", None)


def override_reason(tokenizer: object) -> str:
    """Why the tokenizer's ids may not be its backend's, or nothing if they are."""
    name = type(tokenizer).__name__
    if not has_backend(tokenizer):
        return f"{name} has no backend from the tokenizers library"
    for method in (*_ENTRANCES, *major_version().intermediate_methods, *_INSIDE_ENCODE):
        if not _is_stock(tokenizer, method):
            return f"{name} has its own {method}()"
    if "encode_batch" in vars(backend_of(tokenizer)):
        return f"{name}'s backend has its own encode_batch()"
    switch = "_switch_to_input_mode"
    if hasattr(tokenizer, switch) and not _is_stock(tokenizer, switch):
        return f"{name} changes its special tokens between calls"
    return ""


def finishes_as_stock(tokenizer: object) -> bool:
    """Whether a call that has reached the gate runs none of a subclass's code from there on."""
    return all(_is_stock(tokenizer, method) for method in _INSIDE_ENCODE)


def tokenizes_as_stock(tokenizer: object) -> bool:
    return all(_is_stock(tokenizer, method) for method in major_version().intermediate_methods)


def overrides_chat_template(tokenizer: object) -> bool:
    """Whether it replaces `apply_chat_template`, and so may not encode what it renders."""
    return not _is_stock(tokenizer, "apply_chat_template")


def shared_with_copies(tokenizer: object) -> dict[int, object]:
    """A `deepcopy` memo that leaves uncopied the lists from which the backend was once built."""
    leftovers = (vars(tokenizer).get(name) for name in ("_vocab", "_merges", "_vocab_scores"))
    return {id(value): value for value in leftovers if value}


def copy_over(tokenizer: PretrainedTokenizer, backend: object) -> PretrainedTokenizer:
    """A deep copy with another backend."""
    memo = shared_with_copies(tokenizer) | {id(backend_of(tokenizer)): backend}
    return copy.deepcopy(tokenizer, memo)


def settings_of(tokenizer: object) -> Mapping[str, object]:
    """All that the tokenizer holds beside its backend."""
    return {**vars(tokenizer), "_tokenizer": None}


def unpatched(tokenizer: PretrainedTokenizer, backend: object) -> PretrainedTokenizer:
    """A shallow copy with another backend, whose calls go round all of tokseam's patches."""
    twin = copy.copy(tokenizer)
    vars(twin)["_tokenizer"] = backend
    for name in {ENCODE, major_version().backend_method}:
        vars(twin)[name] = MethodType(stock_of(getattr(backend_class(), name)), twin)
    return twin


def stock_tokens(tokenizer: PretrainedTokenizer, text: str) -> list[str]:
    """What `tokenize(text)` gives without tokseam."""
    backend_method = stock_of(getattr(backend_class(), major_version().backend_method))
    options = {"add_special_tokens": False, "split_special_tokens": tokenizer.split_special_tokens}
    return list(backend_method(tokenizer, [text], **options).tokens())


def first_row(tokenizer: Any, text: str, options: dict[str, Any]) -> Any:
    """Version 4's `ENCODE` for one text and lists, which does not look at the `Encoding`s."""
    batch = getattr(tokenizer, ENCODE_BATCH)([text], **options)
    rows = {k: v[0] if v and isinstance(v[0], list) else v for k, v in batch.items()}
    single = import_module(_BASE_MODULE).BatchEncoding(rows, n_sequences=batch.n_sequences)
    set_encodings(single, batch.encodings)
    limit, verbose = options.get("max_length"), options.get("verbose", True)
    warn_if_too_long(tokenizer, single["input_ids"], limit, verbose=verbose)
    return single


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


def compiled_template(template: str) -> Any:
    """The Jinja template with which transformers renders this source, or None."""
    utils = import_module("transformers.utils.chat_template_utils")
    compile_cached = getattr(utils, "_compile_jinja_template", None)
    return compile_cached and compile_cached(template)


def _version() -> str:
    return str(getattr(sys.modules.get("transformers"), "__version__", ""))


def _is_stock(tokenizer: object, name: str) -> bool:
    known = major_version()
    modules = (known.module, _BASE_MODULE)
    if not known.checking_modules or name not in known.intermediate_methods:
        return is_stock(tokenizer, name, modules)
    # A harmless override calls the next class's, which may be anyone's.
    modules_with_harmless = (*modules, *known.checking_modules)
    inherited = (vars(cls)[name] for cls in type(tokenizer).__mro__ if name in vars(cls))
    return is_stock(tokenizer, name, modules_with_harmless) and all(
        origin_of(method).rsplit(".", 2)[0] in modules_with_harmless for method in inherited
    )


def model_max_length_of(tokenizer: object) -> int | None:
    """Its `model_max_length`. transformers gives a huge number where a tokenizer names none."""
    length = getattr(tokenizer, "model_max_length", None)
    return int(length) if length and length < 10**9 else None
