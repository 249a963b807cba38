"""Makes a copy of a model whose class differs from the model's own only in how it counts.

A wrapper that calls the model would double its runs or lose its callbacks. A subclass of the same
name leaves events, cache keys and serialization as they were.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.language_models.base import get_tokenizer
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from tokseam import InvalidInput, StatefulTokenizer, accelerate
from tokseam.extension import (
    EngineLease,
    EngineName,
    InvalidType,
    Location,
    Options,
    Preload,
    ProcessLock,
    TokenizerSource,
    class_identity,
    has_backend,
    replacing,
    resolve,
    watched,
)
from tokseam_langchain import _hooks as hooks
from tokseam_langchain._counting.memo import count_messages
from tokseam_langchain._counting.prompt import (
    count_prompt,
    count_text_prompt,
    estimate_prompt,
    template_arguments,
)
from tokseam_langchain._counting.providers import remembering

if TYPE_CHECKING:
    from tiktoken import Encoding

Model = TypeVar("Model", bound=Runnable[Any, Any])
_Methods = dict[str, Callable[..., Any]]
_STOCK = "__tokseam_stock__"  # The attribute of our subclass that holds the model's own class.
# The key of the bound tools in a model's `__dict__`. They lie beside the fields, where pydantic
# keeps cached properties too.
_TOOLS = "_tokseam_tools"


class _Settings(NamedTuple):
    """The arguments of `wrap`. Pickles name this class.

    They belong to the subclass and not to the model, because `configurable_fields` rebuilds a
    model from its class and its fields, and would lose anything else.
    """

    options: Options
    tokenizer: StatefulTokenizer | None
    chat_template: str | None


_classes: "WeakValueDictionary[tuple[type, _Settings], type]" = WeakValueDictionary()
_classes_lock = ProcessLock()


def wrap(
    model: Model,
    tokenizer: TokenizerSource | None = None,
    *,
    chat_template: str | None = None,
    store: Location | None = None,
    engine: EngineName = "reference",
    verify: float = 0.0,
    memory_limit: int | None = None,
    preload: Preload = (),
) -> Model:
    """Returns a copy of a chat model or LLM that behaves alike, and tokenizes only what is new.

    Args:
        model: It may have tools, a config or fallbacks bound. It is not changed.
        tokenizer: The model's real tokenizer, or its name. With it, counts change: they become
            those of the prompt that the model will see, template and tools included. One that
            has no templates, such as tiktoken's, gives an estimate.
        chat_template: Replaces that tokenizer's own template.

    The other options are those of `tokseam.accelerate`.
    """
    options = Options.of(store, engine, verify, memory_limit, preload)
    if tokenizer is None and chat_template is not None:
        raise InvalidInput("chat_template is for true counts. Pass the model's tokenizer too.")
    _held = EngineLease(options).store()  # A bad store is refused now, and not in mid-call.
    stateful = None if tokenizer is None else resolve(tokenizer, options)
    return cast(Model, _wrap(model, _Settings(options, stateful, chat_template)))


def _wrap(model: object, settings: _Settings) -> object:
    """Wraps a model, or each model inside a binding or a chain of fallbacks."""
    # A tokenizer belongs to one model, so any other model keeps its own counts.
    for_others = _Settings(settings.options, tokenizer=None, chat_template=None)
    if isinstance(model, BaseLanguageModel):
        twin = _copy_with_fast_pipeline(model, settings.options)
        if hooks.owner_of(model.get_num_tokens) == hooks.GEMINI_LLM:
            twin.client = _wrap(twin.client, for_others)
        return _recast(twin, settings)
    if isinstance(model, RunnableBindingBase):
        return _with_tools(model.model_copy(update={"bound": _wrap(model.bound, settings)}))
    if isinstance(model, RunnableWithFallbacks):
        fallbacks = [_wrap(fallback, for_others) for fallback in model.fallbacks]
        first = _wrap(model.runnable, settings)
        return model.model_copy(update={"runnable": first, "fallbacks": fallbacks})
    raise InvalidType(
        f"wrap takes a LangChain chat model or LLM, not {type(model).__name__}. Wrap the model "
        "before you build on it, or call tokseam.install(), which reaches every model."
    )


def _recast(model: Model, settings: _Settings) -> Model:
    """Changes the model's class to the subclass for these settings. Pickles name this function.

    The model is changed in place, so it must be a copy that nobody else holds.
    """
    stock = vars(type(model)).get(_STOCK, type(model))  # The model may be wrapped already.
    with _classes_lock():
        subclass = _classes.get((stock, settings))
        if subclass is None:
            subclass = _classes[stock, settings] = _subclass(stock, settings)
    hooks.set_class(model, subclass)
    return model


def _subclass(stock: Any, settings: _Settings) -> type:
    """Makes a subclass that passes for `stock`, and has our counting methods."""

    def __reduce_ex__(self: object, protocol: int) -> tuple[Any, ...]:
        # The subclass cannot be imported by name, so a stock model is pickled and then recast.
        plain = copy.copy(self)
        hooks.set_class(plain, stock)
        return _recast, (plain, settings)

    if settings.tokenizer is None:
        methods = _same_counts(stock, settings.options)
    else:
        methods = _true_counts(stock, settings.tokenizer, settings.chat_template)
    namespace = {
        **class_identity(stock),
        **methods,
        "__reduce_ex__": __reduce_ex__,
        _STOCK: stock,
    }
    return cast(type, type(stock)(stock.__name__, (stock,), namespace))


def _same_counts(stock: Any, options: Options) -> _Methods:
    """Returns methods that give the same counts as the stock class, with less work.

    They replace only LangChain's own ways of counting. Any other way stays as it is.
    """
    lease = EngineLease(options)
    # The libraries keep these tokenizers for the life of the process anyway.
    accelerated = cache(partial(accelerate, **options._asdict()))
    resolved = cache(partial(resolve, options=options))

    def get_num_tokens_from_messages(self: Any, messages: Any, *args: Any, **kwargs: Any) -> int:
        method = stock.get_num_tokens_from_messages
        return count_messages(lease, method, self, messages, *args, **kwargs)

    def get_encoding_model(self: object) -> tuple[str, object]:
        name, encoding = getattr(stock, hooks.ENCODING_MODEL)(self)
        return name, accelerated(encoding)

    def get_token_ids(self: Any, text: str) -> Any:
        # `get_num_tokens` calls this, so it speeds up that too.
        if self.custom_get_token_ids is not None or type(text) is not str:
            return stock.get_token_ids(self, text)
        if hooks.owner_of(stock.get_token_ids) == hooks.CORE:
            stock.get_token_ids(self, "")  # For its warning that GPT-2 is only a guess.
            return resolved(get_tokenizer()).encode(text).tolist()
        return accelerated(_encoding_of_llm(self)).encode(
            text, allowed_special=self.allowed_special, disallowed_special=self.disallowed_special
        )

    methods: _Methods = {"get_num_tokens_from_messages": watched(get_num_tokens_from_messages)}
    if hooks.has_stock_encoding(stock):
        methods[hooks.ENCODING_MODEL] = get_encoding_model
    if hooks.owner_of(stock.get_token_ids) in (hooks.CORE, hooks.OPENAI):
        methods["get_token_ids"] = get_token_ids
    for owner, name in hooks.PROVIDERS.items():
        if hooks.owner_of(getattr(stock, name)) == owner:
            methods[name] = watched(remembering(getattr(stock, name), lease))
    return {
        name: replacing(getattr(stock, name), wraps(getattr(stock, name))(method))
        for name, method in methods.items()
    }


def _true_counts(stock: Any, tokenizer: StatefulTokenizer, template: str | None) -> _Methods:
    """Returns methods that count, with the given tokenizer, the prompt that the model will see."""
    # A chat model's template writes the BOS, so its texts get no special ids.
    is_chat = issubclass(stock, BaseChatModel)
    takes_templates = hasattr(tokenizer.reference, "apply_chat_template")

    def get_token_ids(self: object, text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=not is_chat, truncate=False).tolist()

    def get_num_tokens(self: object, text: str) -> int:
        return tokenizer.count(text, add_special_tokens=not is_chat)

    def get_num_tokens_from_messages(
        self: object,
        messages: Sequence[BaseMessage],
        tools: Sequence[Any] | None = None,
        **unused: Any,  # Such as ChatOpenAI's allow_fetching_images. No image is ever fetched.
    ) -> int:
        if not is_chat:
            return count_text_prompt(tokenizer, messages)
        variables = template_arguments(getattr(self, "extra_body", None))
        options = {"chat_template": template, **variables}
        if tools is None:
            tools = vars(self).get(_TOOLS)
        if options["chat_template"] is None and not takes_templates:
            return estimate_prompt(tokenizer, messages, tools)
        return count_prompt(tokenizer, messages, tools, **options)

    counters = get_token_ids, get_num_tokens, get_num_tokens_from_messages
    methods: _Methods = {counter.__name__: watched(counter) for counter in counters}
    methods["bind"] = _noting_tools(stock, "bind")
    # Callers tell that a model takes no tools by its lack of a `bind_tools`, so we must add none.
    if is_chat and stock.bind_tools is not BaseChatModel.bind_tools:
        methods["bind_tools"] = _noting_tools(stock, "bind_tools")
    return methods


def _noting_tools(stock: type, name: str) -> Callable[..., object]:
    """Returns a `bind` or `bind_tools` whose result counts the tools that are bound."""

    @wraps(getattr(stock, name))
    def bind(self: object, /, *args: Any, **kwargs: Any) -> object:
        return _with_tools(getattr(stock, name)(self, *args, **kwargs))

    return bind


def _with_tools(binding: object) -> object:
    """Returns the binding with a copy of its model that knows the bound tools.

    A binding passes a count on to its model without its own arguments, so the tools would be lost.
    """
    if not isinstance(binding, RunnableBinding) or "tools" not in binding.kwargs:
        return binding
    model = copy.copy(binding.bound)
    vars(model)[_TOOLS] = binding.kwargs["tools"]
    return binding.model_copy(update={"bound": model})


def _copy_with_fast_pipeline(model: "BaseLanguageModel[Any]", options: Options) -> Any:
    """Copies the model. If it runs a transformers pipeline, the copy's encodes with a drop-in."""
    pipeline = getattr(model, "pipeline", None)
    tokenizer: Any = getattr(pipeline, "tokenizer", None)
    if has_backend(tokenizer):
        fast: Any = copy.copy(pipeline)
        fast.tokenizer = accelerate(tokenizer, **options._asdict())
        return model.model_copy(update={"pipeline": fast})
    inner = getattr(model, "llm", None)  # ChatHuggingFace holds the LLM that has the pipeline.
    if isinstance(inner, BaseLanguageModel) and hasattr(inner, "pipeline"):
        return model.model_copy(update={"llm": _copy_with_fast_pipeline(inner, options)})
    return model.model_copy()


def _encoding_of_llm(model: Any) -> "Encoding":
    """Returns the encoding that the `OpenAI` LLM's own `get_token_ids` would choose."""
    import tiktoken

    try:
        return tiktoken.encoding_for_model(model.tiktoken_model_name or model.model_name)
    except KeyError:
        return tiktoken.get_encoding("cl100k_base")
