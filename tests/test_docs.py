"""The README and the manual: their Python runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from benchmarks.apps import mock_openai
from tests.support import zoo
from tests.support.cache import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)(```+)(\w*)[^\n]*\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)


def program(page: Path) -> str:
    """The page's Python blocks, each line at its own number, so a traceback points at the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block[3] == "python":
            code += "\n" * (text.count("\n", 0, block.start(4)) - code.count("\n"))
            code += textwrap.dedent(block[4])
    return code


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def run(page: Path, folder: Path) -> subprocess.CompletedProcess[str]:
    """One fresh process for the page, in an empty folder, with a mock in place of OpenAI."""
    script, empty = folder / f"page_{page.stem}.py", folder / "empty"
    script.write_text(program(page), encoding="utf-8")
    empty.mkdir()
    with mock_openai.serve() as url:
        openai = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "unused"}
        return subprocess.run(
            [sys.executable, script],
            cwd=empty,
            env=os.environ | openai,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda p: p.name)
def test_the_python_runs(page, tmp_path):
    zoo.tiktoken("r50k_base")  # The one vocabulary that is built on first need.
    result = run(page, tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_faulty_page_is_caught_at_its_line(tmp_path):
    page = tmp_path / "faulty.md"
    page.write_text(
        "# A title\n```python\nx = 1\n```\n```sh\nno python\n```\n"
        "- [good](#a-title), [bad](#other), [gone](gone.md)\n"
        "  ```python\n  assert x == 2\n  ```\n"
    )
    error = run(page, tmp_path).stderr
    assert "line 10" in error and "AssertionError" in error
    assert broken_links(page) == ["#other", "gone.md"]
