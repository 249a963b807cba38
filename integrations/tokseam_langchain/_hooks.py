"""What tokseam uses of LangChain's private names, and all that differs between its versions.

`_counting/trimming.py` has one more hook.
"""

from typing import Any

from langchain_core import exceptions

from tokseam.extension import origin_of

CORE = "langchain_core.language_models.base.BaseLanguageModel"
CHAT_OPENAI = "langchain_openai.chat_models.base.BaseChatOpenAI"
OPENAI = "langchain_openai.llms.base.BaseOpenAI"
ENCODING_MODEL = "_get_encoding_model"  # Gives ChatOpenAI's model name and tiktoken encoding.
# The classes that count by asking their provider, and the method in which each does it.
PROVIDERS = {
    "langchain_anthropic.chat_models.ChatAnthropic": "get_num_tokens_from_messages",
    "langchain_google_genai.chat_models.ChatGoogleGenerativeAI": "get_num_tokens",
}
GEMINI_LLM = "langchain_google_genai.llms.GoogleGenerativeAI"  # Its `client` is the chat model.
PATH_TO_COUNT_TOKENS = ("_client", "client", "beta", "messages", "models")
SERVER_ATTRIBUTES = (
    *("anthropic_api_url", "default_headers"),
    *("base_url", "vertexai", "project", "location", "additional_headers"),
)


def owner_of(method: object) -> str:
    """The class whose code a method is. A method that was moved or replaced has another."""
    return origin_of(method).rpartition(".")[0]


def has_stock_encoding(model_or_class: object) -> bool:
    return owner_of(getattr(model_or_class, ENCODING_MODEL, None)) == CHAT_OPENAI


def encoding_model_of(model: Any) -> tuple[str, Any]:
    name, encoding = getattr(model, ENCODING_MODEL)()
    return name, encoding


def set_class(model: object, cls: type) -> None:
    """Make a model an instance of a subclass that adds no field. pydantic would refuse."""
    object.__setattr__(model, "__class__", cls)


def error_class(name: str) -> Any:
    """LangChain's error of this name, or its base of all errors in a version that has none."""
    return getattr(exceptions, name, exceptions.LangChainException)
