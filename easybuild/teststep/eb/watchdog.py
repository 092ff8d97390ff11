"""A time limit on processes that someone else starts and waits for, as an easyblock's test step does."""

from __future__ import annotations

import gc
import math
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from easybuild.teststep.stopwatch import STOPWATCH
from easybuild.teststep.worker import process_tree

_TERM_GRACE = 2.0
_REAP_INTERVAL = 1.0
_INTERVAL_WHEN_OVERDUE = 0.05


class Watchdog:
    """Ends processes at a limit. Its time adds up over all the stretches that it watches."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        # Whether it ended a process in the latest stretch.
        self.expired = False
        self._used = 0.0
        self._since: float | None = None
        self._is_paused = False

    @property
    def is_watching(self) -> bool:
        return self._since is not None

    @property
    def time_left(self) -> float:
        running = 0.0 if self._since is None else STOPWATCH.now() - self._since
        return math.inf if self.limit is None else self.limit - self._used - running

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Once time is up, end every descendant that was started within."""
        spare = {entry.pid for entry in process_tree.descendants(os.getpid())}
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(done, spare), daemon=True)
        self.expired, self._since = False, (start := STOPWATCH.now())
        process_tree.adopt_orphans()
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            if self.expired:
                process_tree.end_descendants(0, spare)
            process_tree.adopt_orphans(False)
            _reap(_zombies() - spare)
            self._used, self._since = self._used + STOPWATCH.now() - start, None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the processes to the engine, which keeps to the limit by itself. That time still counts."""
        start, self._is_paused = STOPWATCH.now(), True
        try:
            yield
        finally:
            self._is_paused = False
            if not self.is_watching:
                self._used += STOPWATCH.now() - start

    def _watch(self, done: threading.Event, spare: set[int]) -> None:
        earlier: set[int] = set()
        handled = set(spare)
        while not done.wait(min(_REAP_INTERVAL, max(self.time_left, _INTERVAL_WHEN_OVERDUE))):
            if self._is_paused:
                continue
            if self.time_left <= 0 and any(
                not entry.zombie for entry in process_tree.descendants(os.getpid(), spare=spare)
            ):
                self.expired = True
                process_tree.end_descendants(_TERM_GRACE, spare)
            # A test may wait for its daemon to be gone. Twice seen, a zombie is not one that Popen is about to own.
            zombies = _zombies()
            _reap(zombies & earlier - handled)
            earlier, handled = zombies, spare | (zombies & earlier)


def _zombies() -> set[int]:
    return {entry.pid for entry in process_tree.children_by_parent().get(os.getpid(), ()) if entry.zombie}


def _reap(pids: set[int]) -> None:
    """Reap the orphans that we adopted. Leave Popen's own children alone, or it would report exit code 0 for them."""
    if pids:
        owned = {getattr(each, "pid", None) for each in gc.get_objects() if issubclass(type(each), subprocess.Popen)}
        for pid in pids - owned:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
