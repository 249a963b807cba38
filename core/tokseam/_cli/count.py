"""`tokseam count` counts the tokens in text files and chat logs."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from heapq import nlargest
from operator import attrgetter
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import typer

from tokseam._base.checks import check_size
from tokseam._cli import chat_logs, files
from tokseam._cli.chat_counts import ChatCounter, MessageSize
from tokseam._cli.terminal import (
    MODEL_HELP,
    AsJson,
    EncodingOption,
    EngineOption,
    complain,
    print_json,
    shown,
)
from tokseam._errors import InvalidInput
from tokseam._tokenizer import StatefulTokenizer, handle_of

_CHAT_SUFFIXES = (".json", ".jsonl", ".ndjson")
# Less than this is counted in a moment, so a progress bar would only flicker.
_MIN_BYTES_FOR_PROGRESS_BAR = 2**20
# The note on what was not counted names only this many keys, so that it stays short.
_MAX_KEYS_NAMED = 10

ShowProgress = Callable[[float], None]  # Takes the share of one file that is done.
# "chat content" is a chat log that was counted without a template.
Kind = Literal["text", "chat", "chat content"]


@dataclass
class Count:
    """The result for one file. `--json` prints these fields under their names."""

    kind: Kind
    tokens: int = 0
    conversations: int | None = None
    messages: int | None = None
    roles: dict[str, int] | None = None
    largest: list[MessageSize] | None = None


_NamedCounts = list[tuple[str, Count]]  # It is no dict, since a file may be named twice.


def count(
    names: Annotated[list[str], typer.Argument(metavar="FILE...", help="- is standard input.")],
    model: Annotated[
        str, typer.Option("--model", "-m", envvar="TOKSEAM_MODEL", help=MODEL_HELP)
    ] = "o200k_base",
    form: Annotated[
        Literal["auto", "text", "chat"],
        typer.Option("--format", help="auto takes .json, .jsonl and .ndjson for chat logs."),
    ] = "auto",
    encoding: EncodingOption = None,
    special_tokens: Annotated[
        bool, typer.Option(help="Count the BOS and EOS that the tokenizer adds to a text.")
    ] = True,
    chat_template: Annotated[
        str | None, typer.Option(metavar="FILE", help="A Jinja template for chat logs.")
    ] = None,
    engine: EngineOption = "reference",
    as_json: AsJson = False,
    bos_token: Annotated[str | None, typer.Option(help="The template's bos_token.")] = None,
    eos_token: Annotated[str | None, typer.Option(help="The template's eos_token.")] = None,
    by_role: Annotated[
        bool, typer.Option("--by-role", help="Break a chat log's count down by role.")
    ] = False,
    largest: Annotated[
        int, typer.Option(min=0, metavar="N", help="List a chat log's N largest messages.")
    ] = 0,
) -> None:
    """Count the tokens in text files and chat logs."""
    template = None if chat_template is None else files.read_text(chat_template)
    tokenizer = StatefulTokenizer.load(model, engine=engine)
    given_tokens = {"bos_token": bos_token, "eos_token": eos_token}
    chats = ChatCounter(tokenizer, model, template, given_tokens)
    counter = _FileCounter(
        tokenizer,
        chats,
        form=form,
        encoding=encoding,
        special_tokens=special_tokens,
        by_role=by_role,
        largest=largest,
    )

    # A file that cannot be counted does not keep the others from being counted.
    counts: _NamedCounts = []
    errors: list[dict[str, str]] = []
    with _progress_bar(names) as start_file:
        for name in names:
            try:
                counts.append((name, counter.count(name, start_file(name))))
            except InvalidInput as error:
                errors.append({"file": name, "message": str(error)})

    for failure in errors:
        complain(failure["message"])
    kinds = {result.kind for _, result in counts}
    # A template that lacks a token either raises or leaves it out.
    if chats.hint and (errors or "chat" in kinds):
        complain(chats.hint)
    if "chat content" in kinds:
        complain(f"{model} has no chat template, so only the messages' content was counted.")

    total = sum(result.tokens for _, result in counts)
    if as_json:
        rows = _json_rows(counts, has_roles=by_role, has_largest=largest > 0)
        print_json({"model": model, "tokens": total, "files": rows, "errors": errors})
    else:
        _print_table(counts, total)
    if errors:
        raise typer.Exit(1)


@dataclass
class _FileCounter:
    """Counts one file at a time. The fields from `form` on are the command's options."""

    tokenizer: StatefulTokenizer
    chats: ChatCounter
    form: str
    encoding: str | None
    special_tokens: bool
    by_role: bool
    largest: int

    def count(self, name: str, show_progress: ShowProgress) -> Count:
        with files.reading(name) as stream:
            chunks = files.chunks(stream, self.encoding)
            if self._is_chat_log(name):
                return self._count_chat_log(name, "".join(chunks), show_progress)
            if name == "-" and self.form == "auto":
                chunks = _with_chat_log_hint(chunks)
            return self._count_text(_with_progress(chunks, stream, name, show_progress))

    def _is_chat_log(self, name: str) -> bool:
        if self.form == "auto":
            return Path(name).suffix.lower() in _CHAT_SUFFIXES
        return self.form == "chat"

    def _count_text(self, chunks: Iterator[str]) -> Count:
        """Counts a text as a stream if it can, so that a file of any size fits in memory."""
        tokenizer = self.tokenizer
        handle = handle_of(tokenizer)
        # A stream gives no special ids, so they must be the same for every text.
        if tokenizer.incremental and handle.reference.special_ids is not None:
            special_count = tokenizer.count("", add_special_tokens=self.special_tokens)
            return Count("text", special_count + sum(map(len, tokenizer.encode_stream(chunks))))
        text = _joined(chunks, handle.max_chars)
        return Count("text", tokenizer.count(text, add_special_tokens=self.special_tokens))

    def _count_chat_log(self, name: str, text: str, show_progress: ShowProgress) -> Count:
        """Adds up a log's conversations, and tells the user of whatever was left out."""
        tokens = conversations = messages = bookkeeping_count = 0
        roles: Counter[str] = Counter()
        uncounted_keys: Counter[str] = Counter()
        largest: list[MessageSize] = []
        with warnings.catch_warnings(record=True, action="default") as caught:
            for chat in chat_logs.conversations(text):
                total = self.chats.total(chat)
                if self.by_role:
                    roles.update(self.chats.by_role(chat, total))
                uncounted_keys.update(self.chats.uncounted(chat))
                if self.largest:
                    candidates = largest + self.chats.message_sizes(chat)
                    largest = nlargest(self.largest, candidates, attrgetter("tokens"))
                tokens += total
                conversations += 1
                messages += len(chat.messages)
                bookkeeping_count += chat.bookkeeping_count
                show_progress(chat.share_done)

        for note in dict.fromkeys(str(warning.message) for warning in caught):
            complain(f"{name}: {note}")
        _complain_of_uncounted(name, uncounted_keys, bookkeeping_count)
        kind: Kind = "chat" if self.chats.has_template else "chat content"
        result = Count(kind, tokens, conversations, messages, largest=largest)
        if self.by_role:
            result.roles = dict(roles)
        return result


