"""Small building blocks that every other layer may use, and that import no third-party library.

Each can be read by itself. Read `forks` before you add a lock anywhere in tokseam.

| Module | Job |
|---|---|
| `thresholds` | The sizes at which tokseam changes its way of working, each with its reason. |
| `checks` | Checks the arguments of public functions, and imports optional libraries. |
| `digest` | The hash behind fingerprints. |
| `attached` | Keeps a value for another library's object, for as long as that lives. |
| `lazy` | Exports names without importing them until they are used. |
| `forks`, `threads` | Locks and threads that are safe when the process forks or exits. |
"""
