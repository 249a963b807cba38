"""The README and the manual: their Python runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.server.service import Service
from tests.support import mock_openai, zoo
from tests.support.cache import ROOT
from tests.support.pages import FENCE, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
def test_the_python_runs(page, tmp_path, monkeypatch):
    zoo.tiktoken("r50k_base")  # The one vocabulary that is built on first need.
    with ExitStack() as stack:
        if "SERVICE_URL" in program(page):
            monkeypatch.setenv("SERVICE_URL", stack.enter_context(Service("cl100k_base")).url)
        result = run(page, tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_readme_is_short_and_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert len(readme.splitlines()) < 200
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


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
