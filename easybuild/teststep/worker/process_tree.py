"""Finding and ending every descendant of a process, including those that detached themselves."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PAGE_MB = os.sysconf("SC_PAGE_SIZE") / 2**20
# A process stuck in the kernel (a dead file server or GPU) ignores even SIGKILL.
_KILL_PATIENCE = 2.0


class Entry(NamedTuple):
    pid: int
    parent: int
    zombie: bool


def adopt_orphans(adopt: bool = True) -> None:
    """Have orphaned descendants become our children instead of init's, so that they can still be found."""
    _prctl(_PR_SET_CHILD_SUBREAPER, int(adopt))


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def read_process_table() -> dict[int, list[Entry]]:
    table: dict[int, list[Entry]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].split()
            # A main thread that has left shows as a zombie while the other threads run on.
            zombie = fields[0] == b"Z" and int(fields[17]) <= 1
            entry = Entry(int(name), int(fields[1]), zombie)
        except (OSError, IndexError):
            continue
        table.setdefault(entry.parent, []).append(entry)
    return table


def list_descendants(
    root: int, table: dict[int, list[Entry]] | None = None, spare: Collection[int] = ()
) -> list[Entry]:
    """Return all descendants of `root`, parents first, without the processes in `spare` and their descendants."""
    table = read_process_table() if table is None else table
    found = [entry for entry in table.get(root, ()) if entry.pid not in spare]
    for entry in found:
        found.extend(child for child in table.get(entry.pid, ()) if child.pid not in spare)
    return found


def read_private_mb(pid: int) -> float:
    """Return resident memory without the mapped libraries, which all processes share."""
    try:
        with open(f"/proc/{pid}/statm", "rb") as statm:
            _, resident, shared, *_ = statm.read().split()
    except (OSError, ValueError):
        return 0.0
    return (int(resident) - int(shared)) * _PAGE_MB


def send_signal(entries: Iterable[Entry], number: int) -> None:
    for entry in entries:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(entry.pid, number)


def end_descendants(grace: float, spare: Collection[int] = ()) -> bool:
    """Send SIGTERM, and SIGKILL after `grace` seconds. Return whether anything was alive. The caller reaps."""

    def alive() -> list[Entry]:
        return [entry for entry in list_descendants(os.getpid(), spare=spare) if not entry.zombie]

    first = remaining = alive()
    send_signal(remaining, signal.SIGTERM)
    kill_time = time.monotonic() + grace
    while remaining and time.monotonic() < kill_time + _KILL_PATIENCE:
        if time.monotonic() >= kill_time:
            send_signal(remaining, signal.SIGKILL)
        time.sleep(0.02)
        remaining = alive()
    return bool(first)
