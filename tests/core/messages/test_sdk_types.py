"""Each text field of the providers' request types is read, and no opaque one is."""

import pytest

from tests.support import quick
from tests.support.sdk_types import BLOB, NOT_SHOWN, samples, words_in
from tokseam._messages import read
from tokseam._messages.estimate import tokens_of


def openai_chat():
    from openai.types.chat import ChatCompletionMessageParam

    return samples(ChatCompletionMessageParam)


def openai_responses():
    from openai.types.responses import ResponseInputItemParam

    return samples(ResponseInputItemParam)


def anthropic():
    from anthropic.types import MessageParam
    from anthropic.types.beta import BetaMessageParam

    return [*samples(MessageParam), *samples(BetaMessageParam)]


def gemini():
    """A part holds one thing, and perhaps a signature. The last sample has every field at once."""
    from google.genai.types import Part

    parts = []
    for whole in samples(Part):
        signed = {"thought_signature": whole["thought_signature"]}
        parts += [*({key: value, **signed} for key, value in whole.items()), whole]
    return [{"role": role, "parts": [part]} for part in parts for role in ("user", "model")]


def langchain():
    from langchain_core.messages.content import ContentBlock

    blocks = samples(ContentBlock)
    return [{"type": kind, "content": [block]} for block in blocks for kind in ("human", "ai")]


# The quick environment lacks Anthropic's and Google's SDKs.
FORMATS = quick.sample(
    [openai_chat, openai_responses, anthropic, gemini, langchain],
    quick=[openai_chat, openai_responses, langchain],
)
SETTINGS = {
    *("prompt_cache_breakpoint", "format", "transformations", "output_config"),
    *("media_resolution", "media_processing", "document_metadata", "image_metadata"),
}


def counted(message):
    """Returns all that a window counts of the message."""
    texts = []
    for each in read([message]).chat:
        tokens_of(each, lambda text: texts.append(text) or 0)
    return "\n".join(texts)


@pytest.mark.parametrize("messages", FORMATS)
def test_every_word_is_counted_and_no_blob(messages):
    messages = messages()
    assert any(map(words_in, messages))
    assert BLOB in str(messages) or "x89PNG" in str(messages)
    lost, leaked = [], []
    for message in messages:
        text = counted(message)
        if missing := [word for word in words_in(message) if word not in text]:
            lost.append((missing, str(message).replace(BLOB, "BLOB")))
        if BLOB[:40] in text or "x89PNG" in text:
            leaked.append(text.replace(BLOB, "BLOB"))
    assert lost == []
    assert leaked == []


def objects_in(value):
    """Yields each object in a message's content or calls, apart from those that are skipped."""
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)
    elif isinstance(value, dict):
        yield value
        for key, item in value.items():
            if key not in NOT_SHOWN | SETTINGS:
                yield from objects_in(item)


@pytest.mark.parametrize("messages", FORMATS)
def test_text_under_a_key_that_an_sdk_adds_is_counted(messages):
    lost = []
    for message in messages():
        for holder in objects_in(message):
            if holder is message and ("role" in message or message["type"] in ("human", "ai")):
                continue  # A message's own fields stay for the template.
            holder["novel"] = "some new words"
            if "some new words" not in counted(message):
                lost.append(str(holder).replace(BLOB, "BLOB"))
            del holder["novel"]
    assert lost == []
