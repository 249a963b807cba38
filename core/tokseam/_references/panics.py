"""Lets `except Exception` catch a panic in a library's Rust code.

A panic reaches Python as a `BaseException`, as `KeyboardInterrupt` does, so few apps catch it.
"""

from collections.abc import Iterator
from contextlib import contextmanager


def is_panic(error: BaseException) -> bool:
    """Tells whether the error is a Rust panic.

    It goes by the name, since each library has a class of its own and none can be imported.
    """
    return type(error).__name__ == "PanicException"


@contextmanager
def panics_as_errors() -> Iterator[None]:
    """Raises `RuntimeError` in the place of a panic, such as that of an exhausted regex engine.

    It goes around calls on our own probe texts, which must not end an app that never asked for
    them. A panic on the user's text is left alone, as their tokenizer would raise it too.
    """
    try:
        yield
    except BaseException as error:
        if not is_panic(error):
            raise
        raise RuntimeError(str(error)) from error
