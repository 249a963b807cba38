"""Text is kept wherever it stands, and opaque data is not, in formats that have no SDK here."""

import base64
import json
import tracemalloc

import pytest

from tests.support.hostile_chats import BAD_ARGUMENTS
from tests.support.sdk_types import BLOB
from tokseam._messages import InvalidMessage, formats, media_of, opaque, read, read_tools, texts_of

WORDS = "apricots über"
ENCODED = base64.b64encode(WORDS.encode()).decode()
PNG = base64.b64decode(BLOB)


def said(*messages):
    return "\n".join(text for message in read(messages).chat for text in texts_of(message))


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks, **fields):
    return {"role": "assistant", "content": list(blocks), **fields}


def result(*blocks):
    return user({"type": "tool_result", "tool_use_id": "c", "content": list(blocks)})


def gemini_result(response):
    return {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": response}}]}


@pytest.mark.parametrize(
    "own",
    [
        {"type": "file", "path": "a.py", "content": WORDS},
        {"type": "text", "text": "a", "id": WORDS},
        {"type": "image", "url": WORDS},
        {"document": {"id": 7, "body": WORDS}},
        {"cache": {"status": WORDS}},
        {"thought": WORDS, "step": 2},
        {"signature": "ab12" * 16, "encrypted_content": BLOB, "metadata": WORDS},
        {"mimeType": "text/plain", "data": WORDS},
    ],
    ids=range(8),
)
def test_a_tools_own_json_is_kept_whole(own):
    whole = json.dumps(own, ensure_ascii=False)
    assert said(gemini_result(own)) == whole
    assert said(gemini_result({"result": [own]})) == f"[{whole}]"
    bedrock = {"toolResult": {"toolUseId": "c", "content": [{"json": own}]}}
    assert said(user(bedrock)) == f'{{"json": {whole}}}'


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "parts": WORDS},
        {"role": "user", "parts": {"text": WORDS}},
        {"role": "user", "content": "", "parts": [{"text": WORDS}]},
        {"role": "user", "content": "Hi", "parts": [{"text": WORDS}]},
        {"role": "user", "content": WORDS, "parts": [{"text": WORDS}]},
        {"role": "user", "content": None, "text": WORDS},
        {"role": "user", "content": [], "body": [WORDS]},
        {"role": "user", "content": "", "blocks": [{"block_type": "text", "text": WORDS}]},
        {"from": "gpt", "value": "Hi", "content": WORDS},
        {"from": "function_call", "value": json.dumps({"name": "f", "parameters": {"a": WORDS}})},
        {"type": "human", "content": "", "text": WORDS},
        user({"type": "text", "text": "Hi", "signature": WORDS}),
        user({"type": "text", "value": WORDS}),
        user({"thought": WORDS, "step": 2}),
        user({"cache": {"status": WORDS}}),
        user({"type": "symbol", "signature": WORDS}),
        result({"type": "file", "path": "a.py", "content": WORDS}),
        result({"type": "file", "data": WORDS}),
        result(
            {"type": "resource", "resource": {"uri": "a", "blob": ENCODED, "mimeType": "text/x"}}
        ),
        user({"type": "tool_result", "content": "Hi", "structuredContent": {"a": WORDS}}),
        assistant({"type": "reasoning", "value": WORDS}),
        assistant({"type": "tool_call", "value": json.dumps({"name": "f", "arguments": [WORDS]})}),
        assistant(tool_calls=[{"name": "f", "parameters": {"a": WORDS}}]),
        assistant(tool_calls=[{"function": {"name": "f", "parameters": {"a": WORDS}}}]),
        assistant(tool_calls=[{"function": {"name": "f"}, "arguments": WORDS}]),
        assistant(reasoning="Hm.", reasoning_details=[{"type": "reasoning.text", "text": WORDS}]),
        assistant(reasoning=WORDS, reasoning_details=[{"text": word} for word in WORDS.split()]),
    ],
    ids=range(27),
)
def test_text_in_an_unexpected_place_is_kept_once(message):
    assert said(message).count("apricots") == 1
    chat = read([message]).chat
    assert read(chat).chat == chat


