"""`tokseam count`: the tokens in text files and chat logs."""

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
_LONG_WORK = 2**20  # Bytes.
_MOST_KEYS = 10  # In the note on what was not counted.

Report = Callable[[float], None]  # Takes the share of a file that is done.
Kind = Literal["text", "chat", "chat content"]


@dataclass
class Count:
    kind: Kind
    tokens: int = 0
    conversations: int | None = None
    messages: int | None = None
    roles: dict[str, int] | None = None
    largest: list[MessageSize] | None = None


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
    tok = StatefulTokenizer.load(model, engine=engine)
    counter = ChatCounter(tok, model, template, {"bos_token": bos_token, "eos_token": eos_token})
    counts: list[tuple[str, Count]] = []
    errors: list[dict[str, str]] = []
    with _progress(names) as start:
        for name in names:
            by_name = form == "auto" and Path(name).suffix.lower() in _CHAT_SUFFIXES
            report = start(name)
            try:
                with files.reading(name) as stream:
                    chunks = files.chunks(stream, encoding)
                    if form == "chat" or by_name:
                        result = _count_chat(
                            counter, name, chunks, report, largest, by_role=by_role
                        )
                    else:
                        chunks = _with_hint(chunks) if (name, form) == ("-", "auto") else chunks
                        chunks = _reported(chunks, stream, name, report)
                        result = _count_text(tok, chunks, special=special_tokens)
                counts.append((name, result))
            except InvalidInput as error:
                errors.append({"file": name, "message": str(error)})
    for failure in errors:
        complain(failure["message"])
    if counter.hint and (errors or any(result.kind == "chat" for _, result in counts)):
        complain(counter.hint)
    if any(result.kind == "chat content" for _, result in counts):
        complain(f"{model} has no chat template, so only the messages' content was counted.")
    total = sum(result.tokens for _, result in counts)
    if as_json:
        rows = [{"file": name, **asdict(result)} for name, result in counts]
        for row in () if by_role else rows:
            del row["roles"]
        for row in () if largest else rows:
            del row["largest"]
        print_json({"model": model, "tokens": total, "files": rows, "errors": errors})
    else:
        _print_table(counts, total)
    if errors:
        raise typer.Exit(1)


def _count_text(tok: StatefulTokenizer, chunks: Iterator[str], *, special: bool) -> Count:
    if tok.incremental and handle_of(tok).reference.special_ids is not None:
        special_ids = tok.count("", add_special_tokens=special)
        return Count("text", special_ids + sum(map(len, tok.encode_stream(chunks))))
    return Count("text", tok.count(_whole(tok, chunks), add_special_tokens=special))


def _count_chat(
    counter: ChatCounter,
    name: str,
    chunks: Iterator[str],
    report: Report,
    largest: int,
    *,
    by_role: bool,
) -> Count:
    tokens = conversations = messages = others = 0
    roles: Counter[str] = Counter()
    sized: list[MessageSize] = []
    uncounted: Counter[str] = Counter()
    with warnings.catch_warnings(record=True, action="default") as caught:
        for chat in chat_logs.conversations("".join(chunks)):
            total = counter.total(chat)
            roles.update(counter.by_role(chat, total) if by_role else ())
            uncounted.update(counter.uncounted(chat))
            if largest:
                sized = nlargest(largest, [*sized, *counter.sized(chat)], attrgetter("tokens"))
            tokens, conversations = tokens + total, conversations + 1
            messages, others = messages + len(chat.messages), others + chat.others
            report(chat.done)
    for note in dict.fromkeys(str(warning.message) for warning in caught):
        complain(f"{name}: {note}")
    if uncounted:
        keys = ", ".join(f"{key!r:.40}" for key, _ in uncounted.most_common(_MOST_KEYS))
        more = ", and others" if len(uncounted) > _MOST_KEYS else ""
        complain(f"{name}: text under these keys was not counted: {keys}{more}.")
    if others:
        complain(f"{name}: records that hold no message were not counted: {others:,}.")
    kind: Kind = "chat" if counter.has_template else "chat content"
    return Count(kind, tokens, conversations, messages, dict(roles) if by_role else None, sized)


def _with_hint(chunks: Iterator[str]) -> Iterator[str]:
    """Standard input has no name to tell a chat log by."""
    first = next(chunks)
    if chat_logs.looks_like_one(first):
        complain("Standard input was counted as text. If it is a chat log, pass --format chat.")
    yield first
    yield from chunks


def _whole(tok: StatefulTokenizer, chunks: Iterator[str]) -> str:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        size += len(chunk)
        check_size(size, handle_of(tok).max_chars)
    return "".join(parts)


def _reported(chunks: Iterator[str], stream: BinaryIO, name: str, report: Report) -> Iterator[str]:
    size = _size(name)
    for chunk in chunks:
        yield chunk
        if size:
            report(stream.tell() / size)


def _size(name: str) -> int:
    return os.path.getsize(name) if name != "-" and os.path.isfile(name) else 0


@contextmanager
def _progress(names: list[str]) -> Iterator[Callable[[str], Report]]:
    total, done = sum(map(_size, names)), 0
    if total < _LONG_WORK or not sys.stderr.isatty():
        yield lambda name: lambda share: None  # A disabled bar of rich 13 would print a line.
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Counting", total=total)

        def start(name: str) -> Report:
            nonlocal done
            before, size = done, _size(name)
            done += size
            return lambda share: bar.update(task, completed=before + share * size)

        yield start


def _print_table(counts: list[tuple[str, Count]], total: int) -> None:
    width = len(str(total))
    for name, result in counts:
        note = "" if result.kind == "text" else f"  ({result.kind}, messages: {result.messages})"
        print(f"{result.tokens:{width}}  {shown(name)}{note}")
        for role, tokens in (result.roles or {}).items():
            print(f"{tokens:{width}}    {shown(role)}")
        for each in result.largest or ():
            print(
                f"{each.tokens:{width}}    {each.place}, message {each.index}: {shown(each.role)}"
            )
    if len(counts) > 1:
        print(f"{total}  total")
