"""`map_chat` on seeded conversations of every shape, under trl's templates.

A training template's `{% generation %}` tags are the oracle. Under any template, each reply's text
must be masked, and no other message's.

To sweep all of trl's templates, set `TOKSEAM_MAP_SEEDS` to the number of conversations for each.
"""

import json
import os
import re
import zlib

import pytest
from transformers.utils import chat_template_utils

from tests.core.chat.test_map_chat import by_byte as by_byte
from tests.core.chat.test_map_chat import shown, untagged
from tests.core.chat.test_map_chat import still_clock as still_clock
from tests.support import quick
from tests.support.shaped_chats import WORD, shaped_chat
from tests.support.templates import QUICK, names, template
from tokseam import InvalidInput, StatefulTokenizer

pytestmark = [
    pytest.mark.filterwarnings("ignore:The chat template has no place"),
    pytest.mark.filterwarnings("ignore:The chat template strips the reasoning"),
]
SEED_COUNT = int(os.environ.get("TOKSEAM_MAP_SEEDS", "15"))
FAMILIES = ["qwen3", "smollm2", "deepseekv3", "deepseekv4_1_flash", "gemma4", "glm4_7", "mistral"]
TEMPLATES = [*QUICK, *(f"{family}_training" for family in FAMILIES)]
if "TOKSEAM_MAP_SEEDS" in os.environ:
    TEMPLATES = names()
# Shapes that were once mapped wrongly or refused. A "0" marks an empty text.
PAST_FAULTS = [
    ("smollm2_training", 0),  # assistant user assistant system
    ("inkling_training", 0),
    ("qwen2_5_training", 45),  # assistant user
    ("deepseek_r1_distill_training", 6),  # assistant system assistant0 assistant0 ...
    ("phi4_mini_reasoning_training", 6),
    ("glm4_7_training", 28),  # assistant0 user0 assistant ...
    ("gemma3_training", 5),  # system user system user user
    ("deepseekv4_1_flash_training", 22),  # user assistant, with tools
    ("deepseekv4_1_flash_training", 28),
    ("deepseekv4_1_flash_training", 52),  # assistant user, with tools
]


def may_be_refused(name, messages, options, reason):
    """Tells whether the template garbles this shape, so that no mask would be right."""
    has_parts = any(isinstance(message["content"], list) for message in messages)
    if "takes apart" in reason:  # It prints a list of parts as Python would.
        return has_parts and not options["normalize"]
    if "iteration of its own" in reason:  # It writes the first message as the user's.
        return name.startswith("llama3_") and options["tools"] is not None
    if "does not begin as" in reason:  # A second call gets no header.
        return name.startswith("deepseek") and options["tools"] is not None
    if "no one message accounts" in reason:  # Empty messages in a row look alike.
        return name.startswith("mistral") and not all(map(has_text, messages))
    return False


def has_text(message):
    return "SAID" in str(message["content"])


def without_edges(text):
    """Takes white space at a reply's edge out of the mask, as trl's tags differ on that."""
    text = re.sub(r"«(\s*)(.*?)(\s*)»", r"\1«\2»\3", text, flags=re.DOTALL).replace("«»", "")
    return re.sub(r"»(\s*)«", r"\1", text)


def check_each_text(tok, messages, found):
    text = tok.decode(found.ids).encode().decode("latin-1")  # A character for each token.
    assert len(text) == len(found.ids)
    for word in WORD.finditer(text):
        index, tokens = int(word[1]), slice(*word.span())
        assert set(found.message_indices[tokens]) == {index}
        assert set(found.assistant_mask[tokens]) == {messages[index]["role"] == "assistant"}


def tagged_by_trl(name, messages, options):
    """Returns the text, with « and » around what the template's tags hold."""
    (text,), (spans,) = chat_template_utils.render_jinja_template(
        [messages], chat_template=template(name), return_assistant_tokens_mask=True, **options
    )
    for start, end in reversed(spans):
        text = f"{text[:start]}«{text[start:end]}»{text[end:]}"
    return text


def is_mapped_rightly(tok, name, seed):
    """Returns False if the conversation is not rendered, or rightly refused."""
    messages, options = shaped_chat(seed)
    options |= {"bos_token": "<s>", "eos_token": "</s>"}
    if name.startswith(("laguna", "qwen3_5_nothink")):  # Or their tags leave out the reasoning.
        options["enable_thinking"] = True
    source = untagged(template(name))
    try:
        found = tok.map_chat(messages, chat_template=source, **options)
    except InvalidInput as error:
        if "cannot be mapped" in str(error):
            assert may_be_refused(name, messages, options, str(error)), (seed, error)
        return False
    check_each_text(tok, messages, found)

    # Each word is as long as the one that replaces it, so nothing may move.
    repeated = json.loads(re.sub(r"(SAID|WHY|PATH)\d\d", r"\g<1>00", json.dumps(messages)))
    # Cohere 2's template drops a system message that repeats the first, and that is refused.
    system_count = sum(message["role"] == "system" for message in messages)
    if not (name.startswith("cohere2") and system_count > 1):
        alike = tok.map_chat(repeated, chat_template=source, **options)
        assert alike.assistant_mask == found.assistant_mask, seed
        assert alike.message_indices == found.message_indices, seed

    # The oracle takes the messages as they are, so it serves where normalizing changes nothing.
    del options["normalize"]
    if "training" in name and renders_as(tok, found, messages, source, options):
        ours = shown(tok, found.ids, found.assistant_mask)
        theirs = tagged_by_trl(name, messages, options)
        if name.startswith("phi") and messages[-1]["role"] != "assistant":
            # These drop a last result, and then trl leaves out the EOS that follows the reply.
            ours = ours.replace("</s>»", "»</s>")
        assert without_edges(ours) == without_edges(theirs), seed
    return True


def renders_as(tok, found, messages, source, options):
    try:
        return tok.encode_chat(messages, chat_template=source, **options) == found.ids
    except InvalidInput:
        return False


@pytest.fixture(scope="module")
def tok(by_byte):
    """Has no special tokens, so that even a BOS is a token for each byte."""
    from tokenizers import Tokenizer

    description = json.loads(by_byte[0].backend_tokenizer.to_str()) | {"added_tokens": []}
    return StatefulTokenizer(Tokenizer.from_str(json.dumps(description)))


@pytest.mark.parametrize(("name", "seed"), PAST_FAULTS)
def test_a_shape_that_once_went_wrong(tok, name, seed):
    assert is_mapped_rightly(tok, name, seed)


@pytest.mark.parametrize("name", quick.sample(TEMPLATES, quick=["qwen3", "smollm2_training"]))
def test_every_shape(tok, name):
    first = zlib.crc32(name.encode())  # Each template gets conversations of its own.
    mapped = [is_mapped_rightly(tok, name, first + number) for number in range(SEED_COUNT)]
    print(f"{sum(mapped)} of {SEED_COUNT} are mapped")
    assert any(mapped)
