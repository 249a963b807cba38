"""Programs and stored data of every release keep working."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from tests.released import samples
from tests.released.surface import surface
from tests.support import internals, zoo
from tests.support.programs import python
from tests.support.stock_work import encoded_by
from tokseam import StatefulTokenizer

FORMATS = Path(__file__).parents[1] / "data/formats"
RELEASES = sorted(FORMATS.iterdir())
PICKLABLE = samples.picklable()
# The one that is left out has a test of its own, as no later release can make its like.
PICKLES = [path for path in sorted(FORMATS.glob("*/pickles/*")) if path.stem != "ignored_options"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_released_name_argument_flag_and_route_is_still_there(release):
    released = (release / "surface.txt").read_text().splitlines()
    # Only a tokenizer can make a session: its constructor takes private objects.
    released = [line for line in released if not line.startswith("tokseam.Session.__init__")]
    assert len(released) > 400 and set(released) - set(surface()) == set()


@pytest.mark.parametrize("file", PICKLES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_released_pickle_answers_as_a_new_object_does_and_pickles_again(file):
    make, ask = PICKLABLE[file.stem]
    loaded = pickle.loads(file.read_bytes())
    again = pickle.loads(pickle.dumps(loaded))

    def answer_of(sample):
        internals.empty_shared_memory()  # Or a handler would find the last one's conversation.
        return str(ask(sample))

    assert answer_of(loaded) == answer_of(again) == answer_of(make())


def test_every_sample_has_a_released_pickle():
    assert {file.stem for file in PICKLES} == set(PICKLABLE)


@pytest.mark.parametrize("file", sorted(FORMATS.glob("*/redis.json")))
def test_a_released_store_in_redis_opens_whole(file, redis_url):
    import redis

    with redis.Redis.from_url(redis_url) as client:
        for key, fields in json.loads(file.read_text()).items():
            mapping = {bytes.fromhex(name): bytes.fromhex(value) for name, value in fields.items()}
            client.hset(key, mapping=mapping)
    text, reference = file.with_name("text.txt").read_bytes().decode(), zoo.tiktoken("o200k_base")
    with StatefulTokenizer(reference, store=redis_url) as tok:
        assert tok.sessions() == ["../chat/ünï", "empty", "untrusted"]
        session = tok.session("../chat/ünï", create=False)
        assert session.text == text
        assert session.ids == tok.encode(text) == reference.encode(text)


def test_each_name_in_a_released_pickle_loads_as_a_programs_first_import():
    code = """if True:
        import os, pickle, sys
        for name in sys.argv[1:]:
            if (child := os.fork()) == 0:
                pickle.loads(b"c%s\\n%s\\n." % tuple(name.encode().rsplit(b".", 1)))
                os._exit(0)
            print(os.waitpid(child, 0)[1], end="")
    """
    names = ["tokseam._segments.stats.Stats", "tokseam._dropins.options.Options"]
    names += ["tokseam._generation.local.Local", "tokseam_langchain._model_errors.RateLimited"]
    assert python(code, *names) == "0000"


def test_a_pickle_with_options_that_were_ignored_still_loads():
    with pytest.warns(RuntimeWarning, match="is ignored"):
        tokenizer = pickle.loads((FORMATS / "1/pickles/ignored_options.pickle").read_bytes())
    assert tokenizer(samples.TEXT) == samples.encoding().encode(samples.TEXT)


@pytest.mark.parametrize("way", ["session", "snapshot", "segments"])
@pytest.mark.parametrize(("name", "digits"), [("right", r"\p{N}{1,3}"), ("wrong", r"\p{N}{1,3}+")])
def test_ids_from_the_first_fast_engine_are_encoded_again(tmp_path, name, digits, way):
    store = shutil.copytree(FORMATS / "1/fast-store", tmp_path / "store")
    reference, found = samples.backend(digits), []
    with StatefulTokenizer(reference, store=store) as tok:
        ids = {
            "session": lambda: tok.session(name, create=False).ids,
            "snapshot": lambda: tok.restore((store / f"{name}.snapshot").read_bytes()).ids,
            "segments": lambda: tok.encode(samples.TEXT),
        }[way]
        encoded = encoded_by(lambda: found.append(ids()))
    assert found == [reference.encode(samples.TEXT).ids]
    assert encoded > 0  # Nothing tells which ids of that release are right, so none is trusted.
