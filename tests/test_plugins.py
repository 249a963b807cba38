"""What a run of the tests promises: our stray warnings fail it, and `--quick` withholds things."""

import subprocess
import sys

import pytest

from tests.support import zoo
from tests.support.cache import ROOT

WARNING_TESTS = """
import contextlib, threading, warnings
import pytest
from tokseam.extension import warn

@pytest.fixture(scope="module")
def before():
    warn("Stray.")

@pytest.fixture
def after():
    yield
    warn("Stray.")

def test_stray(): warn("Stray.")
def test_stray_again(): test_stray()
def test_in_setup(before): pass
def test_in_teardown(after): pass

def test_in_a_thread():
    thread = threading.Thread(target=test_stray)
    thread.start()
    thread.join()

def test_beside_an_expected_one():
    with pytest.warns(RuntimeWarning, match="Meant"):
        warn("Meant.")
        warn("Stray.")

def test_deprecated_call():
    exec("warnings.warn('Old.', DeprecationWarning)", {**globals(), "__name__": "tokseam_server.x"})

def test_expected():
    with pytest.warns(RuntimeWarning, match="Meant"):
        warn("Meant.")

@pytest.mark.filterwarnings("ignore:Meant")
def test_ignored(): warn("Meant.")

def test_of_a_third_party(): warnings.warn("Theirs.")
"""
QUICK_TESTS = """
import pytest
from tests.support import servers, zoo

def test_server(): servers.program("redis-server")
def test_tokenizer(): zoo.load("bert")
def test_plain(): zoo.tiktoken("r50k_base")

def test_hub():
    from huggingface_hub import hf_hub_download
    hf_hub_download(zoo.SMOL, "tokenizer.json")

@pytest.mark.full_run
def test_marked(): pass
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs tests under the project's settings, and returns the output and who had each outcome."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run_pytest(source, *options):
        file = tmp_path / "test_it.py"
        file.write_text(source)
        command = [sys.executable, "-m", "pytest", "-c", "pyproject.toml", "-rA", *options, file]
        output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
        outcomes = {"PASSED": set(), "FAILED": set(), "ERROR": set()}
        for words in map(str.split, output.splitlines()):
            if words and words[0] in outcomes and "::test_" in words[1]:
                outcomes[words[0]].add(words[1].partition("::test_")[2])
        return output, outcomes

    return run_pytest


def test_a_warning_of_ours_fails_a_test_that_does_not_expect_it(run):
    output, outcomes = run(WARNING_TESTS)
    strays = {"stray", "stray_again", "in_a_thread", "beside_an_expected_one", "deprecated_call"}
    assert outcomes["FAILED"] == strays, output
    assert outcomes["ERROR"] == {"in_setup", "in_teardown"}
    assert outcomes["PASSED"] == {"expected", "ignored", "of_a_third_party", "in_teardown"}
    assert "UserWarning: Theirs." in output


def test_a_quick_run_fails_an_unmarked_test_that_needs_the_hub_or_a_server(run):
    zoo.path("bert"), zoo.transformers("smollm2")  # What a full run leaves behind must not help.
    output, outcomes = run(QUICK_TESTS, "--quick")
    assert outcomes["FAILED"] == {"server", "tokenizer", "hub"}, output
    assert outcomes["PASSED"] == {"plain"}
