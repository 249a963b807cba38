"""Python runs this at start-up under `tokseam run`, in the app and in each process it starts."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec


def _install(setting: str) -> None:
    from tokseam._cli import plan

    plan.install_from_environment(setting)


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    setting = os.environ.get("TOKSEAM_RUN")
    try:
        # The app may start a Python from another environment, which has no tokseam.
        if setting and sys.version_info >= (3, 11) and find_spec("tokseam"):
            _install(setting)
        elif setting and setting.endswith(" " + str(os.getpid()) + "]"):
            sys.stderr.write("tokseam: not installed for " + sys.executable + ", so not used.\n")
    finally:
        # Give way to the module of this name that Python would otherwise have run.
        ours = sys.modules.pop(__name__)
        if find_spec(__name__) is None:
            sys.modules[__name__] = ours
        else:
            import_module(__name__)
            # It may have put itself first on PYTHONPATH, which would hide us from workers.
            launchers = sys.modules.get("tokseam._cli.launchers")
            if launchers:
                launchers.keep_startup_first(os.environ)


if __name__ == "sitecustomize":
    _start()
