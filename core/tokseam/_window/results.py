"""Clears a tool's result, or cuts out its middle, in a copy of the message that holds it.

The copy keeps the message's format, since it goes to the same template or provider. A message in a
format that is not known here stays as it is.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar, cast

from tokseam._messages import as_json

Given = TypeVar("Given")  # A message as the caller gave it, which may be a framework's object.
# Takes a result's text and its other blocks, such as images, and returns what is left of both.
_Edit = Callable[[str, list[Any]], tuple[str, list[Any]]]

CLEARED = "[This result was cleared to save room. Call the tool again if you need it.]"
_CUT = "\n[... {:,} characters were cut from the middle of this result to make it fit ...]\n"
QWEN_RESULT = "<tool_response>"  # In Qwen's format, a result comes so in the user's role.
_RESULT_ROLES = ("tool", "function", "ipython")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")  # The Responses API's.
_TEXT_BLOCKS = ("text", "input_text", "output_text")


def cleared(message: Given) -> Given:
    """Returns the message with a short note in place of each result.

    >>> cleared({"role": "tool", "content": "word " * 100})["content"] == CLEARED
    True
    """
    return cast(Given, _edited(message, _clear))


def cut(message: Given, max_chars: int) -> Given:
    """Returns the message with at most so many characters of each result, and a note.

    >>> print(cut({"role": "tool", "content": "first " + "." * 1000 + " last"}, 10)["content"])
    first
    [... 1,001 characters were cut from the middle of this result to make it fit ...]
     last
    """
    return cast(Given, _edited(message, partial(_cut, max_chars)))


def blocks_in(message: object) -> Iterator[Mapping[str, Any]]:
    """Yields the blocks of a message's content that are mappings, without LangChain's wrapper."""
    if not isinstance(message, Mapping):
        return
    if "type" in message:  # An item of the Responses API is a block that stands alone.
        yield {"type": message["type"]}
    content = message.get("content")
    if isinstance(content, list | tuple):
        for block in map(unwrapped, content):
            if isinstance(block, Mapping):
                yield block


def unwrapped(block: object) -> object:
    """Returns the provider's own block, where LangChain has wrapped one that it does not know."""
    match block:
        case {"type": "non_standard", "value": value}:
            return value
    return block


def _clear(text: str, others: list[Any]) -> tuple[str, list[Any]]:
    if len(text) <= len(CLEARED) // 4 and not others:  # The note would be no shorter.
        return text, others
    return CLEARED, []


def _cut(max_chars: int, text: str, others: list[Any]) -> tuple[str, list[Any]]:
    documents = [_cut_document(max_chars, block) for block in others]
    return _cut_text(max_chars, text), others if documents == others else documents


def _cut_text(max_chars: int, text: str) -> str:
    note = _CUT.format(len(text) - max_chars)
    if len(text) <= max_chars + len(note):
        return text
    end_chars = max_chars // 2
    return text[: max_chars - end_chars] + note + text[len(text) - end_chars :]


def _cut_document(max_chars: int, block: Any) -> Any:
    """Cuts each text of a document or a search result by itself, so that its source stays."""
    match block:
        case str():
            return _cut_text(max_chars, block)
        case list():
            return [_cut_document(max_chars, each) for each in block]
        case {"type": "text" | "text-plain", "text": str()}:
            key = "text"
        case {"type": "text", "data": str()}:
            key = "data"
        case {"type": "search_result" | "content", "content": _}:
            key = "content"
        case {"type": "document", "source": Mapping()}:
            key = "source"
        case _:
            return block
    return {**block, key: _cut_document(max_chars, block[key])}


def _edited(message: Any, edit: _Edit) -> Any:
    """Returns a copy of the message with each result edited."""
    if isinstance(message, Mapping):
        return {**message, **_changes(message, edit)}
    if not hasattr(message, "additional_kwargs"):
        return message
    if message.additional_kwargs.get("type") == "computer_call_output":  # It must be an image.
        return message
    if "blocks" in vars(message):
        return _edited_for_llama_index(message, edit)
    role = "tool" if hasattr(message, "tool_call_id") else message.type
    changes = _changes({"role": role, "content": message.content}, edit)
    return message.model_copy(update=changes)


