"""What `tokseam run` tells each Python process of an app, through the environment."""

import json
import os
from collections.abc import MutableMapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tokseam._cli import files
from tokseam._cli.python_commands import VARIABLE
from tokseam._errors import InvalidInput
from tokseam._options import Options


class RunPlan(NamedTuple):
    options: Options  # Without `preload`: a variable has room for the files' names alone.
    preload_files: list[str]
    modules: list[str]  # Finding the integrations is slow, so it is done once.
    report: bool
    report_every: float | None
    temporary_folder: str | None  # Where the meters' folder goes, if there is to be a report.
    # The app's first Python process fills in these two, and prints the report for all.
    # An exec keeps the process id, so the program that a launcher becomes takes over.
    reporter_pid: int | None
    meter_folder: str | None
    first_pid: int  # Last, where a Python that has no tokseam can find it.


def install_from_environment(setting: str) -> None:
    """Install tokseam in this process, as the variable says."""
    # Here, as the process that only makes the plan needs none of it.
    from tokseam._cli import launchers
    from tokseam._hooks.stock import warn
    from tokseam._install import report, stats
    from tokseam._install.installation import installation
    from tokseam._monitor import meter

    plan = _with_reporter(RunPlan(*json.loads(setting)))
    if plan.meter_folder:
        meter.current = meter.Meter(plan.meter_folder, stats)
        if plan.reporter_pid == os.getpid():
            report.start(meter.current, at_exit=plan.report, every=plan.report_every)
    launchers.follow(partial(_before_exec, plan))
    texts = []
    for name in plan.preload_files:
        try:
            texts.append(files.read_text(name))
        except InvalidInput as error:
            warn(f"tokseam goes on without preloading {error}")
    installation.start(Options(*plan.options)._replace(preload=tuple(texts)), plan.modules)


def _with_reporter(plan: RunPlan) -> RunPlan:
    """Make this process the one that reports, if a report is wanted and no other has the job."""
    if plan.temporary_folder is None or plan.reporter_pid is not None:
        return plan
    # Not with `tempfile`, which would settle on a folder before the app can set TMPDIR.
    folder = os.path.join(plan.temporary_folder, f"tokseam-report-{os.urandom(8).hex()}")
    with suppress(OSError):  # Without it, the report still covers this process.
        os.mkdir(folder, 0o700)
    plan = plan._replace(reporter_pid=os.getpid(), meter_folder=folder)
    os.environ[VARIABLE] = json.dumps(plan)
    return plan


def _before_exec(
    plan: RunPlan, program: str, environment: MutableMapping[str, str], will_load: bool
) -> None:
    """End the report now, unless the program that this process becomes will carry it on."""
    from tokseam._install import report
    from tokseam._monitor import meter

    inherits_plan = environment.get(VARIABLE) == json.dumps(plan)
    if not meter.current or plan.reporter_pid != os.getpid() or (will_load and inherits_plan):
        return
    report.finish_early(meter.current, program, prints=plan.report)
    if inherits_plan:  # So that a Python which that program starts reports for itself.
        environment[VARIABLE] = json.dumps(plan._replace(reporter_pid=None, meter_folder=None))
