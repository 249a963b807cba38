"""The code in a page of the docs."""

import re
import textwrap
from pathlib import Path

FENCE = re.compile(r"^( *)(```+)(\w*)[^\n]*\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)


def program(page: Path) -> str:
    """The page's Python blocks, each line at its own number, so a traceback points at the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block[3] == "python":
            code += "\n" * (text.count("\n", 0, block.start(4)) - code.count("\n"))
            code += textwrap.dedent(block[4])
    return code


def commands(page: Path, start: str) -> list[str]:
    """The lines of the page's shell blocks that start so."""
    blocks = [block[4] for block in FENCE.finditer(page.read_text("utf-8")) if block[3] == "sh"]
    return [line for block in blocks for line in block.splitlines() if line.startswith(start)]
