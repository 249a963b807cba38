"""Sizes a window by the provider's last count, so that the provider need not be asked again.

Only Anthropic's API can count Claude's tokens, but each reply says how many its request had. The
next request differs from that one by a few new messages, and now and then by a step of old ones.
Only those have to be estimated, and a margin covers the estimate's error.
"""

from dataclasses import dataclass

from tokseam._window.notes import Measurement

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
# A token has at least a byte, and an estimate allows 3.5. The rest is for markers and escapes.
_MOST_TOKENS_PER_ESTIMATE = 4


@dataclass(frozen=True)
class Extrapolation:
    """Turns a window's estimate into tokens as the provider counts them, erring on the high side.

    Args:
        unmeasured: The estimate of the newest messages, which the measurement did not have.

    The provider counted 20,000 where we estimated 16,000. A result of about 500 has come since:

    >>> Extrapolation(Measurement(20_000, 16_000), 500, budget=24_000).tokens(16_500)
    21475
    """

    measured: Measurement
    unmeasured: int
    budget: int

    @property
    def ratio(self) -> float:
        """The provider's tokens for each one that we estimate."""
        tokens, estimate = self.measured
        return (tokens + _SMOOTHING_TOKENS) / (estimate + _SMOOTHING_TOKENS)

    def tokens(self, estimate: int) -> int:
        """Returns about the most tokens that the window with this estimate can have."""
        added, dropped = self._changes(estimate)
        wide_margin = min(added, _WIDE_MARGIN_LIMIT * self.budget)
        margin = max(wide_margin, _NARROW_MARGIN * added) + _DROPPED_MARGIN * dropped
        margin += _LEAST_MARGIN * self.budget
        return round(self.measured.tokens + added - dropped + margin)

    def is_in_doubt(self, estimate: int) -> bool:
        """Tells whether so much of this window is new that only a count can show if it fits."""
        added, _ = self._changes(estimate)
        is_much = added > _WORTH_A_COUNT * self.budget
        return is_much and self.tokens(estimate) + added > self.budget

    def _changes(self, estimate: int) -> tuple[float, float]:
        """Returns the tokens that the window has gained since the measurement, and has lost."""
        growth = estimate - self.measured.estimate
        added = max(growth, self.unmeasured)
        return added * self.ratio, (added - growth) * self.ratio


def surely_fits(estimate: int, budget: int) -> bool:
    """Tells whether a window is so short that it fits however the provider counts."""
    return estimate * _MOST_TOKENS_PER_ESTIMATE + _SMOOTHING_TOKENS <= budget


def is_plausible(measured: Measurement) -> bool:
    """Tells a real count from the zero or the constant that some gateways report."""
    return measured.tokens * _MOST_TOKENS_PER_ESTIMATE >= measured.estimate
