"""Decides which groups go first when time is limited."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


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
