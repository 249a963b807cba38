"""Defines the errors that tokseam raises.

Where a built-in error fits, ours derives from it too, so that code written for the stock libraries
still catches it.
"""


class TokseamError(Exception):
    """The base of every error that tokseam raises itself."""


class InvalidInput(TokseamError, ValueError):
    """An argument has a value that cannot be used."""


class InvalidType(InvalidInput, TypeError):
    """An argument has the wrong type. Callers catch it as `InvalidInput` or `TypeError`."""


class InputTooLarge(InvalidInput):
    """The input is past a stated limit."""


class MissingExtra(TokseamError, ImportError):
    """An optional dependency is not installed."""


class StoreError(TokseamError):
    """A session or snapshot could not be read or written."""


class SessionNotFound(StoreError, LookupError):
    """The store holds no session of that name."""


class SessionConflict(StoreError):
    """Another handle saved or deleted the session after this one read it."""


class ModelError(TokseamError):
    """A model, or the server in front of it, refused or failed a request."""
