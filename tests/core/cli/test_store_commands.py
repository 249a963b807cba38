"""`tokseam sessions`, `stats` and `cache clear`, beside the library on the same store."""

import json
from pathlib import Path

import pytest

from tests.support import corpus, small
from tokseam import StatefulTokenizer

TEXT = corpus.transcript(0, 20_000) + "\r\n你好"


@pytest.fixture(params=["disk", pytest.param("redis", marks=pytest.mark.full_run)])
def location(request, tmp_path, command, monkeypatch):
    location = request.getfixturevalue("redis_url") if request.param == "redis" else tmp_path / "s"
    monkeypatch.setenv("TOKSEAM_STORE", str(location))
    return location


@pytest.fixture
def tok(location):
    with StatefulTokenizer(small.encoding(), store=location) as tok:
        for text in ("Edited out. " + TEXT[:9000], TEXT):
            with tok.session("chat", ttl=1000) as session:
                session.update(text)
        tok.close()
        yield tok


def test_list_gives_one_harmless_line_a_name(command, tok):
    for name in ("", "[bold]a/b", "two\nlines", "\x1b[2J", "会话", "\ud800"):
        tok.session(name).save()
    lines = command("sessions", "list").out.splitlines()
    assert lines == [
        '""',
        r'"\u001b[2J"',
        "[bold]a/b",
        "chat",
        r'"two\nlines"',
        "会话",
        r'"\ud800"',
    ]
    assert json.loads(command("sessions", "list", "--json").out) == tok.sessions()


def test_show_needs_no_tokenizer(command, tok):
    shown = json.loads(command("sessions", "show", "chat", "--json").out)
    assert (shown["characters"], shown["tokens"]) == (len(TEXT), len(small.ids(TEXT)))
    assert (shown["records"], shown["ttl"], shown["ends"]) == (2, 1000, TEXT[-60:])
    assert f"{len(TEXT):,}" in command("sessions", "show", "chat").out


def test_an_export_is_a_snapshot_and_imports_with_its_ids(command, tok):
    assert command("sessions", "export", "chat", "chat.tks") == (0, "", "")
    snapshot = Path("chat.tks").read_bytes()
    assert Path("chat.tks").stat().st_mode & 0o077 == 0
    assert b"Edited out" not in snapshot
    assert tok.restore(snapshot).text == TEXT
    assert command("sessions", "import", "copy", "chat.tks", "--store=new", "--ttl=500").status == 0
    with StatefulTokenizer(small.encoding(), store="new") as other:
        copy = other.session("copy")
        assert (copy.ids, copy.ttl, other.stats().chars_encoded) == (small.ids(TEXT), 500, 0)


def test_text_goes_out_and_comes_in(command, tok):
    assert command("sessions", "export", "chat", "--text").out == TEXT
    Path("chat.txt").write_bytes(TEXT.encode("utf-16"))
    assert command("sessions", "import", "copy", "chat.txt", "--text").status == 0
    assert json.loads(command("sessions", "show", "copy", "--json").out)["tokens"] is None
    assert tok.session("copy").ids == small.ids(TEXT)


def test_import_overwrites_only_when_told_and_only_with_a_sound_file(command, tok):
    session = tok.session()
    session.append("Other text")
    Path("good").write_bytes(session.snapshot())
    Path("cut").write_bytes(session.snapshot()[:-1])
    for arguments, words in (
        (["good"], "--replace"),
        (["cut", "--replace"], "checksum"),
        (["missing", "--replace"], "No such file"),
        (["good", "--replace", "--ttl=0"], "ttl"),
    ):
        status, _, err = command("sessions", "import", "chat", *arguments)
        assert (status, words in err) == (1, True)
    assert tok.session("chat").text == TEXT
    assert command("sessions", "import", "chat", "good", "--replace").status == 0
    assert tok.session("chat").ids == session.ids


def test_a_failed_export_spares_the_file(command, tok):
    Path("backup").write_text("earlier")
    assert "no saved session" in command("sessions", "export", "chta", "backup").err
    assert Path("backup").read_text() == "earlier"
    assert "Cannot write" in command("sessions", "export", "chat", "no/folder").err


def test_delete_goes_on_past_a_missing_name(command, tok):
    status, _, err = command("sessions", "delete", "missing", "chat")
    assert (status, tok.sessions()) == (1, [])
    assert "'missing'" in err


def test_clearing_the_cache_spares_sessions(command, tok):
    before = json.loads(command("stats", "--json").out)
    assert before["sessions"] == 1
    assert before["session_bytes"] > len(TEXT)
    assert before["segments"] > 5
    assert command("cache", "clear").status == 0
    after = json.loads(command("stats", "--json").out)
    assert (after["sessions"], after["segments"]) == (1, 0)


@pytest.mark.parametrize("words", ["stats", "cache clear", "sessions list", "sessions delete a"])
def test_a_mistyped_folder_does_not_become_a_store(command, words):
    status, _, err = command(*words.split(), "--store", "typo")
    assert (status, Path("typo").exists()) == (1, False)
    assert "no tokseam store" in err
