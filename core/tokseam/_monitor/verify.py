"""The `verify` option, which checks a random share of the results against the stock library."""

import logging
import random
from typing import Protocol

from tokseam._counters import Counters

# This generator is our own, so that a seeded program draws the same numbers as without tokseam.
_chance = random.Random()


class Reuser(Protocol):
    """Anything that answers from what it remembers, and can be told to stop for good."""

    @property
    def reuses(self) -> bool: ...

    def stop_reuse(self) -> None: ...


class Verifier:
    """Picks the calls to check for one user of tokseam, and deals with a wrong result.

    The caller asks `is_due`, and if so computes the stock library's answer too. It passes both to
    `check`, and returns the stock library's.

    Args:
        share: The share of calls to check, from 0 to 1.
        counters: Where mismatches are counted.
    """

    def __init__(self, share: float, counters: Counters) -> None:
        self.share = share
        self._counters = counters

    def is_due(self) -> bool:
        """Tells whether this call is one of the share that gets checked."""
        return self.share > 0 and _chance.random() < self.share

    def check(self, ours: object, expected: object, source: Reuser, subject: str) -> bool:
        """Tells whether our result is right. If not, nothing more is reused from its `source`.

        `subject` describes the result for the log, and must hold none of the user's text.
        """
        if ours == expected:
            return True
        if source.reuses:  # Otherwise an earlier result, as of the same batch, has said it all.
            source.stop_reuse()
            self._counters.mismatches += 1
            logging.getLogger("tokseam").error(
                "%s differed from the reference's. The reference's answer was returned, and "
                "nothing of this kind is reused any more. Please report this.",
                subject,
            )
        return False


class ReuseSwitch:
    """The simplest `Reuser`: a flag, for a cache that has nothing to clean up."""

    def __init__(self) -> None:
        self.reuses = True

    def stop_reuse(self) -> None:
        self.reuses = False
