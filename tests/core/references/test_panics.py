"""A library that gives up on one of our own probe texts costs reuse, and never ends the app."""

from types import SimpleNamespace

import pytest
import tiktoken
from tokenizers import Regex
from tokenizers import pre_tokenizers as p
from tokenizers.processors import TemplateProcessing

from tests.released import samples
from tests.released.wrong_ids import byte_level
from tests.support.hostile import stock
from tokseam import StatefulTokenizer
from tokseam._engine.fast import engine as fast
from tokseam._references.panics import panics_as_errors

TEXT = "1 22, 3; " * 500


class PanicException(BaseException):
    pass


def exhausting(characters, ways):
    """A pattern that tries so many ways to take each character of a run, and then fails."""
    return f"(?:{'|'.join([f'{characters}(?!#)'] * ways)})+[#%]"


def split_by(source):
    tokenizer = samples.backend()
    split = p.Split(Regex(rf"{source}|\S|\s"), "isolated")
    tokenizer.pre_tokenizer = p.Sequence([split, p.ByteLevel(False, use_regex=False)])
    return tokenizer


def on_the_probe_for_cuts():
    return split_by(exhausting(r"\p{L}", 40)), "Привет"


def on_the_probe_for_special_tokens():
    return split_by(exhausting("[a-z ]", 2)), "word " * 9


def under_tiktoken():
    ranks, pattern = {bytes([byte]): byte for byte in range(256)}, exhausting(r"\p{L}", 40)
    encoding = tiktoken.Encoding(
        "slow", pat_str=pattern + r"|\S|\s", mergeable_ranks=ranks, special_tokens={}
    )
    return encoding, "Привет"


@pytest.mark.parametrize(
    "make", [on_the_probe_for_cuts, on_the_probe_for_special_tokens, under_tiktoken]
)
def test_a_pattern_that_exhausts_the_regex_engine_still_loads(make):
    reference, fatal = make()
    with pytest.raises(BaseException, match=r"(?i)limit") as theirs:
        reference.encode(fatal)
    tok = StatefulTokenizer(reference)
    assert tok.incremental == (make is on_the_probe_for_special_tokens)
    assert tok.encode(TEXT) == stock(reference, TEXT)
    with pytest.raises(theirs.type):  # The user's own text fails as it would without us.
        tok.encode(fatal)


def test_special_tokens_are_then_left_to_the_reference():
    reference, _ = on_the_probe_for_special_tokens()
    start = "<|im_start|>", reference.token_to_id("<|im_start|>")
    reference.post_processor = TemplateProcessing("<|im_start|> $A", special_tokens=[start])
    assert StatefulTokenizer(reference).encode(TEXT) == reference.encode(TEXT).ids


def panic(*arguments, **options):
    raise PanicException("It gave up.")


def test_a_panic_as_the_fast_engine_loads_leaves_the_reference_to_serve(monkeypatch):
    monkeypatch.setattr(fast, "_from_json", panic)
    with pytest.warns(RuntimeWarning, match="It gave up"):
        assert StatefulTokenizer(samples.backend(), engine="fast").engine == "reference"


def test_so_does_a_panic_on_a_trial_text(monkeypatch):
    # The probe for cuts has no long number, and the fast engine's trials have.
    reference = split_by(exhausting("[0-9]", 2))
    monkeypatch.setattr(fast.patterns, "is_admitted", lambda step: True)
    with pytest.warns(RuntimeWarning, match="trial text"):
        tok = StatefulTokenizer(reference, engine="fast")
    assert tok.encode(TEXT) == stock(reference, TEXT)


def test_a_panic_in_the_fast_engine_sends_the_text_to_the_reference(monkeypatch):
    reference = byte_level([], p.ByteLevel(add_prefix_space=False))
    tok = StatefulTokenizer(reference, engine="fast")
    broken = SimpleNamespace(encode_batch_flat=panic)
    monkeypatch.setattr(tok._handle.engine.fast, "_tokenizer", broken)
    assert tok.encode(TEXT) == stock(reference, TEXT)
    assert tok.stats().fallbacks


def test_an_interrupt_is_not_taken_for_a_panic():
    with pytest.raises(KeyboardInterrupt), panics_as_errors():
        raise KeyboardInterrupt
