"""`install` puts the drop-ins' methods on the libraries' own classes, for the whole process.

Nothing here imports more than the standard library, so an app starts as it would without it. A
library is patched when the app imports it. Start at `installation`.

| Module | Job |
|---|---|
| `installation` | Lists the methods to patch, and holds the lease under which they work. |
| `import_hook` | Patches a method as soon as its module has been imported, and undoes that. |
| `plugins` | Finds the integrations, which list methods of their own. |
| `report` | Prints what `tokseam run --report` has measured. |
"""

from dataclasses import replace

from tokseam._counters import Stats
from tokseam._engine.registry import open_shared_store, totals
from tokseam._install.installation import installation
from tokseam._install.plugins import integrations
from tokseam._options import EngineName, Location, Options, Preload, check_window_step


def install(
    *,
    store: Location | None = None,
    engine: EngineName | None = None,
    verify: float | None = None,
    memory_limit: int | None = None,
    preload: Preload | None = None,
    stable_window: bool | float | None = None,
) -> None:
    """Accelerates tiktoken, transformers, Harmony, LangChain and LlamaIndex, imported yet or not.

    The options are `StatefulTokenizer`'s, but `memory_limit` bounds all shared engines together.
    One that is left out stays as an earlier call or `tokseam run` set it, or else at its default.

    `stable_window` changes what a model is sent, and is off by default. With True, LangChain's
    `trim_messages` and LlamaIndex's `ChatMemoryBuffer` drop a quarter of their budget at a time,
    so that the provider's prompt cache lasts. A number, such as 0.5, sets another share.
    """
    current = installation.lease.options if installation.lease else Options()
    given = Options._make((store, engine, verify, memory_limit, preload))._asdict()
    changes = {name: value for name, value in given.items() if value is not None}
    options = Options.of(**(current._asdict() | changes))
    window_step = installation.window_step
    if stable_window is not None:
        window_step = check_window_step(stable_window, "stable_window")
    # A bad store is refused now, and not in the middle of a call. The name keeps a good one open.
    _held = open_shared_store(options.store)
    installation.start(options, integrations(), window_step)


def uninstall() -> None:
    """Undoes `install`, and drops what it cached, except what drop-ins and the like still use."""
    installation.stop()


def stats() -> Stats:
    """Returns this process's totals so far, over everything but explicit `StatefulTokenizer`s."""
    applied, skipped = installation.patches()
    return replace(totals(), patches_applied=applied, patches_skipped=skipped)
