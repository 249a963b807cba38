"""What a released version read is never refused. Its media are left out, with a warning."""

import json

import pytest
from pydantic import BaseModel

from tests.support.sdk_types import BLOB
from tokseam import InvalidInput
from tokseam._cli.chat_logs import conversations
from tokseam._messages import media_of, read, texts_of

URL = f"data:image/png;base64,{BLOB}"
IMAGE = {"type": "image_url", "image_url": {"url": URL}}
INLINE = {"inlineData": {"mimeType": "image/png", "data": BLOB}}
ASK = {"role": "user", "content": "Which shelf?"}
SHOWN = {"role": "assistant", "content": [{"type": "text", "text": "This one."}, IMAGE]}


class McpImage(BaseModel):
    type: str = "image"
    data: str = BLOB


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def said(chat):
    return " ".join(text for message in chat for text in texts_of(message))


@pytest.mark.parametrize(
    "message",
    [
        {"type": "computer_call_output", "call_id": "c", "output": URL},
        {"type": "computer_call_output", "call_id": "c", "output": BLOB},
        {"type": "computer_call_output", "output": IMAGE},
        {"type": "tool", "content": URL, "additional_kwargs": {"type": "computer_call_output"}},
        {"type": "human", "content": "", "parts": [INLINE]},
        {"role": "user", "content": "Look.", "parts": [INLINE]},
        {"role": "user", "content": "", "parts": [INLINE]},
        {"role": "user", "parts": INLINE},
        {"role": "user", "content": "", "blocks": [IMAGE]},
        {"role": "user", "content": None, "value": IMAGE},
        user({**INLINE, "part_metadata": {"page": 1}}),
        user({"type": "tool_result", "content": [McpImage()]}),
        user({"type": "file", "text": "A cat.", "mime_type": "image/png"}),
        user({"type": "image", "source": {"text": "A cat.", "data": BLOB}}),
        user({"type": "resource", "resource": {"uri": "file:///a", "blob": BLOB}}),
        {"role": "user", "content": "What is this?", "images": [BLOB]},
    ],
    ids=range(16),
)
def test_a_medium_that_was_not_refused_is_left_out(message):
    with pytest.warns(RuntimeWarning, match="Media were left out"):
        chat = read([message], text_only=True).chat
    assert BLOB[:40] not in str(chat) and not any(map(media_of, chat))
    assert any(map(media_of, read([message]).chat))


@pytest.mark.parametrize(
    "message",
    [
        user(IMAGE),
        user({"type": "tool_result", "content": [IMAGE]}),
        {"role": "user", "parts": [{**INLINE, "videoMetadata": {"fps": 1}}]},
        {"role": "user", "blocks": [IMAGE]},
        {"type": "computer_call_output", "call_id": "c", "output": IMAGE},
    ],
    ids=range(5),
)
def test_a_medium_that_was_refused_still_is(message):
    with pytest.raises(InvalidInput, match="not text"):
        read([message], text_only=True)


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "parts": 2},
        {"type": "function_call_output", "output": 2},
        {"role": "model", "parts": [{"text": "Hi"}], "tool_calls": "none"},
        {"role": "assistant", "blocks": [], "tool_calls": [{"id": "c"}]},
        user({"type": "document", "source": {"type": "content", "content": []}}),
    ],
    ids=range(5),
)
def test_an_odd_value_in_a_field_that_was_skipped_is_not_refused(message):
    assert len(read([message], text_only=True).chat) == 1


def log(*records):
    return list(conversations("\n".join(map(json.dumps, records))))


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK], "chosen": [SHOWN], "rejected": "No."},
        {"messages": [ASK], "chosen": "No.", "rejected": SHOWN},
        {"input": [ASK], "completion": [SHOWN]},
        {"messages": [], "conversations": [ASK, SHOWN]},
    ],
    ids=range(4),
)
def test_a_medium_in_a_part_of_a_record_that_was_skipped_is_left_out(record):
    with pytest.warns(RuntimeWarning, match="Media were left out"):
        chat = [message for each in log(record) for message in each.messages]
    assert "This one." in said(chat) and BLOB[:40] not in str(chat)
    assert not any(map(media_of, chat))


def test_an_answer_that_cannot_be_read_is_its_json():
    record = {"messages": [ASK], "chosen": [SHOWN["content"][0], 7], "rejected": "No."}
    with pytest.warns(RuntimeWarning, match="counted as its JSON"):
        chosen, _ = log(record)
    assert "This one." in said(chosen.messages)


def test_odd_values_beside_the_messages_are_named():
    (chat,) = log({"messages": [ASK], "toolConfig": {"tools": "auto"}})
    assert chat.unread == ("toolConfig",)
    (chat,) = log({"messages": [], "conversations": "See above."})
    assert chat.unread == ("conversations",)


@pytest.mark.parametrize("note", [{"request": {"messages": [ASK]}}, {"prompt": "a", "output": "b"}])
def test_a_record_among_envelopes_is_the_logs_own(note):
    records = [note, {"message": ASK}]
    for (chat,) in (log(*records), log(records)):
        assert (chat.messages, chat.bookkeeping_count) == ([ASK], 1)


def test_a_key_that_was_let_repeat_is_warned_of():
    with pytest.warns(RuntimeWarning, match='"parts" twice'):
        (chat,) = conversations('{"role": "user", "parts": ["a"], "parts": ["b"]}')
    assert said(chat.messages) == "b"


HALF = "Cut off: \ud83d"


@pytest.mark.parametrize(
    "record",
    [
        [user({"type": "text", "text": "Hi", "note": HALF})],
        [user({"type": "file", "text": "Hi", "note": HALF})],
        [{**ASK, "text": HALF}],
        [{"role": "user", "parts": HALF}],
        {"messages": [ASK], "chosen": HALF, "rejected": "No."},
    ],
    ids=range(5),
)
def test_half_of_a_surrogate_pair_in_text_that_was_skipped_is_replaced(record):
    """Most tokenizers would refuse it."""
    assert "Cut off: \ufffd" in said(log(record)[0].messages)
