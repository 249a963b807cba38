"""The lock files fix all that the scripts install, and say nothing of where it comes from."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.cache import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def locked(lock):
    """Each package's versions. A line that is not `name==version`, such as an address, fails."""
    versions = {}
    for line in (ROOT / "locks" / lock).read_text().splitlines():
        requirement = Requirement(line)
        (pin,) = requirement.specifier
        assert pin.operator == "==" and "+" not in pin.version, line
        versions.setdefault(requirement.name, []).append(pin.version)
    return versions


def declared(groups):
    project = PYPROJECT["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "all"]
    for lines in (
        project["dependencies"],
        *extras,
        *map(PYPROJECT["dependency-groups"].get, groups),
    ):
        yield from (Requirement(line) for line in lines if isinstance(line, str))


@pytest.mark.parametrize(
    ("lock", "groups"),
    [
        ("dev.txt", ("demo", "pytest", "torch", "quick", "test", "lint", "installer")),
        ("oldest.txt", ("pytest", "torch")),
    ],
)
def test_a_lock_has_every_requirement(lock, groups):
    versions = locked(lock)
    for requirement in declared(groups):
        found = versions.get(canonicalize_name(requirement.name))
        assert found, f"{requirement} is not locked. Run scripts/lock."
        assert all(version in requirement.specifier for version in found), "Run scripts/lock."
