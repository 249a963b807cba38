"""Watches in every process of `tokseam run --prompts`, and joins their totals into one report.

Workers are often killed, and get no chance to report at exit. So each process writes its totals to
a file of its own after every call. They hold no text, unless `--show-text` asks for it.
"""

import json
import os
from contextlib import suppress

from tokseam._prompts.report import PromptReport, report_of
from tokseam._prompts.totals import Totals
from tokseam._prompts.watch import PromptWatch

_SUBFOLDER = "prompts"  # Inside the folder that the app's processes share.


class _TotalsFile:
    """The file in which one process keeps its totals."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.totals = Totals()
        self.name = ""

    def write(self, totals: Totals) -> None:
        if totals is not self.totals:  # A forked child has new totals, and needs a new file.
            self.totals = totals
            self.name = f"{os.urandom(8).hex()}.json"
        path = os.path.join(self.folder, self.name)
        with suppress(OSError):  # The app has ended, and this is a process that it left behind.
            with open(f"{path}.new", "w", encoding="ascii") as file:
                file.write(json.dumps(totals.as_json()))
            os.replace(f"{path}.new", path)


_own_file = _TotalsFile("")


def start(folder: str, *, show_text: bool) -> None:
    """Watches this process, and those that it forks, until they end."""
    _own_file.folder = os.path.join(folder, _SUBFOLDER)
    with suppress(OSError):  # Another process has made it, or the app has ended.
        os.mkdir(_own_file.folder)
    PromptWatch(show_text, _own_file.write).__enter__()


def collect(folder: str) -> PromptReport:
    """Returns the report on all processes so far."""
    joined = Totals()
    folder = os.path.join(folder, _SUBFOLDER)
    names: set[str] = set()
    with suppress(OSError):
        names = set(os.listdir(folder))
    for name in sorted(names):
        if name.endswith(".json"):
            with suppress(OSError, ValueError), open(os.path.join(folder, name), "rb") as file:
                joined.join(Totals.from_json(json.load(file)))
    if _own_file.name not in names:  # With no folder to write to, this process is still covered.
        joined.join(Totals.from_json(json.loads(json.dumps(_own_file.totals.as_json()))))
    return report_of(joined)
