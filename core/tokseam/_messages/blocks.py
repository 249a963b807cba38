"""Sorts the blocks of a message's content, whichever provider or framework wrote them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokseam._messages.form import Fault, Json, block_as_json, fields_of, text_part

_TEXT = ("text", "input_text", "output_text", "text-plain")
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_file"), "image"),
    **dict.fromkeys(("computer_screenshot", "image_generation_call"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
}
_BESIDE_MEDIA = ("title", "context", "caption", "transcript", "text")
_REASONING = ("reasoning", "thinking", "reasoning_content", "redacted_thinking")
_IN_REASONING = ("summary", "content", "text", "reasoningText", *_REASONING)
_CALLS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")
# Gemini's and Bedrock's blocks have no type. Their one key that holds anything says what they are.
_KEYED = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_call"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "media"),
    "reasoningContent": "reasoning",
    "cachePoint": "cache",
}
_MARKS = (
    *("thought", "thoughtSignature", "thought_signature", "cache_control"),
    *("videoMetadata", "video_metadata", "mediaResolution", "media_resolution"),
)


@dataclass
class Blocks:
    """The blocks of one message. Reasoning and calls are text, unless an assistant's."""

    is_assistant: bool = False
    text_only: bool = False  # Whether media are refused.
    parts: list[Json] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)

    def add_all(self, content: list[Any] | tuple[Any, ...]) -> None:
        for at, given in enumerate(content):
            try:
                self.add(given if isinstance(given, str) else fields_of(given, "A part of {}"))
            except Fault as fault:
                raise Fault(fault.problem, f".content[{at}]") from None

    def add(self, block: Any) -> None:
        if not isinstance(block, Mapping):
            self.parts.append(text_part(block if isinstance(block, str) else block_as_json(block)))
        elif (kind := block.get("type", block.get("block_type"))) is None:
            self._add_keyed(block)
        elif not (isinstance(kind, str) and self._add_known(kind, block)):
            self.add(block_as_json(block))

    def _add_keyed(self, block: Mapping[str, Any]) -> None:
        held = {key: v for key, v in block.items() if v is not None and key not in _MARKS}
        if len(held) != 1:
            if held:
                self.add(block_as_json(held))
            return
        ((key, value),) = held.items()
        if key == "text" and isinstance(value, str):
            self._add_known("reasoning" if block.get("thought") else "text", held)
        elif not (isinstance(value, Mapping) and self._add_known(_KEYED.get(key, key), value)):
            self.add(block_as_json(held))

    def _add_known(self, kind: str, block: Mapping[str, Any]) -> bool:
        """False for a block of an unknown kind, or of a known kind in an unknown shape."""
        if kind in _TEXT and isinstance(block.get("text"), str):
            self._add_texts(block, _BESIDE_MEDIA)
        elif kind == "refusal" and isinstance(block.get("refusal", block.get("text")), str):
            self._add_texts(block, ("refusal", "text"))
        elif kind in _MEDIA:
            self._add_media(_MEDIA[kind], block)
        elif kind in _REASONING:
            thought = reasoning_in(block)
            self.thoughts.append(thought) if self.is_assistant else self.add(thought)
        elif kind in _CALLS and self.is_assistant and _is_whole_call(block):
            self.calls.append(call_in(block))
        elif kind == "tool_result":
            self.results.append(self._result_in(block))
        elif kind == "non_standard" and "value" in block:
            self.add(block["value"])
        else:
            return kind == "cache"
        return True

    def _add_texts(self, block: Mapping[str, Any], keys: tuple[str, ...]) -> None:
        self.parts += (text_part(block[key]) for key in keys if isinstance(block.get(key), str))

    def _add_media(self, kind: str, block: Mapping[str, Any]) -> None:
        """Media become bare placeholders, so that no template can print their data."""
        self._add_texts(block, _BESIDE_MEDIA)
        match block:
            case {"source": {"type": "text", "data": text} | {"text": text}}:
                self.add(text)
            case {"source": {"type": "content", "content": content}}:
                for each in content if isinstance(content, list) else [content]:
                    self.add(each)
            case {"text": str()} if kind == "file":
                pass
            case _:
                mime = str(block.get("mimeType") or block.get("mime_type")).partition("/")[0]
                kind = mime if mime in ("image", "audio", "video") else kind
                if self.text_only:
                    raise Fault(
                        f"{{}} has a part of type {kind!r}, which is not text. Only text can be "
                        "tokenized here: the ids of media come from a model's processor."
                    )
                self.parts.append({"type": kind})

    def _result_in(self, block: Mapping[str, Any]) -> Json:
        if "content" in block or "response" in block:
            content = block.get("content", block.get("response"))
        else:
            content = {k: v for k, v in block.items() if k not in ("type", *_RESULT_IDS)} or None
        if isinstance(content, Mapping) and len(content) == 1:  # Gemini's must be an object.
            content = next((content[k] for k in ("output", "result") if k in content), content)
        inner = Blocks(text_only=self.text_only)
        for each in [*as_list(content), *as_list(block.get("parts"))]:
            inner.add(each)
        for nested in inner.results:
            inner.parts += nested["content"]
        result: Json = {"role": "tool", "content": inner.parts}
        result["tool_call_id"], result["name"] = _first(block, _RESULT_IDS), block.get("name")
        return {key: value for key, value in result.items() if value is not None}


_RESULT_IDS = ("tool_use_id", "toolUseId", "tool_call_id", "id")
_NAMES = ("name", "tool_name")
_ARGUMENTS = ("arguments", "args", "input", "tool_kwargs")


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def call_in(block: Mapping[str, Any]) -> Json:
    """A call whose name and arguments stand side by side, under any of their usual keys."""
    arguments = _first(block, _ARGUMENTS) or block.get("partial_json") or {}
    if block.get("type") in ("custom", "custom_tool_call"):  # Its input is free text.
        arguments = {"input": arguments or ""}
    function = {"name": _first(block, _NAMES), "arguments": arguments}
    id_ = _first(block, ("call_id", "tool_call_id", "toolUseId", "id"))
    return {**({} if id_ is None else {"id": id_}), "type": "function", "function": function}


def reasoning_in(value: Any) -> str:
    """The readable text of reasoning. Signatures and encrypted reasoning have none."""
    return "\n\n".join(dict.fromkeys(filter(None, _thoughts_in(value))))


def _thoughts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key in _IN_REASONING:
            yield from _thoughts_in(value.get(key))
        # LangChain moves what it does not know, such as raw reasoning, in here.
        yield from _thoughts_in(value.get("extras"))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _thoughts_in(each)
    elif hasattr(value, "model_dump"):
        yield from _thoughts_in(value.model_dump())


def _is_whole_call(block: Mapping[str, Any]) -> bool:
    return isinstance(_first(block, _NAMES), str) or block.get("type") == "invalid_tool_call"


def _first(block: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((block[key] for key in keys if block.get(key) is not None), None)
