"""Messages to text, through the reference's chat template."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

Message = TypeVar("Message", bound=Mapping[str, Any])


def render(
    source: Any,
    messages: Sequence[Mapping[str, Any]],
    *,
    tools: Sequence[Any] | None = None,
    add_generation_prompt: bool = False,
    chat_template: str | None = None,
    normalize: bool = False,
    **template_kwargs: Any,
) -> str:
    return str(
        source.apply_chat_template(
            messages,
            tools=tools,
            add_generation_prompt=add_generation_prompt,
            chat_template=chat_template,
            tokenize=False,
            **template_kwargs,
        )
    )


def fit(
    messages: Sequence[Message], max_tokens: int, count: Callable[[list[Message]], int]
) -> list[Message]:
    raise NotImplementedError
