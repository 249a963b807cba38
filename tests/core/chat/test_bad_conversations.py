"""Each way into chat refuses what cannot be encoded with an error of tokseam's own."""

import pytest

from tests.support import zoo
from tests.support.hostile_chats import BAD_ARGUMENTS
from tokseam import InvalidInput, StatefulTokenizer

SOURCE = "{% for m in messages %}{{ m.content }}{{ (m.tool_calls or []) | tojson }}{% endfor %}"
ASKED = {"role": "user", "content": "Go on."}
HALF = {"role": "user", "content": "Half of an emoji: \ud83d"}
CALLS = {
    "encode_chat": lambda tok, chat, **options: tok.encode_chat(chat, **options),
    "map_chat": lambda tok, chat, **options: tok.map_chat(chat, **options),
    "update_chat": lambda tok, chat, **options: tok.session().update_chat(chat, **options),
    "fit_chat": lambda tok, chat, **options: tok.fit_chat(chat, 500, **options),
    "with a step": lambda tok, chat, **options: tok.fit_chat(chat, 500, step=0.25, **options),
}


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("call", CALLS)
def test_half_of_a_surrogate_pair_is_named(tok, call, normalize):
    with pytest.raises(InvalidInput, match="surrogate") as caught:
        CALLS[call](tok, [HALF], normalize=normalize)
    assert isinstance(caught.value, TypeError)  # As the tokenizer's own error is.


def test_a_tokenizer_that_encodes_half_of_a_pair_still_does():
    encoding = zoo.tiktoken("r50k_base")
    ids = StatefulTokenizer(encoding).encode_chat([HALF], chat_template=SOURCE)
    assert ids == encoding.encode(HALF["content"] + "[]")


def test_half_of_a_pair_far_before_a_stable_window_does_no_harm(tok):
    messages = [HALF, *[ASKED] * 200]
    assert HALF not in tok.fit_chat(messages, 100, step=0.25)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("fault", BAD_ARGUMENTS)
@pytest.mark.parametrize("call", CALLS)
def test_arguments_that_have_no_json_are_refused(tok, call, fault, normalize):
    function = {"name": "scan", "arguments": BAD_ARGUMENTS[fault]()}
    for id_ in ("c1", None):
        reply = {"role": "assistant", "tool_calls": [{"id": id_, "function": function}]}
        with pytest.raises(InvalidInput):
            CALLS[call](tok, [ASKED, reply], chat_template=SOURCE, normalize=normalize)
