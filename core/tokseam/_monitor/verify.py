"""The `verify` option: which calls are checked against the stock library, and what is said."""

import logging
import random

from tokseam._counters import Counters

_chance = random.Random()  # Our own, so that a seeded program draws the same numbers as without us.


def is_due(share: float) -> bool:
    """Whether this call is one of the share that gets checked."""
    return share > 0 and _chance.random() < share


def report_mismatch(counters: Counters, subject: str) -> None:
    """Count and log a wrong result. `subject` describes it, and holds none of its text."""
    counters.mismatches += 1
    logging.getLogger("tokseam").error(
        "%s differed from the reference's. The reference's answer was returned, and nothing of "
        "this kind is reused any more. Please report this.",
        subject,
    )
