"""Finds the integrations that add to what `install` patches."""


def integrations() -> list[str]:
    """The modules that hold the integrations' `PATCHES`."""
    from importlib.metadata import entry_points

    return [entry.module for entry in entry_points(group="tokseam.patches")]
