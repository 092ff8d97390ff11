"""Keeps processes that have listed their file until its tests are due, so that the file is loaded only once."""

from __future__ import annotations

from collections.abc import Hashable

from easybuild.teststep.processes.pool import Pool, Process

# Each waiting process keeps the test objects of a file in memory, and uses one of our 256 open files.
_MOST_PROCESSES, _MOST_MB, _LARGE_FILE_MB = 200, 12_000, 250
_PROCESSES_PER_POSSIBLE_WORKER = 4


class Parking:
    def __init__(self, pool: Pool, memory_mb: int, max_workers: int) -> None:
        self._pool = pool
        self._room_mb = min(_MOST_MB, memory_mb // 4)
        self._places = min(_MOST_PROCESSES, max_workers * _PROCESSES_PER_POSSIBLE_WORKER)
        # Each with its size in megabytes.
        self._parked: dict[Hashable, tuple[Process, int]] = {}

    def add(self, key: Hashable, process: Process, size_mb: int) -> bool:
        """Return False if there is no room for the process. A size of 0 is unknown."""
        size_mb = size_mb or _LARGE_FILE_MB
        has_room = size_mb + sum(size for _, size in self._parked.values()) <= self._room_mb
        if has_room and len(self._parked) < self._places:
            self._parked[key] = process, size_mb
        return key in self._parked

    def take(self, key: Hashable) -> Process | None:
        return self._parked.pop(key, (None, 0))[0]

    def forget(self, ended: Process) -> None:
        self._parked = {key: parked for key, parked in self._parked.items() if parked[0] is not ended}

    def end_all(self) -> None:
        while self._parked:
            self._pool.stop(self._parked.popitem()[1][0])
