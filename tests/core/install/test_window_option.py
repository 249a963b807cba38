import sys
import types

import pytest

import tokseam
from tests.core.install.test_run import RUN, run
from tokseam._install.import_hook import PatchPoint
from tokseam._install.installation import installation

IN_A_WORKER = """
import subprocess, sys
code = "from tokseam.extension import installation; print(installation.window_step)"
subprocess.run([sys.executable, "-c", code])
"""


@pytest.fixture(autouse=True)
def uninstalled():
    yield
    tokseam.uninstall()


def test_the_step_stays_until_it_is_given_again():
    steps = []
    for options in [
        {},
        {"stable_window": True},
        {"verify": 0.5},
        {"stable_window": 0.5},
        {},
        {"stable_window": False},
        {"stable_window": 1},
    ]:
        tokseam.install(**options)
        steps.append(installation.window_step)
    assert steps == [None, 0.25, 0.25, 0.5, 0.5, None, 1]
    tokseam.uninstall()
    assert installation.window_step is None


@pytest.mark.parametrize("value", [0, -0.5, 1.5, float("nan"), "yes"])
def test_a_bad_step_is_refused(value):
    with pytest.raises(tokseam.InvalidInput, match="stable_window"):
        tokseam.install(stable_window=value)


def test_disabling_tokseam_switches_it_off(monkeypatch):
    monkeypatch.setenv("TOKSEAM_DISABLE", "1")
    tokseam.install(stable_window=True)
    assert installation.window_step is None


def test_a_function_is_patched_only_while_the_window_is_on(monkeypatch):
    library, plugin = types.ModuleType("trimmer"), types.ModuleType("trimmer_patches")
    exec("def trim(messages, *, limit): return 'stock'", vars(library))
    point = PatchPoint(
        "trimmer", "trim", "limit", lambda stock: lambda *_, **__: "ours", only_for_window=True
    )
    plugin.PATCHES = [point]
    monkeypatch.setitem(sys.modules, "trimmer", library)
    monkeypatch.setitem(sys.modules, "trimmer_patches", plugin)
    monkeypatch.setattr("tokseam._install.integrations", lambda: ["trimmer_patches"])
    answers = []
    for is_on in (False, True, False):
        tokseam.install(stable_window=is_on)
        answers.append(library.trim([], limit=1))
    assert answers == ["stock", "ours", "stock"]


@pytest.mark.full_run
@pytest.mark.parametrize(
    ("flags", "step"),
    [([], "None"), (["--stable-window"], "0.25"), (["--window-step", "0.5"], "0.5")],
)
def test_the_flags_reach_workers(tmp_path, flags, step):
    assert run(RUN, *flags, "-c", IN_A_WORKER, cwd=tmp_path) == (0, f"{step}\n", "")


@pytest.mark.full_run
@pytest.mark.parametrize("value", ["0", "2", "nan", "half"])
def test_a_bad_flag_is_named(tmp_path, value):
    code, _, error = run(RUN, "--window-step", value, "-c", "pass", cwd=tmp_path)
    assert code and "--window-step" in error and value in error and "Traceback" not in error


@pytest.mark.full_run
def test_the_report_says_when_nothing_was_trimmed(tmp_path):
    report = run(RUN, "--stable-window", "--report", "-c", "pass", cwd=tmp_path)[2]
    assert "the stable window did nothing" in report
