"""Turns a backend's output into LangChain's chunks, and into the message that they add up to."""

import json
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall, ToolCall
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from tokseam_langchain._models.contract import Finish, GenerationRequest
from tokseam_langchain._models.replies import (
    BrokenCall,
    ParsedText,
    ParsedToolCall,
    Part,
    ReplyReader,
)
from tokseam_langchain._models.structured import ConstrainedCallReader


class ReplyAssembler:
    """Assembles one reply.

    Args:
        reader: Parses the reply. With None, all its text is content.
        one_call: Whether to drop every tool call after the first.
        on_finish: Is given the reply's text as the model wrote it.
    """

    def __init__(
        self,
        model_name: str,
        request: GenerationRequest,
        reader: ReplyReader | ConstrainedCallReader | None,
        *,
        one_call: bool,
        on_finish: Callable[[str], object],
    ) -> None:
        self._request = request
        self._reader = reader
        self._one_call = one_call
        self._on_finish = on_finish
        self._info: dict[str, Any] = {"model_name": model_name}
        self._usage: UsageMetadata | None = None
        self._raw: list[str] = []
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []
        self._broken: list[InvalidToolCall] = []

    def take(self, item: str | Finish) -> list[ChatGenerationChunk]:
        """Takes the backend's next item, and returns the chunks to stream for it."""
        if not isinstance(item, str):
            return self._finish(item)
        self._raw.append(item)
        if self._reader is None:
            return list(self._chunks([ParsedText(item)]))
        return list(self._chunks(self._reader.feed(item)))

    def result(self) -> ChatResult:
        """Returns the whole message, once the `Finish` has been taken."""
        reasoning = "".join(self._reasoning)
        message = AIMessage(
            content="".join(self._content),
            additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
            tool_calls=self._calls,
            invalid_tool_calls=self._broken,
            usage_metadata=self._usage,
        )
        return ChatResult(generations=[ChatGeneration(message=message, generation_info=self._info)])

    def _finish(self, finish: Finish) -> list[ChatGenerationChunk]:
        """Returns the remaining chunks. The last one has the usage and the finish reason."""
        chunks: list[ChatGenerationChunk] = []
        if self._reader is not None:
            chunks += self._chunks(self._reader.finish(cut_short=finish.reason == "length"))
        self._on_finish("".join(self._raw))
        if not isinstance(self._reader, ConstrainedCallReader):  # That has made its own check.
            self._request.check_answer("".join(self._content), finish)

        self._info.update(finish.metadata)
        has_called = bool(self._calls) and finish.reason == "stop"
        self._info["finish_reason"] = "tool_calls" if has_called else finish.reason
        self._usage = _usage(finish)
        last = AIMessageChunk(content="", usage_metadata=self._usage, chunk_position="last")
        return [*chunks, ChatGenerationChunk(message=last, generation_info=self._info)]

    def _chunks(self, parts: list[Part]) -> Iterator[ChatGenerationChunk]:
        for part in parts:
            if isinstance(part, ParsedText):
                yield ChatGenerationChunk(message=self._text(part))
                continue
            index = len(self._calls) + len(self._broken)
            if index == 0 or not self._one_call:
                yield ChatGenerationChunk(message=self._call(part, index))

    def _call(self, part: ParsedToolCall | BrokenCall, index: int) -> AIMessageChunk:
        """Records a call under a new id, and returns it whole in one chunk."""
        id_ = f"call_{secrets.token_hex(12)}"  # 24 characters after the prefix, as OpenAI's have.
        if isinstance(part, ParsedToolCall):
            self._calls.append(tool_call(name=part.name, args=part.arguments, id=id_))
            args = json.dumps(part.arguments, ensure_ascii=False)
        else:
            self._broken.append(
                invalid_tool_call(name=part.name, args=part.text, id=id_, error=part.error)
            )
            # This goes as a JSON string. LangChain would complete a cut-off object, and run it.
            args = json.dumps(part.text, ensure_ascii=False)
        chunk = tool_call_chunk(name=part.name, args=args, id=id_, index=index)
        return AIMessageChunk(content="", tool_call_chunks=[chunk])

    def _text(self, part: ParsedText) -> AIMessageChunk:
        if part.is_reasoning:
            self._reasoning.append(part.text)
            return AIMessageChunk(content="", additional_kwargs={"reasoning_content": part.text})
        self._content.append(part.text)
        return AIMessageChunk(content=part.text)


def _usage(finish: Finish) -> UsageMetadata | None:
    if finish.output_tokens is None:  # The server reported no usage, and we make none up.
        return None
    usage = UsageMetadata(
        input_tokens=finish.input_tokens,
        output_tokens=finish.output_tokens,
        total_tokens=finish.input_tokens + finish.output_tokens,
    )
    if finish.cached_tokens is not None:
        usage["input_token_details"] = {"cache_read": finish.cached_tokens}
    return usage
