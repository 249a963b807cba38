"""`install`, `uninstall` and `stats`: the drop-ins' methods for the whole process.

Nothing here imports more than the standard library, so an app starts as it would without it.
"""

from dataclasses import replace

from tokseam._counters import Stats
from tokseam._engine.registry import open_shared_store, totals
from tokseam._install.installation import installation
from tokseam._install.plugins import integrations
from tokseam._options import EngineName, Location, Options, Preload


def install(
    *,
    store: Location | None = None,
    engine: EngineName | None = None,
    verify: float | None = None,
    memory_limit: int | None = None,
    preload: Preload | None = None,
) -> None:
    """Accelerate tiktoken, transformers, Harmony, LangChain and LlamaIndex, imported yet or not.

    The options are `StatefulTokenizer`'s, but `memory_limit` bounds all shared engines together.
    One that is left out stays as an earlier call or `tokseam run` set it, or else at its default.
    """
    current = installation.lease.options if installation.lease else Options()
    given = Options._make((store, engine, verify, memory_limit, preload))._asdict()
    changes = {name: value for name, value in given.items() if value is not None}
    options = Options.of(**current._asdict() | changes)
    _held = open_shared_store(options.store)  # A bad one is refused now, not in mid-call.
    installation.start(options, integrations())


def uninstall() -> None:
    """Undo `install`, and drop what it cached, apart from what drop-ins and the like still use."""
    installation.stop()


def stats() -> Stats:
    """Live totals for this process, over everything but explicit `StatefulTokenizer`s."""
    applied, skipped = installation.patches()
    return replace(totals(), patches_applied=applied, patches_skipped=skipped)
