import copy
import functools
import gc
import pickle
import sys
import weakref
from types import ModuleType

import pytest
import tiktoken

import tokseam
from tests.support import corpus, internals, mock_openai, zoo
from tests.support.programs import python
from tests.support.stock_work import encoded_by

LONG = corpus.transcript(5, 110_000)


def test_installing_imports_only_the_standard_library():
    names = python(
        "import sys; before = set(sys.modules); import tokseam; tokseam.install();"
        "print(*{n.split('.')[0] for n in set(sys.modules) - before} - sys.stdlib_module_names)"
    ).split()
    # This one is part of Python 3.15's standard library, though not on that list.
    names = set(names) - {"_missing_stdlib_info"}
    assert sorted(names) == ["tokseam", "tokseam_langchain", "tokseam_llama_index"]


def test_installing_loads_neither_the_engine_nor_the_renderer():
    names = python("import sys, tokseam; tokseam.install(); print(*sys.modules)").split()
    assert "tokseam._engine.encoder" not in names and "tokseam._render.renderer" not in names


@pytest.mark.reuse
def test_a_library_imported_later_is_patched_and_keeps_its_loader():
    printed = python(
        "import tokseam; tokseam.install(); import tiktoken\n"
        "from tests.support.stock_work import encoded_by\n"
        "encoding = tiktoken.get_encoding('cl100k_base'); encoding.encode('')\n"
        "work = encoded_by(lambda: [encoding.encode('hello') for _ in range(3)])\n"
        "print(work, type(tiktoken.core.__spec__.loader).__name__)"
    )
    assert printed.split() == ["5", "SourceFileLoader"]


@pytest.mark.parametrize(
    "load", [lambda: zoo.tiktoken("cl100k_base"), lambda: zoo.transformers("smollm2")]
)
@pytest.mark.reuse
def test_objects_made_before_are_reached_until_uninstall(load):
    tokenizer, finders = load(), list(sys.meta_path)
    attributes = set(vars(tokenizer)) | {"special_tokens_set"}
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
    assert encoded_by(captured, LONG) == len(LONG) and set(vars(tokenizer)) <= attributes


def test_text_seen_once_is_not_kept(cold):
    tokseam.install()
    encoding, tokenizer = zoo.tiktoken("cl100k_base"), zoo.transformers("smollm2")
    encoding.encode("")
    before = tokseam.stats().bytes_held
    for seed in range(12):
        text = LONG[:300] + corpus.prose(seed, 40_000) + LONG[-300:]
        assert encoded_by((encoding, tokenizer)[seed % 2].encode, text) == len(text)
    assert tokseam.stats().bytes_held - before < 40_000


@pytest.mark.reuse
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


@pytest.mark.reuse
def test_a_dropin_outlives_uninstall():
    tokseam.install()
    dropin = tokseam.accelerate(zoo.tiktoken("cl100k_base"))
    dropin.encode("hello")
    tokseam.uninstall()
    assert encoded_by(dropin.encode, "hello") == 0


def after_uninstall(setup):
    """The characters that `work()` has encoded after `uninstall`, where it was warm before.

    It runs in a process of its own, where no other test's objects keep a cache in use.
    """
    code = f"""if True:
        import tokseam
        from tests.support import corpus, zoo
        from tests.support.stock_work import encoded_by

        text = corpus.prose(1, 120_000)
        {setup}
        tokseam.install()
        [work() for _ in range(3)]
        tokseam.uninstall()
        print(encoded_by(work))
    """
    with mock_openai.serve() as url:
        return int(python(code, url))


USERS = {
    "a drop-in": """
        dropin = tokseam.accelerate(zoo.tiktoken("cl100k_base"))
        work = lambda: dropin.encode(text)""",
    "a wrapped model": """
        import sys
        from langchain_core.messages import HumanMessage
        from langchain_openai import ChatOpenAI
        from tokseam_langchain import wrap

        model = wrap(ChatOpenAI(model="gpt-4o", api_key="none", base_url=sys.argv[1]))
        work = lambda: model.get_num_tokens_from_messages([HumanMessage(text[:9000])])""",
    "LlamaIndex's tokenizer": """
        from tokseam_llama_index import TokseamTokenizer

        tokenizer = TokseamTokenizer(zoo.tiktoken("cl100k_base"))
        work = lambda: tokenizer(text)""",
}


@pytest.mark.full_run
@pytest.mark.reuse
@pytest.mark.parametrize("user", USERS)
def test_what_is_still_in_use_stays_warm_after_uninstall(user):
    assert after_uninstall(USERS[user]) == 0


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
    tokenizer = zoo.transformers("smollm2")
    expected = tokenizer.encode(LONG)
    internals.fail_to_build_shared_engines(monkeypatch, MemoryError("no room"))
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


@pytest.mark.reuse
def test_a_second_install_keeps_the_options_that_it_leaves_out(tmp_path):
    tokseam.install(store=tmp_path, verify=0.5)
    tokseam.install()
    tokseam.install(verify=0)
    zoo.tiktoken("cl100k_base").encode(LONG)
    internals.shared_store(tmp_path).close()
    with tokseam.StatefulTokenizer(zoo.tiktoken("cl100k_base"), store=tmp_path) as later:
        assert encoded_by(later.encode, LONG) == 0


@pytest.mark.full_run
def test_uninstall_leaves_no_engine_and_no_text():
    code = """if True:
        import gc, sys, tokseam
        from langchain_core.messages import HumanMessage
        from langchain_openai import ChatOpenAI
        from tests.support import corpus, zoo
        from tokseam._engine.engine import Engine

        model = ChatOpenAI(model="gpt-4o", api_key="none", base_url=sys.argv[1])
        tokenizers = zoo.tiktoken("cl100k_base"), zoo.transformers("smollm2")
        texts = [corpus.prose(1, 120_000), corpus.prose(2, 2000), corpus.prose(3, 900)]
        holders = lambda: [sys.getrefcount(text) for text in texts]
        before = holders()
        tokseam.install(preload=texts[1:2])
        [each.encode(text) for each in tokenizers for text in texts * 2]
        model.get_num_tokens_from_messages([HumanMessage(texts[2])])
        print(all(now > then for now, then in zip(holders(), before)))
        tokseam.uninstall()
        gc.collect()
        engines = [each for each in gc.get_objects() if type(each) is Engine]
        print(holders() == before, engines, tokseam.stats().bytes_held)
    """
    with mock_openai.serve() as url:
        assert python(code, url).split() == ["True", "True", "[]", "0"]


def test_a_patch_that_came_first_is_not_gone_round(monkeypatch):
    stock = tiktoken.Encoding.encode

    @functools.wraps(stock)
    def shouting(self, text, **options):
        return stock(self, text.upper(), **options)

    monkeypatch.setattr(tiktoken.Encoding, "encode", shouting)
    with pytest.warns(RuntimeWarning, match="another patch came first"):
        tokseam.install()
    encoding = zoo.tiktoken("cl100k_base")
    assert [encoding.encode("a") for _ in range(2)] == [stock(encoding, "A")] * 2
    assert tokseam.stats().patches_skipped == ("tiktoken.core.Encoding.encode",)
    assert "tiktoken.core.Encoding.encode_ordinary" in tokseam.stats().patches_applied
