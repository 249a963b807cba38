"""What tests need of tokseam's insides to set a scene, for which there is no public way.

A test uses private names only of the package that it tests. For anything else it comes here, so
that a change to the insides is followed in this one file.
"""

from array import array

from tokseam._engine import registry
from tokseam._engine.fast import engine as fast_engine
from tokseam._engine.fast import patterns as fast_patterns
from tokseam._engine.pieces import PieceEncoder
from tokseam._engine.uncached import UncachedEncoder
from tokseam._messages import read
from tokseam._options import DEFAULT_MEMORY_LIMIT
from tokseam._references import loading
from tokseam._references.tiktoken import TiktokenReference
from tokseam._tokenizer import handle_of

# Looking and forgetting


def store_of(tok):
    return handle_of(tok).engine.store


def shared_store(location):
    """The connection that `install`, the drop-ins and the integrations have to this store."""
    return registry.open_shared_store(str(location))


def cut_rule_of(tok):
    """A function of two characters, which tells whether a text may be cut between them."""
    return handle_of(tok).engine.cuts.is_safe


def empty_memory(tok):
    """Makes the tokenizer forget all that it has seen, as a restart would."""
    handle_of(tok).engine.clear()


def empty_shared_memory():
    registry.cache.resize(0)
    registry.cache.resize(DEFAULT_MEMORY_LIMIT)


def in_openai_form(messages):
    return read(messages).chat


# Planting faults and stand-ins


def load_for_any_name(monkeypatch, tokenizer):
    monkeypatch.setattr(loading, "load", lambda name: tokenizer)


def wrap_tiktoken_calls(monkeypatch, wrapper):
    """Sends the engine's batch calls to tiktoken through `wrapper(call)`, which makes the call."""
    encode = TiktokenReference.encode

    def wrapped(*args, **options):
        return wrapper(lambda: encode(*args, **options))

    monkeypatch.setattr(TiktokenReference, "encode", wrapped)


def give_wrong_ids_for_pieces(monkeypatch):
    monkeypatch.setattr(PieceEncoder, "encode", lambda _, pieces: [bytes(4)] * len(pieces))


def give_wrong_ids_for_short_texts(monkeypatch):
    monkeypatch.setattr(UncachedEncoder, "encode_to_arrays", lambda _, texts: [array("I")])


def let_the_fast_engine_take_any_pattern(monkeypatch):
    monkeypatch.setattr(fast_patterns, "is_admitted", lambda step: True)
    monkeypatch.setattr(fast_engine, "trial_texts", list)


def fail_to_build_shared_engines(monkeypatch, error):
    def refuse(*args, **options):
        raise error

    monkeypatch.setattr(registry.EngineLease, "bind", refuse)
