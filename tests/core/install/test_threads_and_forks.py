"""No thread or pool of ours is something that an app trips over, at exit or across a fork."""

import pytest

from tests.support.programs import UNDER_TOKSEAM, python

pytestmark = pytest.mark.full_run

ERRORS_TO_OUTPUT = """
import os
os.environ["TRANSFORMERS_VERBOSITY"] = "error"
os.dup2(1, 2)
"""
SETUP = """
import atexit, os, signal, sys, threading, time
from tests.support import corpus, zoo

def count(tokenizer, seed):
    history = corpus.prose(0, 120_000)
    for size in (1000, 1000, 1000, 150_000, 1000):
        history += corpus.prose(seed + size, size)
        print(sum(tokenizer.encode(history)), flush=True)
"""
LATE = """
encoding = zoo.tiktoken("cl100k_base")
atexit.register(count, encoding, 1)

def outlive():
    threading.main_thread().join()
    count(encoding, 2)

threading.Thread(target=outlive).start()
"""
FORK = """
tokenizer = zoo.transformers("smollm2")
count(tokenizer, 1)
if (child := os.fork()) == 0:
    signal.alarm(60)
    count(tokenizer, 2)
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""


@pytest.mark.parametrize("stored", [False, True])
def test_work_after_the_main_thread_has_ended(tmp_path, stored):
    launcher = (*UNDER_TOKSEAM, *["--store", tmp_path] * stored)
    expected = python(SETUP + LATE)
    assert python(SETUP + LATE, launcher=launcher) == expected and len(expected.split()) == 10


@pytest.mark.parametrize(
    ("parallelism", "engine"), [("true", "reference"), ("true", "fast"), (None, "reference")]
)
def test_a_forked_worker_encodes_new_text(monkeypatch, parallelism, engine):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    if parallelism:
        monkeypatch.setenv("TOKENIZERS_PARALLELISM", parallelism)
    printed = python(SETUP + FORK, launcher=(*UNDER_TOKSEAM, "--engine", engine)).split()
    assert len(printed) == 11 and printed[-1] == "0"


def test_no_thread_waits_idle_for_an_app_to_join(tmp_path):
    code = """
sleeps, sleep = [], time.sleep
time.sleep = lambda seconds: seconds < 9 and sleeps.append(seconds) or sleep(seconds)
zoo.tiktoken("cl100k_base").encode(corpus.prose(0, 9000))
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join()
print(sum(sleeps) < 0.2, threading.active_count())
"""
    launcher = (*UNDER_TOKSEAM, "--store", tmp_path, "--report-every", "100000")
    assert python(SETUP + code, launcher=launcher).split() == ["True", "1"]


# A thread runs `work` and is stopped inside the first function for which `is_the_place` holds.
# It goes on only once the fork waits for it or is done. The child then runs `work` itself.
FORK_IN_MID_CALL = """
import os, signal, sys, threading, time
import tokseam
from tests.released import samples
from tests.support import corpus

text = corpus.prose(0, 120_000)
{setup}
has_stopped, may_go_on, sleep = threading.Event(), threading.Event(), time.sleep

def stop_there(frame, event, _):
    name, module = frame.f_code.co_name, frame.f_globals.get("__name__")
    if event == "call" and not has_stopped.is_set() and ({is_the_place}):
        has_stopped.set()
        may_go_on.wait()

def traced_work():
    sys.setprofile(stop_there)
    work()

thread = threading.Thread(target=traced_work, daemon=True)
thread.start()
assert has_stopped.wait(100)
time.sleep = lambda seconds: may_go_on.set() or sleep(seconds)
if (child := os.fork()) == 0:
    signal.alarm(30)
    work()
    os._exit(0)
