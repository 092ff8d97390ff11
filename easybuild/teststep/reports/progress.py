"""Progress for people: one live line on a terminal, plain lines now and then in a batch log."""

from __future__ import annotations

import itertools
import math
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from easybuild.teststep.journal.record import RunState
from easybuild.teststep.reports.text import make_printable, print_line
from easybuild.teststep.units import format_duration

_LIVE_INTERVAL = 0.25
# The gap between lines grows, so that a day's run leaves a log that one can read.
_FIRST_GAP, _LONGEST_GAP, _GAP_GROWTH = 10.0, 300.0, 1.2
_FAILURES_SHOWN = 50


class Progress:
    def __init__(self, write_line: Callable[[str], None] = print_line, live: bool | None = None) -> None:
        self._write_line = write_line
        self._live = bool(sys.stdout and sys.stdout.isatty()) if live is None else live
        self._gap = _LIVE_INTERVAL if self._live else _FIRST_GAP
        self._due = time.monotonic() + self._gap
        self._shown = False

    def say(self, text: str) -> None:
        self.clear()
        self._write_line(make_printable(text))

    def update(self, describe: Callable[[], str]) -> None:
        if time.monotonic() < self._due:
            return
        if self._live:
            self._draw(make_printable(describe())[: shutil.get_terminal_size().columns - 1])
        else:
            self.say(describe())
            self._gap = min(_LONGEST_GAP, self._gap * _GAP_GROWTH)
        self._due = time.monotonic() + self._gap

    def clear(self) -> None:
        if self._shown:
            self._draw("")

    def _draw(self, line: str) -> None:
        self._shown = bool(line)
        with suppress(OSError):
            print(f"\r\x1b[K{line}", end="", flush=True)


class Status(NamedTuple):
    elapsed: float
    seconds_left: float
    planned: int
    running_files: Sequence[str]
    waiting_slices: int


class RunProgress:
    """Prints a run's failures as they happen, and its progress. The status is only computed when it is shown."""

    def __init__(self, progress: Progress, state: RunState) -> None:
        self._progress = progress
        self._state = state
        self._named = 0

    def update(self, status: Callable[[], Status], is_testing: bool) -> None:
        self._name_failures()
        describe = self._describe_testing if is_testing else self._describe_listing
        self._progress.update(lambda: describe(status()))

    def _name_failures(self) -> None:
        for failure in self._state.attempt_failures[self._named : _FAILURES_SHOWN]:
            self._progress.say(f"{failure.outcome}: {failure.id}")
            self._named += 1

    def _describe_listing(self, status: Status) -> str:
        files = status.waiting_slices + len(status.running_files)
        return f"[{format_duration(status.elapsed)}] listing tests, {files} files to go"

    def _describe_testing(self, status: Status) -> str:
        done, failed = sum(self._state.attempt_counts.values()), len(self._state.attempt_failures)
        busy = ", ".join(itertools.islice(dict.fromkeys(status.running_files), 3))
        # Files that another runner runs add tests that were not planned.
        return (
            f"[{format_duration(status.elapsed)}] {done}/{max(done, status.planned)} tests, {failed} failed, "
            f"about {format_duration(max(1, math.ceil(status.seconds_left)))} left; running {busy or 'nothing'}"
        )
