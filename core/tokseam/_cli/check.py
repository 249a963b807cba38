"""`tokseam check`: the route that a tokenizer takes, and a trial against the reference."""

import warnings
from random import Random
from typing import Annotated

import typer

from tokseam._chat import rendering_route
from tokseam._cli import files
from tokseam._cli.terminal import MODEL_HELP, AsJson, EngineOption, print_fields
from tokseam._counters import Stats
from tokseam._cuts import PROBE
from tokseam._engine.fast.trials import trial_texts
from tokseam._errors import InvalidInput
from tokseam._tokenizer import StatefulTokenizer, handle_of

_TURNS = 24


def check(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    engine: EngineOption = "reference",
    as_json: AsJson = False,
    chat_template: Annotated[
        str | None, typer.Option(metavar="FILE", help="A Jinja template, if not the model's own.")
    ] = None,
) -> None:
    """Say which routes a tokenizer and its template take and why, and try a short conversation."""
    template = None if chat_template is None else files.read_text(chat_template)
    with warnings.catch_warnings(action="ignore"):  # The report says why the fast engine declined.
        tok = StatefulTokenizer.load(model, engine=engine, verify=1.0)
    inside = handle_of(tok).engine
    fields: dict[str, object] = {
        "model": model,
        "reference": type(tok.reference).__name__,
        "route": inside.route.kind,
        "reason": inside.route.reason,
        "engine": tok.engine,
    }
    if tok.engine != engine:
        fields["fast_declined"] = inside.fast_declined or inside.route.reason
    if route := rendering_route(handle_of(tok), template):
        fields["rendering"], fields["rendering_reason"] = route
    stats = _converse(tok)
    fields["trial_calls"] = stats.calls
    fields["trial_chars_reused"] = stats.chars_reused
    fields["trial_chars_encoded"] = stats.chars_encoded
    fields["trial_mismatches"] = mismatches = tok.stats().mismatches
    print_fields(fields, as_json=as_json)
    if mismatches:
        raise typer.Exit(1)


def _converse(tok: StatefulTokenizer) -> Stats:
    """Grow a text, drop its front, edit it and cut it back, then try odd ones. All is verified."""
    random, words, text = Random(0), PROBE.split(" "), ""
    try:
        for _ in range(_TURNS):
            text += " ".join(random.choices(words, k=100))
            tok.count(text)
        middle = len(text) // 2
        for edited in (text[1000:], text[:middle] + " edit " + text[middle:], text[:middle]):
            tok.count(edited)
        conversation = tok.stats()
        tok.encode_batch(trial_texts())
        return conversation
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InvalidInput(f"The tokenizer cannot encode the trial text: {error}") from error
