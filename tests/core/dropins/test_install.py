import copy
import gc
import pickle
import subprocess
import sys
import weakref
from types import ModuleType

import pytest
import tiktoken

import tokseam
from tests.support import corpus, zoo
from tokseam._dropins import pretrained, ranks
from tokseam._dropins.work import work

LONG = corpus.transcript(5, 110_000)


@pytest.fixture(autouse=True)
def _uninstalled():
    yield
    tokseam.uninstall()


def encoded_by(call, *args):
    before = work.encoded
    call(*args)
    return work.encoded - before


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_installing_imports_only_the_standard_library():
    names = python(
        "import sys; before = set(sys.modules); import tokseam; tokseam.install();"
        "print(*{n.split('.')[0] for n in set(sys.modules) - before} - sys.stdlib_module_names)"
    ).split()
    assert sorted(names) == ["tokseam", "tokseam_langchain", "tokseam_llama_index"]


def test_a_library_imported_later_is_patched_and_keeps_its_loader():
    printed = python(
        "import tokseam; tokseam.install(); import tiktoken\n"
        "from tokseam._dropins.work import work\n"
        "encoding = tiktoken.get_encoding('cl100k_base')\n"
        "for _ in range(3): encoding.encode('hello')\n"
        "print(work.encoded, type(tiktoken.core.__spec__.loader).__name__)"
    )
    assert printed.split() == ["5", "SourceFileLoader"]


@pytest.mark.parametrize(
    "load", [lambda: zoo.tiktoken("cl100k_base"), lambda: zoo.transformers("smollm2")]
)
def test_objects_made_before_are_reached_until_uninstall(load):
    tokenizer, finders = load(), list(sys.meta_path)
    expected = tokenizer.encode(LONG + " more")
    methods = {cls: dict(vars(cls)) for cls in type(tokenizer).__mro__}
    tokseam.install()
    tokseam.install()
    captured = tokenizer.encode
    captured(LONG), captured(LONG)
    assert encoded_by(captured, LONG + " more") < 2000
    assert captured(LONG + " more") == expected
    tokseam.uninstall()
    assert {cls: dict(vars(cls)) for cls in methods} == methods and sys.meta_path == finders
    assert captured(LONG + " more") == expected
    assert ranks.CACHE not in vars(tokenizer) and tokenizer not in pretrained.caches


def test_text_seen_once_builds_no_engine():
    tokseam.install()
    encoding, tokenizer = zoo.tiktoken("cl100k_base"), zoo.transformers("smollm2")
    for seed in range(6):
        text = LONG[:300] + corpus.prose(seed, 40_000) + LONG[-300:]
        encoding.encode(text), tokenizer.encode(text)
    assert vars(encoding)[ranks.CACHE].engine.built is None
    assert pretrained.caches[tokenizer].engine.built is None


def test_a_tokenizer_pickles_follows_changes_and_dies_as_before():
    tokenizer = zoo.transformers("smollm2")
    changed = copy.deepcopy(tokenizer)
    changed.add_tokens(["self."])
    expected = changed.encode(LONG)
    tokseam.install()
    tokenizer.encode(LONG), tokenizer.encode(LONG)
    assert encoded_by(tokenizer.encode, LONG) == 0
    assert b"tokseam" not in pickle.dumps(tokenizer)
    tokenizer.add_tokens(["self."])
    assert tokenizer.encode(LONG) == expected
    alive = weakref.ref(tokenizer)
    del tokenizer
    gc.collect()
    assert alive() is None


def test_a_dropin_outlives_uninstall():
    tokseam.install()
    dropin = tokseam.accelerate(zoo.tiktoken("cl100k_base"))
    dropin.encode("hello")
    tokseam.uninstall()
    assert encoded_by(dropin.encode, "hello") == 0


def test_someone_elses_later_patch_survives_uninstall(monkeypatch):
    encoding = zoo.tiktoken("cl100k_base")
    monkeypatch.setattr(tiktoken.Encoding, "encode", tiktoken.Encoding.encode)
    tokseam.install()
    ours = tiktoken.Encoding.encode
    tiktoken.Encoding.encode = lambda self, text: [0, *ours(self, text)]
    tokseam.uninstall()
    assert encoding.encode("hello") == [0, 15339]


def test_a_version_that_does_not_fit_is_skipped_with_one_warning(monkeypatch):
    class Encoding:
        def encode(self, text, *, new_option=False):
            return "untouched"

    module = ModuleType("tiktoken.core")
    module.Encoding = Encoding
    monkeypatch.setitem(sys.modules, "tiktoken.core", module)
    with pytest.warns(RuntimeWarning, match="Encoding.encode") as caught:
        tokseam.install()
    assert len(caught) == 1 and Encoding().encode("", new_option=True) == "untouched"


def test_an_engine_that_cannot_be_built_leaves_the_app_running(monkeypatch, caplog):
    def refuse(*args, **kwargs):
        raise MemoryError("no room")

    tokenizer = zoo.transformers("smollm2")
    expected = tokenizer.encode(LONG)
    monkeypatch.setattr(tokseam.StatefulTokenizer, "__init__", refuse)
    tokseam.install()
    assert [tokenizer.encode(LONG) for _ in range(3)] == [expected] * 3
    assert caplog.text.count("no room") == 1


def test_disabling_patches_nothing(monkeypatch):
    stock = tiktoken.Encoding.encode
    monkeypatch.setenv("TOKSEAM_DISABLE", "1")
    tokseam.install()
    assert tiktoken.Encoding.encode is stock


def test_a_bad_store_is_refused_at_once():
    with pytest.raises(tokseam.InvalidInput, match="ftp"):
        tokseam.install(store="ftp://127.0.0.1/x")
