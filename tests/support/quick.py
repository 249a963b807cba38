"""The pytest option `--quick`: every test in `tests/core` that is not marked `full_run`.

A test gets that mark if it is slow, or needs torch, the Hugging Face Hub or a server. A quick run
withholds those three, so a test that needs one and lacks the mark fails instead of being skipped.
"""

import os
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pytest

CORE = Path(__file__).resolve().parents[1] / "core"
_VARIABLE = "TOKSEAM_QUICK_TESTS"  # A variable, so that a test's child processes see it too.


def is_on() -> bool:
    return bool(os.environ.get(_VARIABLE))


def refuse(need: str) -> None:
    """Fails the calling test if this is a quick run."""
    if is_on():
        pytest.fail(f"A quick run has no {need}. Mark this test with pytest.mark.full_run.")


def sample(cases: Iterable[Any], *, quick: Collection[Any]) -> list[Any]:
    """Returns the cases of one parameter, with all but those in `quick` marked `full_run`."""
    cases = list(cases)
    unknown = [case for case in quick if case not in cases]
    assert not unknown, f"{unknown} are not among the cases."
    full_run = pytest.mark.full_run
    return [case if case in quick else pytest.param(case, marks=full_run) for case in cases]


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "run the tests in tests/core that are not marked `full_run`"
    parser.addoption("--quick", action="store_true", help=purpose)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--quick"):
        # An empty cache, or the models that a full run downloaded would hide a need for the Hub.
        empty = tempfile.TemporaryDirectory()
        config.add_cleanup(empty.cleanup)
        os.environ.update({_VARIABLE: "1", "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": empty.name})


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    leads_to_core = collection_path.is_relative_to(CORE) or CORE.is_relative_to(collection_path)
    return True if is_on() and not leads_to_core else None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if is_on():
        left_out = [item for item in items if item.get_closest_marker("full_run")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("full_run")]
