"""A log that stays small, however much a test prints."""

from __future__ import annotations

import contextlib
import os

# The test process writes this marker before each test. If a read splits it, two sections only become one.
SECTION = b"\x1e\x1enext test\x1e\x1e"
# A section that starts with this, a path and a zero byte goes to another log, and so do all that follow.
NEW_LOG = b"\x1enext log\x1e"

_KEPT_PER_END = 256 * 1024
_GENEROUS_TOTAL = 16 * 2**20
_KEPT_PER_END_LATER = 4 * 1024
_MAX_TOTAL = 64 * 2**20
_RECENT = 8 * 1024


class BoundedLog:
    """Keeps the start and the end of each section.

    A section is appended in one piece, so that processes which share a test file can share its log.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._written = 0
        self.recent = b""
        self.sections = 0
        self._start_section()

    def _start_section(self) -> None:
        self._limit = _KEPT_PER_END if self._written < _GENEROUS_TOTAL else _KEPT_PER_END_LATER
        self._room = self._limit
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def feed(self, data: bytes) -> None:
        first, *others = data.split(SECTION)
        self._add(first)
        ended = bytearray()
        for part in others:
            ended += self._take_section()
            self.recent = b""
            if part.startswith(NEW_LOG):
                self._write(ended)
                path, _, part = part[len(NEW_LOG) :].partition(b"\0")
                self._path, self._written, ended = os.fsdecode(path), 0, bytearray()
            self._add(part)
        self.sections += len(others)
        self._write(ended)

    def _add(self, data: bytes) -> None:
        self.recent = (self.recent + data[-_RECENT:])[-_RECENT:]
        taken = min(self._room, len(data))
        self._room -= taken
        self._head += data[:taken]
        self._tail += data[taken:]
        excess = len(self._tail) - self._limit
        if excess > 0:
            del self._tail[:excess]
            self._dropped += excess

    def flush(self) -> None:
        """Write what is certain to be kept, so that a slow test can be watched."""
        self._write(self._head)
        self._head = bytearray()

    def end_section(self) -> None:
        self._write(self._take_section())

    def _take_section(self) -> bytearray:
        gap = b"\n[... %d bytes left out ...]\n" % self._dropped if self._dropped else b""
        section = self._head + gap + self._tail
        self._start_section()
        return section

    def _write(self, data: bytearray) -> None:
        if not data or self._written >= _MAX_TOTAL:
            return
        is_first = not self._written
        self._written += len(data)
        if self._written >= _MAX_TOTAL:
            data += b"\n[... this log is full; messages of failures are in the report ...]\n"
        # A full disk must not keep us from ending the processes.
        with contextlib.suppress(OSError):
            if is_first:
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with open(self._path, "ab", buffering=0) as log:
                log.write(data)