@pytest.mark.parametrize(
    "block",
    [
        {"document": {"format": "txt", "source": {"bytes": WORDS.encode()}}},
        {"document": {"format": "md", "source": {"bytes": ENCODED}}},
        {"document": {"format": "txt", "source": {"content": [{"text": WORDS}]}}},
        {"inlineData": {"mimeType": "application/json", "data": ENCODED}},
        {"inline_data": {"mime_type": "text/plain", "data": WORDS.encode("utf-16")}},
        {"type": "text-plain", "mime_type": "text/plain", "base64": ENCODED},
        {"type": "file", "file": {"file_data": f"data:text/csv;charset=utf-8;base64,{ENCODED}"}},
        {"type": "input_file", "file_url": "data:text/plain,apricots%20%C3%BCber"},
        {"type": "document", "source": {"media_type": "text/plain", "data": ENCODED}},
        {"block_type": "document", "data": ENCODED.encode(), "document_mimetype": None},
        {"type": "input_file", "file_data": f"data:application/x-sh;base64,{ENCODED}"},
        {"document": {"format": "txt", "source": {"bytes": str(WORDS.encode())}}},
    ],
    ids=range(12),
)
def test_a_text_file_is_its_text_and_no_medium(block):
    (message,) = read([user(block)], text_only=True).chat
    assert message["content"] == [{"type": "text", "text": WORDS}]


@pytest.mark.parametrize(
    "message",
    [
        user({"image": {"format": "png", "source": {"bytes": PNG}}}),
        user({"document": {"format": "docx", "source": {"bytes": BLOB}}}),
        user({"guardContent": {"image": {"format": "png", "source": {"bytes": BLOB}}}}),
        user({"block_type": "citable", "content": [{"block_type": "image", "image": BLOB}]}),
        user({"block_type": "document", "data": BLOB.encode()}),
        result({"type": "image", "data": BLOB, "mimeType": "image/png"}),
        result({"type": "resource", "resource": {"uri": "file:///a", "blob": BLOB}}),
        gemini_result({"content": [{"type": "audio", "data": BLOB, "mimeType": "audio/wav"}]}),
        assistant({"type": "server_tool_result", "output": [{"type": "image", "base64": BLOB}]}),
        {"role": "user", "content": "", "images": [BLOB], "note": "Look."},
        {
            "type": "tool",
            "content": f"data:image/png;base64,{BLOB}",
            "additional_kwargs": {"type": "computer_call_output"},
        },
        {"role": "user", "parts": [{"type": "blob", "mime_type": "image/png", "content": BLOB}]},
        user({"image": {"base64_image": BLOB, "mime_type": "image/png"}}),
        user({"type": "view_result", "file_type": "image", "content": BLOB}),
        # Bytes, as `json.dumps(default=str)` and LangChain's `dumpd` save them.
        user({"image": {"format": "png", "source": {"bytes": str(PNG)}}}),
        user({"inline_data": {"mime_type": "image/png", "data": str(PNG)}}),
        user({"guardContent": {"image": {"format": "png", "source": {"bytes": str(PNG)}}}}),
        user({"type": "media", "data": {"type": "not_implemented", "repr": str(PNG)}}),
    ],
    ids=range(18),
)
def test_binary_data_is_not_text(message):
    assert len(said(message)) < 120
    (as_read,) = read([message]).chat
    assert len(media_of(as_read)) == 1


@pytest.mark.parametrize("text", ["b'abc'", str(PNG)], ids=["of text", "of an image"])
def test_a_text_document_that_looks_like_printed_bytes_stays_as_it_is(text):
    assert said(user({"type": "document", "source": {"type": "text", "data": text}})) == text


def test_an_id_or_a_digest_beside_a_media_type_is_text():
    listed = {"mimeType": "image/png", "fileId": "a1" * 22, "sha512": "b2" * 64}
    assert json.dumps(listed) in said(gemini_result(listed))


def test_encrypted_reasoning_is_nothing():
    details = [{"type": "reasoning.encrypted", "data": BLOB, "format": "v1", "index": 0}]
    bedrock = {"reasoningContent": {"redactedContent": BLOB}}
    bare = {"type": "reasoning", "data": BLOB}
    assert said(assistant(bedrock, bare, reasoning_details=details)) == ""


def test_base64_that_a_program_printed_is_text():
    assert said(result({"type": "text", "text": BLOB})) == BLOB
    assert BLOB in said(assistant({"type": "code_execution_result", "stdout": BLOB}))


