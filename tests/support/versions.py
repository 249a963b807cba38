"""Marks for tests that need more than the oldest stack has."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def has(package, least):
    return Version(version(package)) >= Version(least)


def needs(package, least):
    return pytest.mark.skipif(not has(package, least), reason=f"needs {package} {least}")
