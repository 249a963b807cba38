"""What `tokseam run` tells each Python process of an app, through the environment."""

import json
import os
from typing import NamedTuple

from tokseam._cli import files
from tokseam._errors import InvalidInput
from tokseam._options import Options

VARIABLE = "TOKSEAM_RUN"


class Plan(NamedTuple):
    options: Options  # Without `preload`: a variable has room for the files' names alone.
    preload_files: list[str]
    modules: list[str]  # Finding the integrations is slow, so it is done once.
    meter_folder: str | None
    report: bool
    report_every: float | None
    first_pid: int  # Last, where a Python that has no tokseam can find it.


def carry_out(setting: str) -> None:
    """Install tokseam in this process, as the variable says."""
    # Here, as the process that only makes the plan needs none of it.
    from tokseam import _meter
    from tokseam._install import stats
    from tokseam._install.installation import installation
    from tokseam._stock import warn

    plan = Plan(*json.loads(setting))
    if plan.meter_folder:
        _meter.meter = _meter.Meter(plan.meter_folder, stats)
    if _meter.meter and (plan.report or plan.report_every):
        from tokseam._install import report

        report.start(_meter.meter, at_exit=plan.report, every=plan.report_every)
        # The first process prints for all, so those that it starts must not take its part.
        os.environ[VARIABLE] = json.dumps(plan._replace(report=False, report_every=None))
    texts = []
    for name in plan.preload_files:
        try:
            texts.append(files.read_text(name))
        except InvalidInput as error:
            warn(f"tokseam goes on without preloading {error}")
    installation.start(Options(*plan.options)._replace(preload=tuple(texts)), plan.modules)
