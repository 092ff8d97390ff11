"""A clock that stands still while this process is stopped, as when a batch system suspends the job."""

from __future__ import annotations

import threading
import time

_TICK = 0.2
_SHORTEST_STOP = 1.0


class _Stopwatch:
    """Detects a stop as a gap in a thread's ticks. A frozen cgroup gets no signal; slow I/O leaves no gap."""

    def __init__(self) -> None:
        self.stopped_seconds = 0.0
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._last = self._last_cpu = 0.0

    def now(self) -> float:
        last, stopped, now = self._last, self.stopped_seconds, time.monotonic()
        if now - last < _TICK / 2:
            return now - stopped  # This is called many times for each test.
        with self._lock:
            now, cpu = time.monotonic(), time.process_time()
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._tick, daemon=True)
                self._thread.start()
            # A long call that holds the GIL leaves a gap too, but it uses the processor.
            elif (gap := now - self._last - (cpu - self._last_cpu)) > _SHORTEST_STOP:
                self.stopped_seconds += gap - _TICK
            self._last, self._last_cpu = now, cpu
            return now - self.stopped_seconds

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self.now()


STOPWATCH = _Stopwatch()
