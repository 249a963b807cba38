import os
import re
import signal
import subprocess
import sys
from itertools import islice

import pytest

from tests.support.programs import UNDER_TOKSEAM, python

pytestmark = pytest.mark.full_run

RUN = [sys.executable, "-m", "tokseam", "run"]
INSPECT = """
import signal, sys
print(sys.argv, sys.path, __name__, __file__, __spec__ and __spec__.name, sorted(globals()))
print(sys.modules["__main__"].__dict__ is globals(), sys.flags, sys.stdin.read())
print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)])
"""
GROWING = """
import tiktoken

def count():
    encoding = tiktoken.get_encoding("cl100k_base")
    text = " ".join(f"word{n}" for n in range(20_000))
    return [len(encoding.encode(text + " more" * turn)) for turn in range(20)]
"""


def run(launcher, *arguments, cwd, **environment):
    done = subprocess.run(
        [*launcher, *arguments],
        cwd=cwd,
        input="typed",
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )
    return done.returncode, done.stdout, done.stderr


def reused(report):
    return float(re.search(r"reused ([\d.]+)%", report)[1])


@pytest.mark.parametrize(
    "command",
    [
        ["folder/app.py", "--report", "-m", "two words", "--help", ""],
        ["-m", "folder.app", "--store", "x"],
        ["-O", "-W", "ignore", "folder/app.py", "-I"],
        ["missing.py"],
        ["-m", "missing"],
    ],
    ids=" ".join,
)
def test_the_app_sees_what_python_would_show_it(tmp_path, command):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/app.py").write_text(INSPECT)
    assert run(RUN, *command, cwd=tmp_path) == run([sys.executable], *command, cwd=tmp_path)


@pytest.mark.parametrize(
    "code", ["raise SystemExit(7)", "raise SystemExit('why')", "1 / 0", "raise KeyboardInterrupt"]
)
def test_it_ends_as_python_does(tmp_path, code):
    (tmp_path / "app.py").write_text(code)
    assert run(RUN, "app.py", cwd=tmp_path) == run([sys.executable], "app.py", cwd=tmp_path)


def test_a_signal_reaches_the_app():
    code = (
        "import signal, sys, time; signal.signal(signal.SIGTERM, lambda *_: sys.exit(9));"
        # In short naps, as Python misses a signal that comes just as a sleep begins until it ends.
        "print(flush=True); [time.sleep(0.1) for _ in range(600)]"
    )
    with subprocess.Popen([*RUN, "-c", code], stdout=subprocess.PIPE) as app:
        app.stdout.readline()
        app.send_signal(signal.SIGTERM)
        assert app.wait() == 9


def test_the_users_own_startup_module_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'; print('started')")
    code = "import sitecustomize, sys; print(sitecustomize.MARK, sys.path)"
    options = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path)}
    expected = run([sys.executable], "-c", code, **options)[1]
    assert run(RUN, "-c", code, **options)[1] == "started\n" + expected  # Once for the launcher.


@pytest.mark.reuse
def test_the_report_tells_the_share_and_the_reuse(tmp_path):
    (tmp_path / "app.py").write_text(GROWING + "print(count())")
    code, printed, report = run(RUN, "--report", "app.py", cwd=tmp_path, TMPDIR=str(tmp_path))
    assert (code, printed, "") == run([sys.executable], "app.py", cwd=tmp_path)
    assert re.search(r"tokenizing took [\d.]+% of the CPU time .* in 20 calls", report)
    assert 85 < reused(report) <= 90
    assert os.listdir(tmp_path) == ["app.py"]


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.reuse
def test_workers_are_accelerated_and_reported(tmp_path, method):
    (tmp_path / "app.py").write_text(
        f"{GROWING}\nif __name__ == '__main__':\n import multiprocessing\n"
        f" with multiprocessing.get_context({method!r}).Pool(1) as pool: pool.apply(count)"
    )
    report = run(RUN, "--report", "app.py", cwd=tmp_path)[2]
    assert report.count("in 20 calls") == 1 and reused(report) > 85


def test_the_report_says_when_the_app_never_tokenizes(tmp_path):
    code, _, report = run(RUN, "--report", "-c", "import tiktoken; exit(3)", cwd=tmp_path)
    assert code == 3 and "this app never tokenizes" in report


def test_the_report_does_not_judge_an_app_that_crashed_before_it_tokenized(tmp_path):
    code, _, report = run(RUN, "--report", "-c", "import missing", cwd=tmp_path)
    assert code == 1 and report.endswith("ended with an error before it tokenized anything.\n")
    assert "never tokenizes" not in report


