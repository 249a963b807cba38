"""Holds the private names and unpromised behaviour that we rely on, and version checks.

docs/private-hooks.md lists them. Three hooks need a module to themselves: `_counting/trimming.py`,
`_models/parser.py` and `_models/kv.py`.

`_patches` loads this module before the app starts, so its top level imports no framework.
"""

import re
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from tokseam import MissingExtra
from tokseam.extension import origin_of

if TYPE_CHECKING:
    from langchain.agents.middleware import ModelRequest
    from langchain_core.messages import SystemMessage
    from tiktoken import Encoding

# The classes whose way of counting we know, as `owner_of` names them. They are strings, since
# their packages may not be installed.
CORE = "langchain_core.language_models.base.BaseLanguageModel"
CHAT_OPENAI = "langchain_openai.chat_models.base.BaseChatOpenAI"
OPENAI = "langchain_openai.llms.base.BaseOpenAI"
GEMINI_LLM = "langchain_google_genai.llms.GoogleGenerativeAI"  # Its `client` is the chat model.
CHAT_ANTHROPIC = "langchain_anthropic.chat_models.ChatAnthropic"
# The classes that count by asking their provider, and the method in which each does it.
PROVIDERS = {
    CHAT_ANTHROPIC: "get_num_tokens_from_messages",
    "langchain_google_genai.chat_models.ChatGoogleGenerativeAI": "get_num_tokens",
}

# The packages whose models count so, and whose replies report the whole prompt's tokens.
_PROVIDERS_PACKAGES = (
    *("langchain_anthropic.", "langchain_aws."),
    *("langchain_google_genai.", "langchain_google_vertexai."),
)

# The parameters of `get_num_tokens_from_messages`. Older versions of ChatOpenAI have the second.
CORE_COUNT_PARAMETERS = "messages tools"
CHAT_OPENAI_COUNT_PARAMETERS = ("messages tools allow_fetching_images", "messages tools")
# The parameters of the function that does the work of `trim_messages(strategy="last")`.
LAST_MAX_TOKENS_PARAMETERS = (
    "max_tokens token_counter text_splitter allow_partial include_system start_on end_on"
)
_SUMMARIZER = "langchain.agents.middleware.summarization"  # It trims the text to summarize.
_FRAMES_TO_CALLER = 6  # This reaches past our patch, `trim_messages` and its decorator.

ENCODING_MODEL = "_get_encoding_model"  # Gives ChatOpenAI's model name and tiktoken encoding.
# The attributes that lead from a provider's model to its SDK's `count_tokens`.
PATH_TO_COUNT_TOKENS = ("_client", "client", "beta", "messages", "models")
# The fields of those models that decide which server answers: Claude's, and then Gemini's.
SERVER_ATTRIBUTES = (
    *("anthropic_api_url", "default_headers"),
    *("base_url", "vertexai", "project", "location", "additional_headers"),
)

# The nodes of LangGraph's and LangChain's agents that run tools, hooks and middleware, and those
# that an app has named for summarizing. It is compiled on first use, to spare the start-up.
_SIDE_NODE = (
    r"tools|(pre|post)_model_hook|.*\.(before|after)_(model|agent)|summariz(e|er|ation)(_\w+)?"
)


def owner_of(method: object) -> str:
    """Names the class in which a method's code was written.

    That is another class than expected if the method was overridden, moved or patched by others.
    """
    return origin_of(method).rpartition(".")[0]


def has_stock_encoding(model_or_class: object) -> bool:
    """Tells whether this is a ChatOpenAI that chooses its encoding by LangChain's own code."""
    return owner_of(getattr(model_or_class, ENCODING_MODEL, None)) == CHAT_OPENAI


def is_chat_anthropic(model: object) -> bool:
    return any(f"{cls.__module__}.{cls.__name__}" == CHAT_ANTHROPIC for cls in type(model).__mro__)


def counts_remotely(model: object) -> bool:
    """Tells whether a model's class is one whose count is a request to its provider."""
    return any(cls.__module__.startswith(_PROVIDERS_PACKAGES) for cls in type(model).__mro__)


