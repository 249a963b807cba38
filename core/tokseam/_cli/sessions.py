"""`tokseam sessions` reads and writes saved sessions, and needs no tokenizer to do so."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tokseam._base.checks import check_ttl
from tokseam._cli import files
from tokseam._cli.store import opened
from tokseam._cli.terminal import (
    AsJson,
    EncodingOption,
    StoreOption,
    complain,
    print_fields,
    print_json,
    shown,
)
from tokseam._errors import InvalidInput, SessionConflict, SessionNotFound, StoreError
from tokseam._ids import ID_BYTES
from tokseam._sessions import history
from tokseam._sessions.records import (
    NO_IDS,
    Record,
    from_snapshot,
    text_of,
    text_record,
    to_snapshot,
    utf8,
)
from tokseam._stores.contract import Log
from tokseam._stores.envelope import Damaged, NewerFormat

Name = Annotated[str, typer.Argument(metavar="NAME", help="The session's name.")]
AsText = Annotated[bool, typer.Option("--text", help="Plain text instead of a snapshot.")]

# `show` prints this much of each end of the text, which fits on a line beside its label.
_EXCERPT_CHARS = 60


def list_(location: StoreOption, as_json: AsJson = False) -> None:
    """Print the names of the saved sessions."""
    with opened(location) as store:
        names = store.sessions.names()
    if as_json:
        print_json(names)
    else:
        sys.stdout.writelines(f"{shown(name)}\n" for name in names)


def show(name: Name, location: StoreOption, as_json: AsJson = False) -> None:
    """Print a session's size and settings, and how its text starts and ends."""
    log, record = _read(location, name)
    text, split = text_of([record.pack()])
    tokens = None  # A session that was imported as plain text has no ids yet.
    if record.fingerprint != NO_IDS:
        tokens = len(record.ids[1]) // ID_BYTES
    fields = {
        "name": name,
        "characters": len(text),
        "tokens": tokens,
        "records": len(log.records),
        "log_bytes": sum(map(len, log.records)),
        "ttl": log.ttl,
        "split_special_tokens": split,
        "starts": text[:_EXCERPT_CHARS],
        "ends": text[-_EXCERPT_CHARS:],
    }
    print_fields(fields, as_json=as_json)


def export(
    name: Name,
    location: StoreOption,
    file: Annotated[str, typer.Argument(metavar="FILE", help="- is standard output.")] = "-",
    as_text: AsText = False,
) -> None:
    """Write a session as a snapshot, for `sessions import` or `restore()`."""
    is_for_terminal = file == "-" and sys.stdout.isatty()
    if is_for_terminal and not as_text:
        raise InvalidInput("A snapshot is not for a terminal. Name a file, or pass --text.")
    _, record = _read(location, name)
    if as_text:
        text, _ = text_of([record.pack()])
        data = utf8([text])
    else:
        data = to_snapshot(record.pack())
    if file == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        _write(Path(file), data)
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from error


def import_(
    name: Name,
    location: StoreOption,
    file: Annotated[str, typer.Argument(metavar="FILE", help="- is standard input.")] = "-",
    as_text: AsText = False,
    encoding: EncodingOption = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite a session of that name.")
    ] = False,
    ttl: Annotated[float | None, typer.Option(help="Seconds to live after each save.")] = None,
) -> None:
    """Save a snapshot as a session."""
    ttl = check_ttl(ttl, None)
    with files.reading(file) as stream:
        if as_text:
            record = text_record("".join(files.chunks(stream, encoding)))
        else:
            record = _record_of_snapshot(stream.read())
    with opened(location, create=True) as store:
        old = store.sessions.read(name)
        if old and not replace:
            raise SessionConflict(f"Session {name!r:.200} exists. Pass --replace to overwrite it.")
        old_version = old.version if old else None
        store.sessions.write(name, old_version, record, restart=True, ttl=ttl)


def delete(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The sessions' names.")],
    location: StoreOption,
) -> None:
    """Remove sessions, even damaged ones. `cache clear` removes their cached ids."""
    with opened(location) as store:
        missing = [name for name in dict.fromkeys(names) if not store.sessions.delete(name)]
    for name in missing:
        complain(_not_found(name, store.location))
    if missing:
        raise typer.Exit(1)


def _record_of_snapshot(snapshot: bytes) -> bytes:
    try:
        return history.compacted([from_snapshot(snapshot)]).pack()
    except (Damaged, NewerFormat) as error:
        raise InvalidInput(
            f"it is not a snapshot that can be restored, as {error}. For plain text, pass --text"
        ) from error


def _read(location: str, name: str) -> tuple[Log, Record]:
    """Returns a session's log as it is stored, and the one record that it adds up to."""
    with opened(location) as store:
        log = store.sessions.read(name)
    if log is None:
        raise _not_found(name, store.location)
    try:
        return log, history.compacted(log.records)
    except Damaged as error:
        raise StoreError(f"Session {name!r:.200} is damaged: {error}.") from error


def _not_found(name: str, location: str) -> SessionNotFound:
    return SessionNotFound(f"There is no saved session {name!r:.200} in {location}.")


def _write(path: Path, data: bytes) -> None:
    """Writes a file that only its owner can read, since it holds a conversation.

    It is written whole or not at all, since it may replace an earlier backup.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A pipe or a device must not be replaced.
        return
    path = path.resolve()  # A symbolic link stays, and its target is replaced.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, path)
