"""`tokseam run --prompts` gives one report for all of an app's processes, and changes nothing."""

import json
import os
import sys

import pytest

from tests.core.install.test_run import RUN, run
from tests.support import hosted

pytestmark = pytest.mark.full_run

# The SDKs send through this client, and take much longer to import.
CHAT = """
import multiprocessing, os, signal, sys, time

def chat(name="Ann"):
    import httpx
    history = []
    for turn in range(3):
        system = {"role": "system", "content": f"{name}, secret {turn}. " + "Be brief. " * 900}
        history.append({"role": "user", "content": f"Question {turn} of {name}?"})
        body = {"model": "gpt-4o", "messages": [system, *history]}
        url = os.environ["MOCK_URL"] + "/v1/chat/completions"
        reply = httpx.post(url, json=body, headers={"authorization": "Bearer x"}, trust_env=False)
        history.append(reply.json()["choices"][0]["message"])
    print(len(history), flush=True)

def chat_and_die():
    chat("Bob")
    os.kill(os.getpid(), signal.SIGKILL)
"""
WITH_SDK = """
import os, openai
client = openai.OpenAI(base_url=os.environ["MOCK_URL"] + "/v1", api_key="x", max_retries=0)
messages = [{"role": "user", "content": "Hello"}]
print(client.chat.completions.create(model="gpt-4o", messages=messages).usage.prompt_tokens)
os.chdir("/")
exit(3)
"""


@pytest.fixture
def app(tmp_path):
    """Runs a program against the stand-in, with tokseam's flags, or under `python` with none."""
    with hosted.serve() as provider:

        def run_app(code, *flags, **environment):
            (tmp_path / "app.py").write_text(code)
            launcher = [*RUN, *flags] if flags else [sys.executable]
            environment |= {"MOCK_URL": provider.url, "TMPDIR": str(tmp_path)}
            return run(launcher, "app.py", cwd=tmp_path, **environment)

        yield run_app


def written(folder):
    """The report's file. Nothing else may be left behind."""
    assert set(os.listdir(folder)) == {"app.py", "out.json"}
    return json.loads((folder / "out.json").read_text())


def test_an_app_prints_and_ends_as_it_does_without(app, tmp_path):
    status, printed, report = app(WITH_SDK, "--prompts-file", "out.json")
    assert (status, printed, "") == app(WITH_SDK)
    assert "gpt-4o" in report and "tokseam: " not in report
    assert written(tmp_path)["input_tokens"] == int(printed)


def test_text_is_shown_only_on_request_and_even_if_tokseam_is_disabled(app):
    report = app(CHAT + "chat()", "--prompts", "--report")[2]
    assert "3 calls" in report and "secret" not in report and "with --prompts" not in report
    assert "secret" in app(CHAT + "chat()", "--prompts", "--show-text", TOKSEAM_DISABLE="1")[2]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_one_report_even_if_they_are_killed(app, tmp_path, method):
    code = CHAT + (
        "if __name__ == '__main__':\n"
        "    chat()\n"
        f"    context = multiprocessing.get_context({method!r})\n"
        "    for target, args in [(chat, ['Cy']), (chat_and_die, [])]:\n"
        "        worker = context.Process(target=target, args=args)\n"
        "        worker.start(); worker.join()\n"
    )
    report = app(code, "--prompts-file=out.json")[2]
    assert report.count("calls to gpt-4o") == 1 and written(tmp_path)["calls"] == 9


def test_the_report_goes_on_in_another_python_and_ends_at_another_program(app, tmp_path):
    code = CHAT + (
        "chat(str(sys.argv))\n"
        "if sys.argv[1:]: os.execvp('true', ['true'])\n"
        "os.execv(sys.executable, [sys.executable, 'app.py', 'again'])"
    )
    report = app(code, "--prompts-file=out.json")[2]
    assert report.count("calls to gpt-4o") == 1 and "this report ends here" in report
    assert written(tmp_path)["calls"] == 6


def test_the_file_is_kept_up_to_date_while_the_app_runs(app):
    code = CHAT + (
        "import json; chat()\n"
        "for _ in range(200):\n"
        "    time.sleep(0.05)\n"
        "    if os.path.exists('out.json') and json.load(open('out.json'))['calls'] == 3: exit(5)"
    )
    status, _, report = app(code, "--prompts-file=out.json", "--report-every=0.05")
    assert status == 5 and report.count("3 calls to gpt-4o") >= 2


def test_each_report_loads_only_what_it_needs(app):
    code = (
        "import sys, tiktoken\n"
        "print(any(name.endswith('._prompts') for name in sys.modules))\n"
        "print(hasattr(tiktoken.Encoding.encode, '__wrapped__'))"
    )
    # Where tokseam is disabled, a tokenizer is patched only to be timed.
    assert app(code, "--report", TOKSEAM_DISABLE="1")[1].split() == ["False", "True"]
    assert app(code, "--prompts", TOKSEAM_DISABLE="1")[1].split() == ["True", "False"]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--show-text", "needs --prompts"),
        ("--prompts-file=missing/out.json", "cannot be written"),
        ("--prompts-file=.", "plain file"),
        ("--prompts-file=", "name of a file"),
    ],
)
def test_bad_usage_is_named_before_the_app_starts(tmp_path, flag, words):
    status, printed, error = run(RUN, flag, "-c", "print(1)", cwd=tmp_path)
    assert status and not printed and words in error and "Traceback" not in error
