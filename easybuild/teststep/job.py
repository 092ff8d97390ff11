"""A job: one process that runs tests of one file. A driver uses the job to start that process."""

from __future__ import annotations

import math
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from easybuild.teststep.events import Event, Exited, Waiting
from easybuild.teststep.lists.choice import FileChoice
from easybuild.teststep.processes.clock import Clock, Timeouts
from easybuild.teststep.processes.parking import Parking
from easybuild.teststep.processes.pool import Message, Process
from easybuild.teststep.processes.session import Session
from easybuild.teststep.results import AT_EXIT, AT_IMPORT
from easybuild.teststep.stopwatch import STOPWATCH


class TestQueue(Protocol):
    waiting: deque[str]

    @property
    def timings(self) -> Any:
        """The recorded times of the file's tests, as planning/timings.py has them."""

    def begin_next(self, now: float) -> str: ...


@dataclass(eq=False)
class Job:
    session: Session
    # The file, its group, and what the group selects of it.
    choice: FileChoice
    # The scheduler may move the end of `queue.waiting` to another job at any time.
    queue: TestQueue
    # All tests of the file that are planned for the group.
    planned: Sequence[str]
    log: Path
    # The limit on threads, or None for no limit.
    threads: int | None
    # The variables that choose the GPUs which the process may use.
    gpu_variables: Mapping[str, str]
    # Texts that the names of tests must not show.
    secrets: list[str]
    # True if the file is only loaded, to learn its tests.
    is_listing: bool
    is_retry: bool
    # True if no optimisation may be used, because a failure has to be confirmed.
    is_plain: bool
    clock: Clock
    timeouts: Timeouts
    # None if the process must not wait for a later job.
    parking: Parking | None
    # How many tests may run at once in a job that has the machine to itself.
    slots: int = 1
    # Is set from the start if an earlier job has passed its process on.
    process: Process | None = None
    # Returns True if the process should wait for another file, now that this job has no more tests. It takes
    # the megabytes that the process has for itself.
    may_pass_on: Callable[[int], bool] = field(default=lambda _: False)

    def __post_init__(self) -> None:
        # The running test, or the phase outside any test.
        self.doing = AT_IMPORT
        self.started_at = self.clock.now
        # How long the run had been suspended when the running test began.
        self.suspended_before = 0.0
        self.limits_silence = False
        # True if the driver also gets a message at regular intervals.
        self.wants_ticks = False
        self._allow(self.timeouts.server)

    def begin_loading(self) -> None:
        """Start the time limit for loading the file, once the process is up."""
        self.started_at = self.clock.now
        self._allow(max(3 * self._test_limit, self.timeouts.least_for_import))

    def begin_test(self, default_limit: float | None = None) -> str:
        """Take the next test from the queue, start its time limit, and return its name."""
        self.doing, self.suspended_before = self.queue.begin_next(self.clock.now), STOPWATCH.stopped_seconds
        self._allow(self.choice.group.timeout or default_limit or self.timeouts.test)
        return self.doing

    def begin_many(self) -> None:
        """Leave the order and the time limits of the tests to the driver, which yields `Reported` for each."""
        self.doing, self.wants_ticks = AT_EXIT, True
        self._allow(math.inf)

    @property
    def is_stopped(self) -> bool:
        return self.process is not None and self.process.stopped_at is not None

    def begin_exit(self) -> None:
        """Start the time limit for the process to exit after its last test."""
        self.doing = AT_EXIT
        self._allow(min(self.timeouts.exit, max(self._test_limit, self.timeouts.least_for_import)))

    def start_command(self, argv: Sequence[str], variables: Mapping[str, str], folder: Path) -> None:
        """Start a program in the target. Its output goes to the file's log."""
        self.process = self.session.pool.start_command(argv, variables, folder, self.log)

    def receive(self) -> Generator[Event, Message, Message]:
        """Wait for the next message of the process. Call it with `yield from`."""
        return (yield Waiting())

    def wait_for_exit(self, limits_silence: bool = False) -> Generator[Event, Message, Exited]:
        """Wait until a program that is one test has ended. Call it with `yield from`, and yield what it returns.

        With `limits_silence`, the time limit starts again whenever the program prints something.
        """
        self.limits_silence = limits_silence
        while (message := (yield from self.receive()))["event"] != "exit":
            if limits_silence and message["event"] == "output":
                self._allow(self.limit)
        return Exited(message["code"], message["output"], is_outcome=True)

    def read_output(
        self, argv: Sequence[str], variables: Mapping[str, str], folder: Path
    ) -> Generator[Event, Message, tuple[Exited, str]]:
        """Run a program, and return its end and its whole standard output. Call it with `yield from`."""
        with tempfile.NamedTemporaryFile("r", dir=self.session.scratch, errors="replace") as output:
            self.start_command(["sh", "-c", 'exec "$@" > "$0"', output.name, *argv], variables, folder)
            return (yield from self.wait_for_exit()), output.read()

    def park(self, key: Hashable, size_mb: int) -> None:
        """Keep the process that has listed the file for a later job, or end it if there is no room."""
        if self.process and not (self.parking and self.parking.add(key, self.process, size_mb)):
            self.session.pool.stop(self.process)

    def unpark(self, key: Hashable) -> bool:
        """Take over the process that was parked with this key. Return False if there is none."""
        self.process = self.parking.take(key) if self.parking else None
        return self.process is not None

    @property
    def _test_limit(self) -> float:
        return self.choice.group.timeout or self.timeouts.test

    def _allow(self, seconds: float) -> None:
        self.limit, self.deadline = seconds, self.clock.now + seconds
