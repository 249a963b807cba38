"""Real clients that call the stand-in and never retry. Each imports its package when it is made.

Further keywords go to the client's own constructor.
"""

KEY = "not-a-key"
GPT = "gpt-4o"
CLAUDE = "claude-opus-5-5"
GEMINI = "gemini-3-flash-preview"


def _settings(url: str, url_name: str = "base_url") -> dict:
    return {url_name: url, "api_key": KEY, "max_retries": 0}


def openai(provider, *, asynchronous=False, **options):
    from openai import AsyncOpenAI, OpenAI

    kind = AsyncOpenAI if asynchronous else OpenAI
    return kind(**_settings(f"{provider.url}/v1") | options)


def anthropic(provider, *, asynchronous=False, **options):
    from anthropic import Anthropic, AsyncAnthropic

    kind = AsyncAnthropic if asynchronous else Anthropic
    return kind(**_settings(provider.url) | options)


def gemini(provider, **options):
    from google.genai import Client

    http = {"base_url": provider.url, "retry_options": {"attempts": 1}}
    return Client(api_key=KEY, vertexai=False, http_options=http, **options)


def chat_openai(provider, model=GPT, **options):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=model, **_settings(f"{provider.url}/v1") | options)


def chat_anthropic(provider, model=CLAUDE, **options):
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model=model, **_settings(provider.url) | {"max_tokens": 4096} | options)


def chat_gemini(provider, model=GEMINI, **options):
    from langchain_google_genai import ChatGoogleGenerativeAI

    # Google counts attempts, not retries, and takes 0 to mean its default.
    settings = _settings(provider.url) | {"max_retries": 1, "vertexai": False}
    return ChatGoogleGenerativeAI(model=model, **settings | options)


def llama_openai(provider, model=GPT, *, responses=False, **options):
    from llama_index.llms.openai import OpenAI, OpenAIResponses

    kind = OpenAIResponses if responses else OpenAI
    return kind(model=model, **_settings(f"{provider.url}/v1", "api_base") | options)


def llama_anthropic(provider, model=CLAUDE, **options):
    from llama_index.llms.anthropic import Anthropic, utils

    # LlamaIndex calls this type to make a dict, which fails since the SDK made it a union.
    utils.MessageParam = dict
    return Anthropic(model=model, **_settings(provider.url) | {"max_tokens": 4096} | options)
