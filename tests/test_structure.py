"""Rules about the source that no linter checks."""

import ast
import doctest
import importlib
import re
from collections import Counter

import pytest

from tests import faults
from tests.support.cache import ROOT

INTEGRATIONS = sorted((ROOT / "integrations").rglob("*.py"))
SOURCE = [*sorted((ROOT / "core").rglob("*.py")), *INTEGRATIONS]


def core_imports(source):
    """Each name that the source imports from the core, with its module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            pairs = [(node.module or "", alias.name) for alias in node.names]
        else:
            pairs = [(a.name, None) for a in node.names] if isinstance(node, ast.Import) else []
        yield from (pair for pair in pairs if pair[0].partition(".")[0] == "tokseam")


def is_allowed(module, name):
    allowed = module in ("tokseam", "tokseam.extension")
    return allowed and name in (*importlib.import_module(module).__all__, "__version__")


def test_integrations_import_only_public_names_and_the_extension_module():
    found = {pair for file in INTEGRATIONS for pair in core_imports(file.read_text())}
    assert [pair for pair in found if not is_allowed(*pair)] == []
    extension = importlib.import_module("tokseam.extension")
    assert {name for module, name in found if module != "tokseam"} == set(extension.__all__)
    assert all(getattr(extension, name) is not None for name in extension.__all__)


@pytest.mark.parametrize(
    "line",
    ["import tokseam._ids", "from tokseam import _chat", "from tokseam._errors import ModelError"],
)
def test_a_private_import_would_be_caught(line):
    (pair,) = core_imports(line)
    assert not is_allowed(*pair)


def test_no_file_excuses_itself_from_the_rule_on_private_attributes():
    assert [file.name for file in SOURCE if "SLF001" in file.read_text()] == []


@pytest.mark.parametrize(
    "file", [file for file in SOURCE if ">>> " in file.read_text()], ids=lambda file: file.stem
)
def test_the_worked_examples(file):
    parts = file.relative_to(ROOT).with_suffix("").parts[1:]
    results = doctest.testmod(importlib.import_module(".".join(parts).removesuffix(".__init__")))
    assert results.attempted and not results.failed


# Tests that are in part about a neighbour of their own package, with the private names of that.
ALSO_TESTED = {
    "core/engine/test_fast.py": {"_references"},  # What the guard makes of a pipeline.
    "core/engine/test_reuse.py": {"_cuts"},  # How much text is searched for cuts.
    "core/engine/test_splices.py": {"_sessions"},  # The splice of a session.
    "core/install/test_install.py": {"_engine", "_render"},  # What is loaded, and what is freed.
    "core/install/test_threads_and_forks.py": {"_cache", "_engine", "_stores"},  # Their locks.
    "core/messages/test_no_new_refusals.py": {"_cli"},  # The reading of logs.
    "core/references/test_panics.py": {"_engine", "_handle"},  # A panic in the fast engine.
    "core/references/test_references.py": {"_cuts"},  # The probe of the cut rule.
    "core/render/test_conversations.py": {"_hooks"},  # The way into transformers.
    "core/render/test_rewrite.py": {"_hooks"},  # The same.
    "core/sessions/test_sessions.py": {"_stores"},  # What a save writes.
}


def test_a_test_uses_private_names_only_of_the_package_that_it_tests():
    found = {}
    for folder in ("core", "langchain", "llama_index", "server"):
        for file in (ROOT / "tests" / folder).rglob("*.py"):
            used = set(re.findall(r"(?<=\btokseam\.)_[a-z]+|(?<=\.)_handle\b", file.read_text()))
            own = (
                {"_engine", "_handle"} if file.parent.name == "engine" else {f"_{file.parent.name}"}
            )
            if used - own:
                found[file.relative_to(ROOT / "tests").as_posix()] = used - own
    assert found == ALSO_TESTED, "Use a public name, or add to tests/support/internals.py."


def test_no_two_classes_have_the_same_name():
    classes = Counter(
        node.name.lstrip("_")
        for file in SOURCE
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in classes.items() if count > 1] == []


def test_every_planted_fault_still_applies():
    for file, planted in faults.FAULTS.items():
        source = (ROOT / "core/tokseam" / file).read_text()
        for old, new, (tests, _) in planted:
            assert source.count(old) == 1, f"{file} must hold {old!r} once"
            compile(source.replace(old, new), file, "exec")
            assert (ROOT / "tests/core" / tests).is_file()
