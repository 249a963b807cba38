"""Finds the integrations that add to what `install` patches."""


def integrations() -> list[str]:
    """Returns the names of the modules that hold the integrations' `PATCHES`."""
    # This import is slow, and under `tokseam run` only the launching process needs it.
    from importlib.metadata import entry_points

    return [entry.module for entry in entry_points(group="tokseam.patches")]
