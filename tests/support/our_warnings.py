"""A pytest plugin that fails a test in which tokseam gives a warning that the test does not expect.

An "error" filter cannot do this, because tokseam catches the error and prints it, so as never to
break an app. So warnings are recorded, and looked at after each phase of a test. One that
`pytest.warns` takes, or that a `filterwarnings` mark ignores, is never recorded.
"""

import warnings
from collections.abc import Generator

import pytest

_RECORDED = pytest.StashKey[list[warnings.WarningMessage]]()


@pytest.hookimpl(wrapper=True, trylast=True)  # Inside pytest's own, which sets the filters.
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    with warnings.catch_warnings(record=True) as recorded:
        item.stash[_RECORDED] = recorded
        result = yield
    for other in recorded:  # These go on to pytest's summary.
        warnings.showwarning(other.message, other.category, other.filename, other.lineno)
    return result


def _fail_on_ours(item: pytest.Item) -> Generator[None, None, None]:
    recorded = item.stash[_RECORDED]
    try:
        yield
    finally:
        # All of ours are RuntimeWarnings. They name the caller's file, so that cannot tell them.
        ours = [each for each in recorded if each.category is RuntimeWarning]
        recorded[:] = [each for each in recorded if each.category is not RuntimeWarning]
    if ours:
        messages = sorted({str(each.message) for each in ours})
        pytest.fail("\n".join(["Unexpected RuntimeWarning:", *messages]), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    yield from _fail_on_ours(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield from _fail_on_ours(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    yield from _fail_on_ours(item)