def _changes(message: Mapping[str, Any], edit: _Edit) -> dict[str, Any]:
    """Returns the fields of a message that hold results, with those edited."""
    match message:
        case {"role": str(role), "content": content} if role in _RESULT_ROLES:
            return {"content": _edited_content(content, edit)}
        case {"type": str(kind), "output": output} if kind in _RESULT_ITEMS:
            return {"output": _edited_content(output, edit)}
        case {"from": "observation" | "function_response" | "tool", "value": value}:
            return {"value": _edited_content(value, edit)}
        case {"content": str(text)} if text.startswith(QWEN_RESULT):
            inner = text.removeprefix(QWEN_RESULT).removesuffix("</tool_response>").strip("\n")
            return {"content": f"{QWEN_RESULT}\n{edit(inner, [])[0]}\n</tool_response>"}
        case {"content": [*blocks]}:
            return {"content": [_edited_block(block, edit) for block in blocks]}
        case {"parts": [*parts]}:
            return {"parts": [_edited_block(part, edit) for part in parts]}
    return {}


def _edited_block(block: Any, edit: _Edit) -> Any:
    """Returns a copy of a block that is a result, edited. Any other block is returned itself."""
    match block:
        case {"type": "tool_result", "content": content}:
            return {**block, "content": _edited_content(content, edit)}
        case {"type": str(kind), "output": output} if kind in _RESULT_ITEMS:
            return {**block, "output": _edited_content(output, edit)}
        case {"toolResult": {"content": content} as result}:  # Bedrock's.
            edited = _edited_content(content, edit)
            if isinstance(edited, str):
                edited = [{"text": edited}]
            return {**block, "toolResult": {**result, "content": edited}}
        case Mapping():
            for key in ("functionResponse", "function_response"):  # Gemini's.
                result = block.get(key)
                if isinstance(result, Mapping) and "response" in result:
                    edited = _edited_content(result["response"], edit)
                    if isinstance(edited, str):
                        return {**block, key: {**result, "response": {"output": edited}}}
    return block


def _edited_content(content: Any, edit: _Edit) -> Any:
    """Edits what a tool returned: a text, a list of blocks, or any JSON."""
    if not isinstance(content, list | tuple):
        text = as_json(content)
        edited, _ = edit(text, [])
        return content if edited == text else edited

    # LangChain lets a tool's message hold the provider's own block for a result.
    inner = [_edited_block(block, edit) for block in content]
    if any(new is not old for new, old in zip(inner, content, strict=True)):
        return inner

    texts, others = [], []
    text_block: Mapping[str, Any] = {"type": "text"}  # The last one, whose settings are kept.
    for block in content:
        match block:
            case str():
                texts.append(block)
            case {"text": str(text)} if block.get("type", "text") in _TEXT_BLOCKS:
                texts.append(text)
                text_block = block
            case {"type": str()} | {"image": _} | {"document": _} | {"video": _}:
                others.append(block)
            case _:
                texts.append(as_json(block))
    text = "\n".join(texts)
    edited, kept = edit(text, others)
    if edited == text and kept is others:
        return content
    if kept and not edited:  # Anthropic refuses an empty text block.
        return kept
    if kept or "cache_control" in text_block:
        return [{**text_block, "text": edited}, *kept]
    return edited


def _edited_for_llama_index(message: Any, edit: _Edit) -> Any:
    text_blocks = [block for block in message.blocks if block.block_type == "text"]
    others = [block for block in message.blocks if block.block_type != "text"]
    text = "\n".join(block.text for block in text_blocks)
    edited, kept = edit(text, others)
    if edited == text and kept is others:
        return message
    blocks = [*type(message)(content=edited).blocks, *kept]
    # An LLM may write its own marks into the keywords, which must not reach the stored message.
    keywords = dict(message.additional_kwargs)
    return message.model_copy(update={"blocks": blocks, "additional_kwargs": keywords})
