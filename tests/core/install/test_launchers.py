"""Under `tokseam run`, the app that a launcher starts has tokseam, or a line says why not."""

import os
import shlex
import subprocess
import sys

import pytest

pytestmark = pytest.mark.full_run

APP = """
import multiprocessing, sys

def describe():
    print("tokseam" in sys.modules, getattr(sys, "theirs", 0), flush=True)

if __name__ == "__main__":
    describe()
    if "worker" in sys.argv:
        worker = multiprocessing.get_context("spawn").Process(target=describe)
        worker.start(), worker.join()
"""
# As OpenTelemetry's does, it puts its folder first for the app's workers, and runs no other.
THEIR_STARTUP = """
import os, sys
sys.theirs = getattr(sys, "theirs", 0) + 1
os.environ["PYTHONPATH"] = os.pathsep.join([os.path.dirname(__file__), os.environ["PYTHONPATH"]])
"""
LAUNCHER = """
import os, subprocess, sys
app = [sys.executable, "app.py"]
theirs_first = os.pathsep.join([os.path.abspath("theirs"), os.environ["PYTHONPATH"]])
without_ours = os.pathsep.join([os.path.abspath("theirs"), *sys.path[1:]])
"""
ENCODE = "from tests.released.samples import encoding; encoding().encode('Hi');"


@pytest.fixture
def run(tmp_path, pytestconfig):
    """Gives the output and the errors of `tokseam run`, which must leave no folder behind."""
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "temporary").mkdir()
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/sitecustomize.py").write_text(THEIR_STARTUP)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(pytestconfig.rootpath)]))
    environment = {**os.environ, "PYTHONPATH": path, "TMPDIR": str(tmp_path / "temporary")}

    def run(*arguments, launcher=("-m", "tokseam", "run")):
        command = [sys.executable, *launcher, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert os.listdir(tmp_path / "temporary") == []
        return done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    "launch",
    [
        "os.environ['PYTHONPATH'] = theirs_first; os.execl(app[0], *app)",
        "os.execvpe(app[0], app, {**os.environ, 'PYTHONPATH': without_ours})",
        "os.execve(app[0], app, {**os.environb, b'PYTHONPATH': theirs_first.encode()})",
        "os.environ['PYTHONPATH'] = without_ours; subprocess.run(iter(app))",
        "subprocess.run(app, env={**os.environ, 'PYTHONPATH': theirs_first})",
    ],
)
def test_both_startup_modules_run_and_there_is_one_report(run, launch):
    printed, errors = run("--report", "-c", LAUNCHER + launch)
    assert printed == "True 1\n"
    assert errors.splitlines() == [
        "tokseam: this app never tokenizes, so it has no tokens to reuse.",
        "tokseam: run it with --prompts to see whether it misses its provider's prompt cache.",
    ]


def test_the_workers_of_such_an_app_have_both_too(run):
    launch = "os.environ['PYTHONPATH'] = theirs_first; os.execl(app[0], *app, 'worker')"
    assert run("-c", LAUNCHER + launch) == ("True 1\n" * 2, "")


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        ("os.execl(app[0], app[0], '-I', 'app.py')", "python's -I"),
        ("subprocess.run([app[0], '-uS', 'app.py'])", "python's -S"),
        ("subprocess.run(app[0] + ' -E app.py', shell=True)", "python with -E"),
        ("os.execve(app[0], app, {})", "without TOKSEAM_RUN"),
        ("subprocess.run(app, env={})", "without TOKSEAM_RUN"),
    ],
)
def test_a_python_launcher_that_keeps_tokseam_out_is_named(run, launch, cause):
    printed, errors = run("--report", "-c", LAUNCHER + launch)
    assert printed == "False 0\n" and errors.count(cause) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("PYTHONPATH=. {} app.py", "changes PYTHONPATH"),
        ("unset PYTHONPATH; {} app.py", "changes PYTHONPATH"),
        ("env -i {} app.py", "changes PYTHONPATH"),
        ("exec {} -I app.py", "python with -I"),
        ('PYTHONPATH="$PYTHONPATH:." {} app.py', None),
    ],
)
def test_a_shell_script_is_named_if_it_keeps_tokseam_out(run, tmp_path, line, cause):
    line = line.format(shlex.quote(sys.executable))
    (tmp_path / "start.sh").write_text(line)
    for command in (["sh", "-c", line], ["sh", "start.sh"]):
        printed, errors = run(*command)
        if cause:
            assert printed == "False 0\n" and cause in errors
        else:
            assert (printed, errors) == ("True 0\n", "")


def test_the_report_adds_up_the_calls_before_and_after_an_exec(run):
    restart = f"import os, sys; os.execl(sys.executable, sys.executable, '-c', {ENCODE!r})"
    assert run("--report", "-c", ENCODE + restart)[1].count("in 2 calls") == 1


def test_the_report_ends_at_an_exec_of_another_program_whose_python_has_its_own(run):
    line = shlex.join([sys.executable, "-c", ENCODE * 2]) + "; true"
    errors = run("--report", "-c", f"{ENCODE}import os; os.execlp('sh', 'sh', '-c', {line!r})")[1]
    before, after = errors.split("this report ends here")
    assert "in 1 call." in before and "in 2 calls" in after


def test_a_command_that_starts_no_python_leaves_no_folder(run):
    assert run("--report", "sh", "-c", "true") == ("", "")


@pytest.mark.parametrize(
    "code",
    [
        "import subprocess; subprocess.run(['/no/such/program'])",
        "import subprocess; subprocess.run([])",
        "import subprocess; subprocess.run(['true'], env={1: 2})",
        "import os; os.execvp('no-such-program', ['a'])",
        "import os; os.execv(None, 3)",
        "import os, pickle; print(pickle.loads(pickle.dumps(os.execv)) is os.execv)",
    ],
)
def test_starting_a_program_fails_as_it_does_under_python(run, code):
    assert run("-c", code) == run("-c", code, launcher=())
