"""Decides which groups go first when time is limited."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from easybuild.teststep.planning.timings import FileTimings

# The rest of the time allows for tests that are slower than before.
_SHARE_TO_PLAN = 0.85
# A test is long if it takes these seconds, and this share of the time of one worker.
_LONG_SECONDS, _LONG_SHARE = 1.0, 0.1


@dataclass(frozen=True)
class Cost:
    # Summed over all workers.
    work: float = 0.0
    # The longest piece that cannot be split.
    longest: float = 0.0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.work + other.work, max(self.longest, other.longest))

    def seconds(self, workers: int) -> float:
        return max(self.work / workers, self.longest)


def choose_fitting(costs: Mapping[str, Cost], seconds: float, workers: int) -> Sequence[str]:
    """Return the groups that fit into the time, in order. Skip a group that is too long, and try later ones."""
    chosen = []
    total = Cost()
    for name, cost in costs.items():
        if (total + cost).seconds(workers) <= seconds:
            chosen.append(name)
            total += cost
    return chosen


def choose_tests_that_fit(names: Sequence[str], timings: FileTimings, seconds: float, workers: int) -> Sequence[str]:
    """Return as many of the tests as fit into the time, in their order. Return all if none has a timing."""
    if not timings.tests:
        return names
    typical = timings.typical_seconds
    estimates = {name: timings.seconds(name) if name in timings.tests else typical for name in names}
    quickest_first = {name: Cost(each, each) for name, each in sorted(estimates.items(), key=lambda pair: pair[1])}
    chosen = set(choose_fitting(quickest_first, seconds * _SHARE_TO_PLAN, workers))
    return [name for name in names if name in chosen]


def find_long_tests(names: Sequence[str], timings: FileTimings, workers: int) -> Sequence[str]:
    """Return the tests that would delay the end if they started late, the longest first."""
    if workers == 1:
        return []
    limit = max(_LONG_SECONDS, _LONG_SHARE * sum(timings.estimates(names)) / workers)
    return sorted((name for name in names if timings.seconds(name) > limit), key=timings.seconds, reverse=True)
