"""Speed ratios with confidence intervals, from times that were taken in pairs."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FASTER, SLOWER, NO_DIFFERENCE = "faster", "slower", "no difference"
# For all intervals of a run together. At 95% each, one row in twenty would show a false difference.
CONFIDENCE = 0.95
# A library's address in memory can change its speed by this factor, in the same way in every round.
MARGIN = 1.02
FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Ratio:
    """Speed relative to the baseline: above 1 is faster."""

    ratio: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return FASTER if self.low > MARGIN else SLOWER if self.high < 1 / MARGIN else NO_DIFFERENCE


def log_ratios(baseline: Sequence[float], other: Sequence[float]) -> list[float]:
    """Return the log of the speed ratio for each common round. Load that lasts a whole round cancels out."""
    return [math.log(before / after) for before, after in zip(baseline, other)]


def estimate(logs: Sequence[float], comparisons: int) -> Ratio:
    """Return Student's interval around the geometric mean, with the Bonferroni correction for `comparisons`."""
    mean = statistics.fmean(logs)
    quantile = t_quantile(1 - (1 - CONFIDENCE) / comparisons, len(logs) - 1)
    reach = min(quantile * statistics.stdev(logs) / math.sqrt(len(logs)), 100)
    return Ratio(math.exp(mean), math.exp(mean - reach), math.exp(mean + reach))


@functools.cache
def t_quantile(coverage: float, freedom: int) -> float:
    """Return the t for which Student's distribution has the probability `coverage` between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _coverage(angle, freedom) < coverage else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _coverage(angle: float, freedom: int) -> float:
    """Return Student's probability within t = sqrt(freedom) * tan(angle), as a finite series in the cosine."""
    is_odd = freedom % 2
    series, term = 0.0, math.cos(angle) if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if is_odd else series
