"""The time of a run, without the time in which it was suspended, and whether the run has to stop."""

from __future__ import annotations

import math
from dataclasses import dataclass

from easybuild.teststep.processes.signals import SIGNALS
from easybuild.teststep.stopwatch import STOPWATCH

TIME_LIMIT, INTERRUPTED, FAIL_FAST = "time limit", "interrupted", "fail-fast"


@dataclass(frozen=True)
class Timeouts:
    """The time limits in seconds that apply if a group has no `timeout`."""

    test: float = 600.0
    # Loading a file may take three times a test's limit, and at least this.
    least_for_import: float = 30.0
    # Importing a large package from a cold network file system.
    server: float = 600.0
    exit: float = 60.0


class Clock:
    def __init__(self, max_time: float | None) -> None:
        self.max_time = max_time
        # The part of the time limit that is reserved for writing the reports.
        self.reserve = 0.0
        # What the earlier attempts of a resumed run took.
        self.earlier_seconds = 0.0
        self._start = STOPWATCH.now()

    @property
    def elapsed(self) -> float:
        return STOPWATCH.now() - self._start

    @property
    def now(self) -> float:
        """The time in the journal, which continues through resumed attempts."""
        return self.earlier_seconds + self.elapsed

    @property
    def time_left(self) -> float:
        return math.inf if self.max_time is None else self.max_time - self.reserve - self.elapsed

    @property
    def stop_reason(self) -> str | None:
        if SIGNALS.received is not None:
            return INTERRUPTED
        return TIME_LIMIT if self.time_left <= 0 else None