def test_a_mistyped_command_is_not_taken_for_a_script(tmp_path):
    code, _, error = run(RUN, "uvicron", "app:app", cwd=tmp_path)
    assert code == 2 and "'uvicron' is neither a command on PATH nor a script" in error


def test_a_disabled_run_reports_the_app_as_it_is(tmp_path):
    report = run(RUN, "--report", "-c", GROWING + "count()", cwd=tmp_path, TOKSEAM_DISABLE="1")[2]
    assert "in 20 calls" in report and reused(report) == 0


@pytest.mark.reuse
def test_a_store_resumes_warm_even_if_the_app_changes_directory(tmp_path):
    code = f"import os; os.chdir('..'){GROWING}count()"
    reports = [run(RUN, "--store=cache", "--report", "-c", code, cwd=tmp_path)[2] for _ in range(2)]
    assert reused(reports[0]) <= 95 and reused(reports[1]) > 99
    assert os.listdir(tmp_path / "cache")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a script"),
        (["--store"], "--store"),
        (["--engine", "quick", "app.py"], "quick"),
        (["--reprot", "app.py"], "--reprot"),
        (["--verify", "2", "app.py"], "verify"),
        (["--memory-limit", "-1", "app.py"], "memory_limit"),
        (["--preload", "none.txt", "app.py"], "none.txt"),
        (["--report-every", "0", "app.py"], "--report-every"),
        (["-uI", "app.py"], "-I"),
        (["--store", "ftp://127.0.0.1/x", "app.py"], "ftp"),
    ],
)
def test_bad_usage_is_named_without_a_traceback(tmp_path, arguments, words):
    code, _, error = run(RUN, *arguments, cwd=tmp_path)
    assert code and words in error and "Traceback" not in error


def test_the_store_may_come_from_the_environment(tmp_path):
    assert run(RUN, "-c", GROWING + "count()", cwd=tmp_path, TOKSEAM_STORE="cache")[0] == 0
    assert os.listdir(tmp_path / "cache")


@pytest.mark.reuse
def test_a_preload_a_limit_and_a_canary_reach_an_unchanged_app(tmp_path):
    prompt = "".join(f"Rule {number}: be brief.\n" for number in range(9000))
    (tmp_path / "prompt.txt").write_text(prompt, encoding="utf-8-sig", newline="\r\n")
    code = """if True:
        import sys, tiktoken, tokseam
        from tests.support.stock_work import encoded_by

        encoding, prompt = tiktoken.get_encoding("cl100k_base"), sys.argv[1]
        text = open(prompt, encoding="utf-8-sig").read()
        encoding.encode("Hi")
        print(encoded_by(encoding.encode, text), tokseam.stats().bytes_held)
    """
    file = tmp_path / "prompt.txt"
    launcher = (*UNDER_TOKSEAM, "--preload", file, "--memory-limit=0")
    assert python(code, file, launcher=launcher).split() == ["0", "0"]
    assert python(code, file, launcher=(*launcher, "--verify", "1")).split()[0] == str(len(prompt))


def test_a_server_that_never_exits_reports_its_workers_totals(tmp_path):
    code = f"{GROWING}import os, sys\nif os.fork() == 0: count()\nsys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*RUN, "--report-every", "0.05", "-c", code], **pipes) as app:
        lines = (line for line in islice(app.stderr, 2000) if " calls=20 " in line)
        totals = dict(field.split("=") for field in next(lines).split()[1:])
        app.stdin.close()
    assert int(totals["chars_reused"]) > 5 * int(totals["chars_encoded"]) > 0
    assert int(totals["bytes_held"]) > 0 and totals["patches_applied"] == "4"


@pytest.mark.parametrize("disabled", ["", "1"])
def test_a_model_that_counts_elsewhere_is_not_reported_as_reuse(tmp_path, disabled):
    code = """if True:
        from langchain_core.language_models import FakeListChatModel
        from langchain_core.messages import HumanMessage

        class Remote(FakeListChatModel):
            def get_num_tokens(self, text):
                return 7

        [Remote(responses=[]).get_num_tokens_from_messages([HumanMessage("Hi")]) for _ in "abc"]
    """
    report = run(RUN, "--report", "-c", code, cwd=tmp_path, TOKSEAM_DISABLE=disabled)[2]
    assert reused(report) == 0 and "as when a provider counts" in report
