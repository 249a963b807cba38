"""Sizes a window by the provider's last count, so that the provider need not be asked again.

Only Anthropic's API can count Claude's tokens, but each reply says how many its request had. The
next request differs from that one by a few new messages, and now and then by a step of old ones.
Only those have to be estimated, and a margin covers the estimate's error.
"""

from dataclasses import dataclass
from typing import Any

from tokseam._window.history import History
from tokseam._window.notes import Measurement, Shape

# A provider adds tokens of its own to a request, which would distort the ratio of a short one. So
# the ratio is taken as if both the count and the estimate had this many tokens more.
_SMOOTHING_TOKENS = 1000
# New text may have twice the tokens that its bytes suggest. But so wide a margin on a long text
# would empty the window. So past this share of the budget, the margin is only the next share of it.
_WIDE_MARGIN_LIMIT = 0.1
_NARROW_MARGIN = 0.25
_DROPPED_MARGIN = 0.15  # Dropped text may have had this share fewer tokens than we think.
_LEAST_MARGIN = 0.01  # A share of the budget, for the markers around new messages.
# New text past this share of the budget is worth a request for a count, once in so many calls.
_WORTH_A_COUNT = 0.05
CALLS_BETWEEN_COUNTS = 12
# An estimate allows 3.5 bytes for a token. Even base64 has more than a third of that.
_MOST_ERROR_OF_ESTIMATE = 3


@dataclass(frozen=True)
class Extrapolation:
    """Works out a window's tokens as the provider counts them.

    Args:
        unmeasured_from: The index of the first message that has come since the measurement.
    """

    history: History[Any]
    measured: Measurement
    unmeasured_from: int
    budget: int

    def likely_tokens(self, shape: Shape) -> int:
        """Returns the best guess."""
        added, dropped = self._changes(shape)
        return round(self.measured.tokens + added - dropped)

    def most_tokens(self, shape: Shape) -> int:
        """Returns the best guess with a margin for its error."""
        added, dropped = self._changes(shape)
        wide_margin = min(added, _WIDE_MARGIN_LIMIT * self.budget)
        margin = max(wide_margin, _NARROW_MARGIN * added) + _DROPPED_MARGIN * dropped
        margin += _LEAST_MARGIN * self.budget
        return round(self.measured.tokens + added - dropped + margin)

    def is_in_doubt(self, shape: Shape) -> bool:
        """Tells whether so much of this window is new that only a count can show if it fits."""
        added, _ = self._changes(shape)
        is_much = added > _WORTH_A_COUNT * self.budget
        return is_much and self.most_tokens(shape) + added > self.budget

    def _changes(self, shape: Shape) -> tuple[float, float]:
        """Returns the tokens that the window has gained since the measurement, and has lost."""
        tokens, estimate = self.measured
        ratio = (tokens + _SMOOTHING_TOKENS) / (estimate + _SMOOTHING_TOKENS)
        growth = self.history.estimate(shape) - estimate
        added = max(growth, self.history.estimate_from(self.unmeasured_from, shape), 0)
        return added * ratio, (added - growth) * ratio


def surely_fits(estimate: int, budget: int) -> bool:
    """Tells whether a window is so short that it fits however the provider counts."""
    return estimate * _MOST_ERROR_OF_ESTIMATE + _SMOOTHING_TOKENS <= budget


def is_plausible(measured: Measurement) -> bool:
    """Tells a real count from the zero or the constant that some gateways report."""
    return measured.tokens * _MOST_ERROR_OF_ESTIMATE >= measured.estimate
