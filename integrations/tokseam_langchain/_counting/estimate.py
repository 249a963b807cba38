"""An estimate of a chat prompt's tokens, for a tokenizer that has no chat template."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import convert_to_messages

from tokseam import StatefulTokenizer
from tokseam_langchain._counting.prompt import tool_schemas
from tokseam_langchain._messages import to_openai

# The markers around a message and before the reply, as OpenAI's chat models have them.
_PER_MESSAGE = _PER_REPLY = 3


def estimate_prompt(
    tokenizer: StatefulTokenizer, messages: Iterable[Any], tools: Sequence[Any] | None
) -> int:
    """It is a sum over the messages, so their order makes no difference."""
    chat = to_openai(convert_to_messages(messages))
    if not chat:
        return 0
    texts = [text for message in chat for text in _texts_of(message) if text]
    texts += (json.dumps(schema, ensure_ascii=False) for schema in tool_schemas(tools))
    tokens = sum(tokenizer.count(text, add_special_tokens=False) for text in texts)
    return tokens + _PER_MESSAGE * len(chat) + _PER_REPLY


def _texts_of(message: dict[str, Any]) -> Iterator[str | None]:
    yield from map(message.get, ("role", "name", "reasoning_content"))
    content = message["content"]
    yield from [content] if isinstance(content, str) else (part.get("text") for part in content)
    functions = [call.get("function") for call in message.get("tool_calls", ())]
    for function in filter(None, [*functions, message.get("function_call")]):
        yield from (str(function.get(key) or "") for key in ("name", "arguments"))
