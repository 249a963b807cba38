"""Python runs this at start-up under `tokseam run`, in the app and in each process it starts.

That may be a Python from another environment, which is older than ours or has no tokseam. So this
file must run without either.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec


def _start() -> None:
    # The app gets the path that it would have had, on which any other `sitecustomize` comes first.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    setting = os.environ.get("TOKSEAM_RUN")
    try:
        if setting:
            _install(setting)
    finally:
        _run_hidden_sitecustomize()


def _install(setting: str) -> None:
    """Installs tokseam if this Python has it. If not, only the app's first process says so."""
    if sys.version_info >= (3, 11) and find_spec("tokseam"):
        from tokseam._cli import plan

        plan.install_from_environment(setting)
    elif setting.endswith(" " + str(os.getpid()) + "]"):  # The plan ends in `first_pid`.
        sys.stderr.write("tokseam: not installed for " + sys.executable + ", so not used.\n")


def _run_hidden_sitecustomize() -> None:
    """Gives way to the module of this name that Python would otherwise have run."""
    ours = sys.modules.pop(__name__)
    if find_spec(__name__) is None:
        sys.modules[__name__] = ours  # The import that is under way expects to find it there.
        return
    import_module(__name__)
    # It may have put itself first on PYTHONPATH, which would hide us from workers.
    launchers = sys.modules.get("tokseam._cli.launchers")
    if launchers:
        launchers.keep_startup_first(os.environ)


if __name__ == "sitecustomize":
    _start()
