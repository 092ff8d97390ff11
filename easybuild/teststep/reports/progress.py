"""Progress for people: one live line on a terminal, plain lines now and then in a batch log."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress

_LIVE_INTERVAL = 0.25
# The gap between lines grows, so that a day's run leaves a log that one can read.
_FIRST_GAP, _LONGEST_GAP, _GAP_GROWTH = 10.0, 300.0, 1.2


def print_line(text: str) -> None:
    # A closed pipe or a full disk is no reason to lose a run.
    with suppress(OSError):
        print(text, flush=True)


def printable(text: str) -> str:
    """Test names and output may hold anything, terminal escapes too."""
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    encoding = getattr(sys.stdout, "encoding", None) or "ascii"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


class Progress:
    def __init__(self, write_line: Callable[[str], None] = print_line, live: bool | None = None) -> None:
        self._write_line = write_line
        self._live = sys.stdout.isatty() if live is None else live
        self._gap = _LIVE_INTERVAL if self._live else _FIRST_GAP
        self._due = time.monotonic() + self._gap
        self._shown = False

    def say(self, text: str) -> None:
        self.clear()
        self._write_line(printable(text))

    def update(self, describe: Callable[[], str]) -> None:
        if time.monotonic() < self._due:
            return
        if self._live:
            self._draw(printable(describe())[: shutil.get_terminal_size().columns - 1])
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