def encoding_model_of(model: object) -> tuple[str, "Encoding"]:
    """Returns the model name and the encoding that a ChatOpenAI counts with."""
    name, encoding = getattr(model, ENCODING_MODEL)()
    return name, encoding


def set_class(model: object, cls: type) -> None:
    """Makes a model an instance of a subclass that adds no field, which pydantic would refuse."""
    object.__setattr__(model, "__class__", cls)


def graph_nodes(metadata: Mapping[str, Any]) -> list[str]:
    """Returns the LangGraph nodes that a run is inside, from the outermost to its own.

    >>> graph_nodes({"langgraph_checkpoint_ns": "researcher:1f0a|model:9c2e"})
    ['researcher', 'model']
    """
    steps = str(metadata.get("langgraph_checkpoint_ns", "")).split("|")
    return [step.partition(":")[0] for step in steps]


def is_side_call(metadata: Mapping[str, Any]) -> bool:
    """Tells whether a model call's metadata shows that a tool, a hook or middleware made it.

    >>> is_side_call({"langgraph_checkpoint_ns": "tools:1f0a|model:9c2e"})
    True
    """
    if "lc_source" in metadata:  # LangChain's middleware labels its own calls so.
        return True
    return any(re.fullmatch(_SIDE_NODE, node) for node in graph_nodes(metadata))


def frame_of(module: str, depth: int) -> FrameType | None:
    """Returns the nearest frame of a module's code, among so many above this function's caller."""
    import inspect

    frame = inspect.currentframe()
    for distance in range(depth + 1):
        if frame is not None:
            frame = frame.f_back
        if frame is None or (distance and frame.f_globals.get("__name__") == module):
            return frame
    return None


def is_trimming_for_summary() -> bool:
    """Tells whether the `trim_messages` that we are inside was called by a summarizer."""
    return frame_of(_SUMMARIZER, _FRAMES_TO_CALLER) is not None


def error_class(name: str) -> Any:
    """Returns LangChain's error of this name, or its base of all errors in a version without it."""
    from langchain_core import exceptions

    return getattr(exceptions, name, exceptions.LangChainException)


def middleware_classes() -> tuple[object, object]:
    """Returns `AgentMiddleware` and `ModelRequest`, or placeholders if they are not installed.

    The placeholders let our middleware be imported, so that it can say what it needs when made.
    """
    try:
        from langchain.agents.middleware import AgentMiddleware, ModelRequest
    except ImportError:
        return object, Any
    return AgentMiddleware, ModelRequest


def require_middleware(base_class: type) -> None:
    """Raises `MissingExtra` unless middleware of this base class can wrap a model call."""
    if not hasattr(base_class, "wrap_model_call"):
        raise MissingExtra("langchain 1.0 or later is needed for StableWindowMiddleware.")


def system_messages_of(request: "ModelRequest") -> list["SystemMessage"]:
    """Returns the request's system prompt, as a list of one message or none."""
    message = getattr(request, "system_message", None)
    if message:
        return [message]
    if request.system_prompt:  # LangChain 1.0 has only the text.
        from langchain_core.messages import SystemMessage

        return [SystemMessage(request.system_prompt)]
    return []


def httpx_errors(name: str) -> list[type[Exception]]:
    """Returns httpx's error class of this name, or nothing if httpx is not in use.

    Older versions of openai let httpx's errors out of a stream, where newer ones raise their own.
    """
    if "httpx" not in sys.modules:
        return []
    return [getattr(sys.modules["httpx"], name)]


def rope_settings_of(config: object) -> dict[str, Any]:
    """Returns a model's settings for rotary positions, which transformers 4 calls its scaling."""
    return getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}


def has_parameter(function: Callable[..., object], name: str) -> bool:
    """Tells whether a function has this parameter, and never evaluates its annotations."""
    import inspect

    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # By default annotations are evaluated, which fails on a name under `TYPE_CHECKING`.
        options["annotation_format"] = Format.FORWARDREF
    try:
        return name in inspect.signature(function, **options).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False
