"""Prints the report of `tokseam run --prompts`, and writes the file of `--prompts-file`."""

import json
import os
from contextlib import suppress

from tokseam._errors import InvalidInput
from tokseam._install.report import say, write_to_stderr


def checked_path(name: str) -> str:
    """Returns the file's absolute path, or raises if the report could not be written there."""
    # The app may change directory, and replacing a link would leave its target as it was.
    path = os.path.realpath(name)
    if os.path.exists(name) and not os.path.isfile(path):
        raise InvalidInput(f"{name}: --prompts-file takes a plain file, which it replaces.")
    if not os.path.basename(name):
        raise InvalidInput("--prompts-file takes the name of a file.")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise InvalidInput(f"{name}: --prompts-file cannot be written, as it is read-only.")
    draft = _draft_beside(path)
    try:
        with open(draft, "x"):
            pass
        os.remove(draft)
    except OSError as error:
        raise InvalidInput(
            f"{name}: --prompts-file cannot be written: {error.strerror}."
        ) from error
    return path


def publish(folder: str, path: str | None, *, even_if_empty: bool) -> None:
    """Prints the report on all of the app's processes so far, and writes it to `path` if given."""
    from tokseam._prompts import workers

    try:
        report = workers.collect(folder)
        if report.calls or even_if_empty:
            write_to_stderr(str(report).rstrip("\n") + "\n")
        if path is not None:
            _replace(path, json.dumps(report.as_json(), indent=2) + "\n")
    except Exception as error:  # A full disk, say, must not stop the app's exec or its exit.
        say([f"the prompt report could not be written: {error}"])


def _replace(path: str, text: str) -> None:
    """Replaces the file in one step, so that a reader never finds half a report."""
    draft = _draft_beside(path)
    try:
        with open(draft, "x", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.remove(draft)


def _draft_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".tokseam-{os.urandom(8).hex()}")