def test_a_message_that_cannot_be_read_is_still_sized_without_its_data():
    message = {"role": "user", "content": {"type": "image", "base64": BLOB, "caption": "A cat."}}
    (rough,) = read([message], lenient=True).chat
    assert "A cat." in rough["content"] and BLOB not in rough["content"]


def test_bedrocks_tools_and_those_beside_geminis_functions_are_kept():
    schema = {"type": "object"}
    bedrock = [{"toolSpec": {"name": "f", "inputSchema": {"json": schema}}}, {"cachePoint": {}}]
    function = {"type": "function", "function": {"name": "f", "parameters": schema}}
    assert read_tools(bedrock) == [function]
    gemini = {"functionDeclarations": [function["function"]], "googleSearch": {}}
    assert read_tools([gemini]) == [function, {"googleSearch": {}}]


def test_reasoning_items_in_a_row_are_joined_once():
    """Joining them one by one holds two copies of the whole at the last step."""
    texts = [f"{n} " + "x" * 100_000 for n in range(40)]
    items = [{"type": "reasoning", "summary": [{"text": text}]} for text in texts]
    tracemalloc.start()
    try:
        (reply,) = read(items).chat
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reply["reasoning_content"] == "\n\n".join(texts)
    assert peak < 1.5 * len(reply["reasoning_content"])


def test_each_of_many_envelopes_is_opened_once(monkeypatch):
    message, opened, outline_of = {"role": "user", "content": WORDS}, [], formats.outline_of
    for _ in range(12):
        message = {"message": message}
    monkeypatch.setattr(formats, "outline_of", lambda each: opened.append(1) or outline_of(each))
    assert said(message) == WORDS
    assert len(opened) == 12


def test_a_message_too_deep_even_to_be_sized_is_refused_by_its_place():
    content = BAD_ARGUMENTS["deep"]()
    for _ in range(300_000):  # From Python 3.14, only the size of the stack limits `str`.
        content = {"a": content}
    deep = {"role": "user", "content": content}
    with pytest.raises(InvalidMessage, match=r"messages\[1\] is nested too deeply"):
        read([user("Hi"), deep], lenient=True)


def test_a_circular_field_beside_a_result_is_left_for_the_template():
    circular = BAD_ARGUMENTS["circular"]()
    (as_read,) = read([{**result(WORDS), "aside": circular}]).chat
    assert as_read["aside"] is circular


@pytest.mark.parametrize(
    "messages",
    [
        [user({"type": "document", "document": WORDS})],
        [user({"type": "file", "source": WORDS})],
        [result({"text": "A page.", "document_metadata": {"author": WORDS}})],
        [result({"rank": 1, "image_metadata": WORDS})],
        [{"type": "human", "content": "Hi", "text": WORDS}],
        [{"message": assistant("Hi", id="m1", aside=aside)} for aside in ("First.", WORDS)],
        [
            assistant(
                {"type": "tool_use", "id": "c", "name": "f", "input": {"a": WORDS}},
                tool_calls=[{"id": "c", "function": {"name": "f", "arguments": ""}}],
            )
        ],
    ],
    ids=range(7),
)
def test_text_that_looks_like_an_address_a_mark_or_a_copy_is_kept(messages):
    assert said(*messages).count(WORDS) == 1


@pytest.mark.parametrize(
    "message",
    [
        user({"type": "image", "url": BLOB, "alt": WORDS}),
        user({"type": "image", "source": BLOB, "alt": WORDS}),
        user({"type": "image", "content": BLOB, "alt": WORDS}),
        user({"type": "audio", "audio": [0.25] * 100, "alt": WORDS}),
        user({"type": "image_embeds", "image_embeds": BLOB, "alt": WORDS}),
        user({"type": "prompt_embeds", "data": BLOB, "alt": WORDS}),
        gemini_result({"output": f"{WORDS} data:image/png;base64,{BLOB}"}),
    ],
    ids=range(7),
)
def test_data_beside_text_is_not_text(message):
    assert WORDS in said(message) and len(said(message)) < 120
    assert len(media_of(read([message]).chat[0])) == 1


def test_a_media_type_is_bounded_as_it_is_searched_for_each_key():
    assert len(opaque.media_type_of({"mimeType": "x" * 100_000})) == 255


@pytest.mark.parametrize("joint", ["", "\n", "\n\n"])
def test_a_field_that_joins_the_parts_is_a_repeat(joint):
    assert said(assistant("One", "two", text=f"One{joint}two")) == "One\ntwo"
