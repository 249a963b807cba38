"""Carries the options of `tokseam run` to each Python process of an app, and acts on them there.

They travel as a JSON array in the variable `TOKSEAM_RUN`, which child processes inherit.
"""

import json
import os
from collections.abc import MutableMapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tokseam._cli import files
from tokseam._cli.python_commands import RUN_VARIABLE
from tokseam._errors import InvalidInput
from tokseam._options import Options

if TYPE_CHECKING:
    from tokseam._install.report import Reporter


class RunPlan(NamedTuple):
    """What each process needs in order to install tokseam and to take part in the report."""

    options: Options  # Its `preload` is empty, as a variable has room only for the files' names.
    preload_files: list[str]
    modules: list[str]  # The integrations' patch modules. Finding them is slow, so `run` does it.
    window_step: float | None  # None unless a stable window was asked for.
    report: bool
    report_every: float | None
    prompts: bool
    prompts_file: str | None  # An absolute path.
    show_text: bool
    temporary_folder: str | None  # Where the meters' folder goes, if there is to be a report.
    # The app's first Python process fills in these two, and prints the report for all.
    # An exec keeps the process id, so the program that a launcher becomes takes over.
    reporter_pid: int | None
    meter_folder: str | None
    # This must stay last, where `sitecustomize` finds it in a Python that has no tokseam.
    first_pid: int


def install_from_environment(setting: str) -> None:
    """Installs tokseam in this process, as the plan in the variable says."""
    # These are imported here, as the process that only makes the plan needs none of them.
    from tokseam._cli import launchers
    from tokseam._install.installation import installation

    plan = _with_reporter(RunPlan(*json.loads(setting)))
    reporter = None
    if plan.meter_folder:
        _start_measuring(plan, plan.meter_folder)
        if plan.reporter_pid == os.getpid():
            reporter = _start_reporting(plan, plan.meter_folder)
    launchers.follow(partial(_before_exec, plan, reporter))
    # JSON has turned the options into a plain list.
    options = Options(*plan.options)._replace(preload=_read_preloads(plan.preload_files))
    installation.start(options, plan.modules, plan.window_step)


def _start_measuring(plan: RunPlan, folder: str) -> None:
    """Has this process keep in the folder what the reports need, and no more than that."""
    from tokseam._install import stats
    from tokseam._monitor import meter

    if plan.report or plan.report_every:
        meter.current = meter.Meter(folder, stats)
    if plan.prompts:
        from tokseam._prompts import workers

        workers.start(folder, show_text=plan.show_text)


def _start_reporting(plan: RunPlan, folder: str) -> "Reporter":
    """Has this process print the reports for all of the app's processes."""
    from tokseam._install.report import Reporter
    from tokseam._monitor import meter

    publish = None
    if plan.prompts:
        from tokseam._cli import prompt_output

        publish = partial(prompt_output.publish, folder, plan.prompts_file)
    reporter = Reporter(folder, meter.current, has_summary=plan.report, publish_prompts=publish)
    reporter.start(plan.report_every)
    return reporter


def _read_preloads(names: list[str]) -> tuple[str, ...]:
    """Returns the files' texts. One that has gone since `run` read it must not stop a worker."""
    from tokseam._hooks.stock import warn

    texts = []
    for name in names:
        try:
            texts.append(files.read_text(name))
        except InvalidInput as error:
            warn(f"tokseam goes on without preloading {error}")
    return tuple(texts)


def _with_reporter(plan: RunPlan) -> RunPlan:
    """Makes this process the one that reports, if a report is wanted and no other has the job."""
    if plan.temporary_folder is None or plan.reporter_pid is not None:
        return plan
    # `tempfile` is avoided, as it would settle on a folder before the app can set TMPDIR.
    folder = os.path.join(plan.temporary_folder, f"tokseam-report-{os.urandom(8).hex()}")
    with suppress(OSError):  # Without it, the report still covers this process.
        os.mkdir(folder, 0o700)
    plan = plan._replace(reporter_pid=os.getpid(), meter_folder=folder)
    os.environ[RUN_VARIABLE] = json.dumps(plan)
    return plan


def _before_exec(
    plan: RunPlan,
    reporter: "Reporter | None",
    program: str,
    environment: MutableMapping[str, str],
    *,
    will_load: bool,
) -> None:
    """Ends the report now, unless the program that this process becomes will carry it on."""
    if reporter is None or plan.reporter_pid != os.getpid():
        return
    inherits_plan = environment.get(RUN_VARIABLE) == json.dumps(plan)
    if will_load and inherits_plan:
        return
    reporter.finish_early(program)
    if inherits_plan:  # A Python that the program starts will then report for itself.
        environment[RUN_VARIABLE] = json.dumps(plan._replace(reporter_pid=None, meter_folder=None))
