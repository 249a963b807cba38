"""`tokseam check` says which route a tokenizer takes, and tries it against the reference."""

import warnings
from random import Random
from typing import Annotated

import typer

from tokseam._chat import rendering_route, template_breaks
from tokseam._cli import files
from tokseam._cli.terminal import MODEL_HELP, AsJson, EngineOption, print_fields
from tokseam._counters import Stats
from tokseam._cuts import PROBE
from tokseam._engine.fast.trials import trial_texts
from tokseam._errors import InvalidInput
from tokseam._tokenizer import StatefulTokenizer, handle_of

# The trial text grows to 2,400 words. That makes many pieces, and still takes only a moment.
_TURNS = 24
_WORDS_PER_TURN = 100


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
        tokenizer = StatefulTokenizer.load(model, engine=engine, verify=1.0)
    fields = {"model": model, **_route_fields(tokenizer, engine, template)}
    if "rendering" in fields:  # There is a chat template.
        fields |= _prefix_fields(tokenizer, template, as_json=as_json)

    stats = _run_trial(tokenizer)
    mismatches = tokenizer.stats().mismatches
    fields["trial_calls"] = stats.calls
    fields["trial_chars_reused"] = stats.chars_reused
    fields["trial_chars_encoded"] = stats.chars_encoded
    fields["trial_mismatches"] = mismatches
    print_fields(fields, as_json=as_json)
    if mismatches:
        raise typer.Exit(1)


def _route_fields(
    tokenizer: StatefulTokenizer, wanted_engine: str, template: str | None
) -> dict[str, object]:
    """Returns the part of the report that says how texts are encoded and chats rendered."""
    handle = handle_of(tokenizer)
    route = handle.engine.route
    fields: dict[str, object] = {
        "reference": type(tokenizer.reference).__name__,
        "route": route.kind,
        "reason": route.reason,
        "engine": tokenizer.engine,
    }
    if tokenizer.engine != wanted_engine:
        fields["fast_declined"] = handle.engine.fast_declined or route.reason
    rendering = rendering_route(handle, template)
    if rendering:
        fields["rendering"], fields["rendering_reason"] = rendering
    return fields


def _prefix_fields(
    tokenizer: StatefulTokenizer, template: str | None, *, as_json: bool
) -> dict[str, object]:
    """Returns the part of the report that says whether a server's prompt cache can last."""
    breaks = template_breaks(handle_of(tokenizer).reference.source, template)
    if breaks is None:
        return {"keeps_prefix": None}
    if as_json:
        return {"keeps_prefix": not breaks, "prefix_breaks": breaks}
    rows = {f"break: {cause}": explanation for cause, explanation in breaks.items()}
    return {"keeps_prefix": not breaks, **rows}


def _run_trial(tokenizer: StatefulTokenizer) -> Stats:
    """Encodes a text that changes as a conversation does, and then some odd texts.

    The tokenizer verifies every call. The figures that are returned cover only the conversation,
    as the odd texts are all new and would hide how much is reused.
    """
    random = Random(0)
    words = PROBE.split(" ")
    text = ""
    try:
        for _ in range(_TURNS):
            text += " ".join(random.choices(words, k=_WORDS_PER_TURN))
            tokenizer.count(text)

        # An app may also drop the oldest messages, edit one, or go back to an earlier turn.
        middle = len(text) // 2
        tokenizer.count(text[1000:])
        tokenizer.count(text[:middle] + " edit " + text[middle:])
        tokenizer.count(text[:middle])

        conversation_stats = tokenizer.stats()
        tokenizer.encode_batch(trial_texts())
        return conversation_stats
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InvalidInput(f"The tokenizer cannot encode the trial text: {error}") from error
