"""Ids that were stored under other rules are never served, and their text always opens."""

import ast
import hashlib
import json
import shutil
from pathlib import Path

import pytest

import tokseam
from tests.released import samples
from tests.released.wrong_ids import CASES
from tests.support.hostile import stock
from tests.support.programs import python
from tokseam import StatefulTokenizer
from tokseam._cuts import RULES
from tokseam._sessions.records import Record, from_snapshot

DATA = Path(__file__).parents[1] / "data"
SOURCE = Path(tokseam.__file__).parent
# The code whose mistakes end up in a store as wrong ids.
DECIDES_IDS = [
    *("_cuts/*.py", "_references/*.py", "_engine/fast/*.py", "_sessions/content.py"),
    *("_engine/pieces.py", "_engine/encoded_text.py", "_engine/append.py"),
]


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(DATA / "wrong_ids", tmp_path / "store")


@pytest.mark.parametrize("name", CASES)
def test_each_fixture_holds_wrong_ids(name):
    record = Record.parse(from_snapshot((DATA / f"wrong_ids/{name}.snapshot").read_bytes()))
    stored, case = memoryview(record.ids[1]).cast("I").tolist(), CASES[name]
    assert record.text[1].decode() == case.text
    assert stored and stored != stock(case.tokenizer(), case.text)


@pytest.mark.parametrize("way", ["session", "snapshot", "segments"])
@pytest.mark.parametrize("name", CASES)
def test_what_a_release_stored_wrongly_opens_whole_with_the_right_ids(store, name, way):
    reference, text = CASES[name].tokenizer(), CASES[name].text
    with StatefulTokenizer(reference, store=store) as tok:
        if way == "segments":
            assert tok.encode(text) == stock(reference, text)
            return
        snapshot = (store / f"{name}.snapshot").read_bytes()
        session = tok.session(name, create=False) if way == "session" else tok.restore(snapshot)
        assert (session.text, session.ids) == (text, stock(reference, text))


@pytest.mark.parametrize("name", CASES)
def test_such_a_session_is_saved_again_with_the_right_ids(store, tmp_path, name):
    reference, text = CASES[name].tokenizer(), CASES[name].text + " The end."
    with StatefulTokenizer(reference, store=store) as tok, tok.session(name) as session:
        session.append(" The end.")
    with StatefulTokenizer(reference, store=shutil.copytree(store, tmp_path / "copy")) as tok:
        assert tok.session(name, create=False).ids == stock(reference, text)


def test_every_name_for_ids_changes_with_the_rules(tmp_path):
    """Stored counts and cached replies go by `fingerprint`, and a client's ids by `version`."""
    with StatefulTokenizer(samples.encoding(), store=tmp_path) as tok:
        tok.session("chat").save()
    code = """if True:
        import sys, types, tokseam._cuts
        tokseam._cuts.RULES += int(sys.argv[2])
        from tests.released import samples
        from tokseam._dropins.harmony_messages import MessageIds
        tok = tokseam.StatefulTokenizer(samples.encoding(), store=sys.argv[1])
        harmony = MessageIds(types.SimpleNamespace(name="harmony"), None)._salt
        segments = tok._handle.encoder(split=False).cached.fingerprint
        print(tok.fingerprint, tok.session("chat").version, segments.hex(), harmony.hex())
    """
    now, again, later = (python(code, str(tmp_path), step).split() for step in "001")
    assert len(now) == 4 and now == again
    assert set(now).isdisjoint(later)


def code_digest(file):
    """A digest that comments, docstrings, layout and Python's version do not change."""
    tree, words = ast.parse(file.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""  # A docstring, which the walk reaches later.
        fields = [value for _, value in ast.iter_fields(node)]
        words += [type(node).__name__, *(f for f in fields if isinstance(f, str | bytes | int))]
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:12]


def test_a_change_to_what_decides_ids_comes_with_a_decision_about_the_rules():
    """No test can tell a fix from a tidying, so this one makes the change's author say which."""
    files = sorted(file for pattern in DECIDES_IDS for file in SOURCE.glob(pattern))
    found = {"RULES": RULES} | {f.relative_to(SOURCE).as_posix(): code_digest(f) for f in files}
    assert found == json.loads((DATA / "rules.json").read_bytes()), (
        "If the code before this change could give a wrong id, raise RULES, as "
        f"docs/contributing.md says. Either way, put this in tests/data/rules.json:\n"
        f"{json.dumps(found, indent=1)}"
    )