may_go_on.set()
thread.join()
print(os.waitpid(child, 0)[1])
"""
RENDER = """
tokenizer = samples.pretrained()
tokseam.install()
work = lambda: [tokenizer.apply_chat_template(samples.HISTORY, tokenize=False) for _ in "abc"]
"""
PLACES = {
    "a module that is imported on first use": (
        "encoding = samples.encoding(); tokseam.install(); work = lambda: encoding.encode(text)",
        "name == '<module>' and module == 'tokseam._engine.engine'",
    ),
    "a module with a part in forks": (
        "work = lambda: tokseam.StatefulTokenizer(samples.encoding(), store=sys.argv[1])",
        "name == '<module>' and module == 'tokseam._stores.connection'",
    ),
    "a cached property": (
        RENDER,
        "frame.f_back.f_code.co_qualname == 'cached_property.__get__' and 'tokseam' in module",
    ),
    "tiktoken's registry": (
        "from tests.support import zoo; load = tokseam.StatefulTokenizer.from_tiktoken\n"
        "work = lambda: load('cl100k_base')",
        "name == 'load_tiktoken_bpe'",
    ),
    "a session's edit": (
        "session = tokseam.StatefulTokenizer(samples.encoding()).session()\n"
        "work = lambda: session.append('Hi')",
        "name == '_replaced'",
    ),
    "install": ("work = tokseam.install", "name == '_set_lease'"),
    "wrap": (
        "from langchain_core.language_models import FakeListLLM\n"
        "from tokseam_langchain import wrap; work = lambda: wrap(FakeListLLM(responses=[]))",
        "name == '_subclass'",
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_child_forked_while_another_thread_is_inside_tokseam_goes_on(tmp_path, place):
    setup, is_the_place = PLACES[place]
    code = FORK_IN_MID_CALL.format(setup=setup, is_the_place=is_the_place)
    assert python(ERRORS_TO_OUTPUT + code, tmp_path).split() == ["0"]


def test_nothing_is_printed_when_modules_are_cleared_at_exit(tmp_path):
    code = """
import sys, tokseam
from tests.released import samples

def keeps_this_module_alive(): ...

tok = tokseam.StatefulTokenizer(samples.encoding(), store=sys.argv[1])
with tok.session("a") as session:
    session.append("Hi")
# Holding every module, as dill does, makes Python set their names to None at exit, one by one.
sys.kept = list(sys.modules.values())
"""
    assert python(ERRORS_TO_OUTPUT + code, tmp_path) == ""


def test_a_daemon_thread_that_is_stopped_inside_the_cache_does_not_hold_up_the_exit():
    code = """
import signal, threading, tokseam
from tests.released import samples
from tokseam._cache.budget import LOCK

dropin = tokseam.accelerate(samples.encoding(), memory_limit=10**6)
stopped = threading.Thread(target=LOCK.acquire, daemon=True)
stopped.start(), stopped.join()
signal.alarm(30)
"""
    assert python(ERRORS_TO_OUTPUT + code) == ""


def test_nothing_is_printed_when_a_temporary_store_is_gone_before_the_last_write():
    code = """
import tempfile, threading, time, tokseam
from tests.released import samples
from tests.support import corpus

time.sleep = lambda _: threading.main_thread().join()  # The writer's pause outlasts the app.
with tempfile.TemporaryDirectory() as folder:
    tokseam.StatefulTokenizer(samples.encoding(), store=folder).encode(corpus.prose(0, 50_000))
"""
    assert python(ERRORS_TO_OUTPUT + code) == ""


def test_a_finalizer_that_runs_at_exit_can_render_with_harmony():
    code = """
import openai_harmony as harmony

class Late:
    encoding = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    message = harmony.Message.from_role_and_content(harmony.Role.USER, "Bye.")
    conversation = harmony.Conversation.from_messages([message])

    def __del__(self):
        print(self.encoding.render_conversation(self.conversation))

Late.conversation.to_json()  # Harmony itself must have done its imports by then.
late = Late()
"""
    expected = python(ERRORS_TO_OUTPUT + code)
    assert python(ERRORS_TO_OUTPUT + code, launcher=UNDER_TOKSEAM) == expected
    assert expected.startswith("[")


def test_a_finalizer_that_runs_at_exit_can_encode():
    code = """
from tests.released import samples
from tests.support import corpus

class Late:
    encoding, tokenizer, history = samples.encoding(), samples.pretrained(), samples.HISTORY
    text = corpus.prose(0, 120_000)

    def __del__(self):
        for _ in range(3):
            print(len(self.encoding.encode_ordinary(self.text)))
            print(len(self.tokenizer.encode(self.text)))
            print(len(self.tokenizer.apply_chat_template(self.history, tokenize=False)))

Late.tokenizer.apply_chat_template(Late.history[:1])
late = Late()
"""
    expected = python(ERRORS_TO_OUTPUT + code)
    assert python(ERRORS_TO_OUTPUT + code, launcher=UNDER_TOKSEAM) == expected
    assert len(expected.split()) == 9