def _complain_of_uncounted(name: str, keys: Counter[str], bookkeeping_count: int) -> None:
    if keys:
        listed = ", ".join(f"{key!r:.40}" for key, _ in keys.most_common(_MAX_KEYS_NAMED))
        if len(keys) > _MAX_KEYS_NAMED:
            listed += ", and others"
        complain(f"{name}: text under these keys was not counted: {listed}.")
    if bookkeeping_count:
        complain(f"{name}: records that hold no message were not counted: {bookkeeping_count:,}.")


def _with_chat_log_hint(chunks: Iterator[str]) -> Iterator[str]:
    """Passes on standard input, and says so if it looks like a chat log. It has no name to tell."""
    first = next(chunks)
    if chat_logs.looks_like_chat_log(first):
        complain("Standard input was counted as text. If it is a chat log, pass --format chat.")
    yield first
    yield from chunks


def _joined(chunks: Iterator[str], max_chars: float) -> str:
    """Returns the whole text. One that is too long is refused before it has filled the memory."""
    parts = []
    chars = 0
    for chunk in chunks:
        parts.append(chunk)
        chars += len(chunk)
        check_size(chars, max_chars)
    return "".join(parts)


def _with_progress(
    chunks: Iterator[str], stream: BinaryIO, name: str, show_progress: ShowProgress
) -> Iterator[str]:
    size = _file_size(name)
    for chunk in chunks:
        yield chunk
        if size:
            show_progress(stream.tell() / size)


def _file_size(name: str) -> int:
    """Returns the bytes in a plain file, or 0 for anything else, such as a pipe."""
    if name == "-" or not os.path.isfile(name):
        return 0
    return os.path.getsize(name)


@contextmanager
def _progress_bar(names: list[str]) -> Iterator[Callable[[str], ShowProgress]]:
    """Shows one bar for all the files, if they are long and someone is watching.

    It yields a function to call as each file starts, which returns that file's `ShowProgress`.
    """
    total_bytes = sum(map(_file_size, names))
    if total_bytes < _MIN_BYTES_FOR_PROGRESS_BAR or not sys.stderr.isatty():
        yield lambda name: _show_nothing  # A disabled bar of rich 13 would print a line.
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Counting", total=total_bytes)
        started_bytes = 0

        def start_file(name: str) -> ShowProgress:
            nonlocal started_bytes
            offset = started_bytes
            size = _file_size(name)
            started_bytes += size
            return lambda share: bar.update(task, completed=offset + share * size)

        yield start_file


def _show_nothing(share: float) -> None:
    pass


def _json_rows(
    counts: _NamedCounts, *, has_roles: bool, has_largest: bool
) -> list[dict[str, object]]:
    """Returns an object for each file, without the breakdowns that were not asked for."""
    rows = [{"file": name, **asdict(result)} for name, result in counts]
    for row in rows:
        if not has_roles:
            del row["roles"]
        if not has_largest:
            del row["largest"]
    return rows


def _print_table(counts: _NamedCounts, total: int) -> None:
    """Prints a line for each file, as `wc` does, with its breakdowns indented below it."""
    width = len(str(total))
    for name, result in counts:
        label = shown(name)
        if result.kind != "text":
            label += f"  ({result.kind}, messages: {result.messages})"
        print(f"{result.tokens:{width}}  {label}")
        for role, tokens in (result.roles or {}).items():
            print(f"{tokens:{width}}    {shown(role)}")
        for message in result.largest or ():
            label = f"{message.place}, message {message.index}: {shown(message.role)}"
            print(f"{message.tokens:{width}}    {label}")
    if len(counts) > 1:
        print(f"{total}  total")
