"""A chat backend's output as LangChain's chunks, and as the message that they add up to."""

import json
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall, ToolCall
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from tokseam_langchain._models.contract import Finish
from tokseam_langchain._models.replies import ParsedText, ParsedToolCall, Part, ReplyReader


class ReplyAssembler:
    """One reply. With no `reader`, all its text is content. `done` gets the text as written."""

    def __init__(
        self,
        model_name: str,
        reader: ReplyReader | None,
        one_call: bool,
        done: Callable[[str], object],
    ) -> None:
        self._reader, self._one_call, self._done = reader, one_call, done
        self._info: dict[str, Any] = {"model_name": model_name}
        self._usage: UsageMetadata | None = None
        self._raw: list[str] = []
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []
        self._broken: list[InvalidToolCall] = []

    def take(self, item: str | Finish) -> list[ChatGenerationChunk]:
        reader = self._reader
        if isinstance(item, str):
            self._raw.append(item)
            return list(self._chunks(reader.feed(item) if reader else [ParsedText(item)]))
        parts = reader.finish(cut_short=item.reason == "length") if reader else []
        chunks = list(self._chunks(parts))
        self._done("".join(self._raw))
        has_called = self._calls and item.reason == "stop"
        self._info["finish_reason"] = "tool_calls" if has_called else item.reason
        self._usage = _usage(item)
        last = AIMessageChunk(content="", usage_metadata=self._usage, chunk_position="last")
        return [*chunks, ChatGenerationChunk(message=last, generation_info=self._info)]

    def result(self) -> ChatResult:
        reasoning = "".join(self._reasoning)
        message = AIMessage(
            content="".join(self._content),
            additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
            tool_calls=self._calls,
            invalid_tool_calls=self._broken,
            usage_metadata=self._usage,
        )
        return ChatResult(generations=[ChatGeneration(message=message, generation_info=self._info)])

    def _chunks(self, parts: list[Part]) -> Iterator[ChatGenerationChunk]:
        for part in parts:
            index = len(self._calls) + len(self._broken)
            if isinstance(part, ParsedText):
                yield ChatGenerationChunk(message=self._text(part))
            elif not (self._one_call and index):
                id_ = f"call_{secrets.token_hex(12)}"
                written: object
                if isinstance(part, ParsedToolCall):
                    written = part.arguments
                    self._calls.append(tool_call(name=part.name, args=part.arguments, id=id_))
                else:
                    # Sent as a JSON string. LangChain would complete a cut-off object, and run it.
                    written = part.text
                    self._broken.append(
                        invalid_tool_call(name=part.name, args=part.text, id=id_, error=part.error)
                    )
                args = json.dumps(written, ensure_ascii=False)
                chunk = tool_call_chunk(name=part.name, args=args, id=id_, index=index)
                yield ChatGenerationChunk(
                    message=AIMessageChunk(content="", tool_call_chunks=[chunk])
                )

    def _text(self, part: ParsedText) -> AIMessageChunk:
        if part.is_reasoning:
            self._reasoning.append(part.text)
            return AIMessageChunk(content="", additional_kwargs={"reasoning_content": part.text})
        self._content.append(part.text)
        return AIMessageChunk(content=part.text)


def _usage(finish: Finish) -> UsageMetadata | None:
    if finish.output_tokens is None:
        return None
    usage = UsageMetadata(
        input_tokens=finish.input_tokens,
        output_tokens=finish.output_tokens,
        total_tokens=finish.input_tokens + finish.output_tokens,
    )
    if finish.cached_tokens is not None:
        usage["input_token_details"] = {"cache_read": finish.cached_tokens}
    return usage
