"""Streamed text adds up to the whole decoding, and ends at the first stop sequence."""

from functools import cache, partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import zoo
from tokseam_langchain._models.text import Detokenizer, StopSequences

load = cache(zoo.load)
TEXT = st.lists(st.sampled_from([*"a .\né你🙂𠜎", "word", " the", "👩‍👩‍👧"]), max_size=12).map(
    "".join
)


def streamed(name, prompt, ids, *, cut_short=False, skip=False):
    detokenizer = Detokenizer(partial(load(name).decode, skip_special_tokens=skip), prompt)
    return [*map(detokenizer.push, ids), detokenizer.flush(cut_short=cut_short)]


def encode(name, text):
    return load(name).encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("name", ["smollm2", "gpt2", "mistral_v1"])
@given(before=TEXT, reply=TEXT)
def test_pieces_continue_the_prompt_with_whole_characters(name, before, reply):
    prompt, ids = encode(name, "x" + before), encode(name, reply)
    pieces = streamed(name, prompt, ids)
    assert load(name).decode(prompt) + "".join(pieces) == load(name).decode(prompt + ids)
    assert "\ufffd" not in "".join(pieces)


@pytest.mark.parametrize("name", ["smollm2", "mistral_v1"])
def test_a_character_cut_by_the_token_limit_is_left_out(name):
    ids = encode(name, "a𠜎𠜎")
    assert "".join(streamed(name, encode(name, "x"), ids[:-1], cut_short=True)).strip() == "a𠜎"


def test_a_replacement_character_that_the_model_wrote_is_kept():
    ids = encode("smollm2", "a\ufffdb\ufffd")
    assert "".join(streamed("smollm2", [100], ids)) == "a\ufffdb\ufffd"


def test_a_space_survives_a_hidden_special_token():
    ids = [*encode("mistral_v1", "one"), 1, *encode("mistral_v1", "two")]
    assert "".join(streamed("mistral_v1", encode("mistral_v1", "x"), ids, skip=True)) == " one two"


@given(
    pieces=st.lists(st.text("abc", max_size=4), max_size=8),
    sequences=st.lists(st.text("abc", min_size=1, max_size=4), max_size=3),
)
def test_text_ends_before_the_first_completed_stop_however_it_is_cut(pieces, sequences):
    text = expected = "".join(pieces)
    for end in range(len(text) + 1):
        if met := [s for s in sequences if text[:end].endswith(s)]:
            expected = text[: end - max(map(len, met))]
            break
    stops = StopSequences(sequences)
    assert "".join(map(stops.push, pieces)) + stops.flush() == expected
    assert stops.met == (expected != text)


def test_only_what_may_become_a_stop_is_held_back():
    stops = StopSequences(["\nUser:"])
    assert [stops.push(piece) for piece in ("Hi", "\nUs", "ed")] == ["Hi", "", "\nUsed"]
