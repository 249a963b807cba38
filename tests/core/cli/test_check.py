"""`tokseam check` names the route and its reason."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import pre_tokenizers

from tests.core.render.traps import each
from tests.support import internals, zoo
from tests.support.templates import template


def test_an_incremental_tokenizer_reuses_most_of_the_trial(command):
    status, out, _ = command("check", zoo.path("gpt2"), "--json")
    report = json.loads(out)
    assert (status, report["route"], report["trial_mismatches"]) == (0, "incremental", 0)
    assert report["trial_chars_reused"] > 5 * report["trial_chars_encoded"]


@pytest.mark.full_run
def test_a_pipeline_without_cuts_says_why(command):
    reference = zoo.load("bert")
    reference.pre_tokenizer = pre_tokenizers.FixedLength(7)
    reference.save("odd.json")
    status, out, _ = command("check", "odd.json")
    assert status == 0
    assert "whole-text reuse" in out
    assert "FixedLength" in out


@pytest.mark.full_run
def test_it_says_why_the_fast_engine_declines(command):
    report = json.loads(command("check", zoo.path("bert"), "--engine", "fast", "--json").out)
    assert report["engine"] == "reference"
    assert report["fast_declined"] not in ("", report["reason"])


@pytest.mark.full_run
def test_a_mismatch_fails_the_check(command, monkeypatch):
    internals.give_wrong_ids_for_pieces(monkeypatch)
    status, out, _ = command("check", zoo.path("bert"), "--json")
    assert (status, json.loads(out)["trial_mismatches"]) == (1, 1)


@pytest.mark.full_run
def test_a_fast_engine_that_misreads_a_pattern_fails_the_check(command, monkeypatch):
    internals.let_the_fast_engine_take_any_pattern(monkeypatch)
    status, out, _ = command("check", zoo.path("cl100k"), "--engine", "fast", "--json")
    report = json.loads(out)
    assert (status, report["engine"], report["trial_mismatches"]) == (1, "fast", 1)


def test_a_file_that_is_no_tokenizer_gets_one_line(command):
    status, out, err = command("check", "missing.json")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "missing.json" in err


def test_the_table_of_commands_loads_no_heavy_library():
    code = (
        "import sys; from tokseam._cli.app import build; build(); "
        "print({'transformers', 'torch', 'fastapi', 'uvicorn', 'redis'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.full_run
@pytest.mark.parametrize(
    ("source", "route", "reason"),
    [
        (template("gemma4"), "incremental", "four new messages took"),
        (each("{{ messages|length }}"), "in full", "line 1 reads messages, which changes"),
        (each("{{ m.content }}", each("", items="messages[::-1]")), "partly incremental", "items"),
        (each("{{ loop.cycle(1, 2) }}"), "in full", "uses `loop`"),
        (each("{{ [1]|random }}"), "in full", "at random"),
        ("{{ messages|tojson }}", "in full", "no top-level loop"),
    ],
    ids=range(6),
)
def test_it_says_how_a_template_is_rendered(command, source, route, reason):
    Path("t.jinja").write_text(source, "utf-8")
    report = json.loads(command("check", zoo.path("gpt2"), "--chat-template=t.jinja", "--json").out)
    assert report["rendering"] == route
    assert reason in report["rendering_reason"]
