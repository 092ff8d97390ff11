"""Keeps two runs out of one directory, also where `flock` fails or works on one node only, as on Lustre and NFS.

Each run first creates its own file there, and withdraws if the file of another run is alive. On the same node, a run
is alive while its process exists. Seen from another node, a run is alive while it keeps updating its file.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import random
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.targets.hardware import read_or_empty

_STEM = ".run-"
_BEAT = 1.0
SILENCE = 30.0
_TRIES = 3


class DirectoryLock:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own = folder / f"{_STEM}{_identify_node()}-{os.getpid()}-{_read_start_time(os.getpid())}"
        self._checked = time.monotonic()

    def __enter__(self) -> DirectoryLock:
        with ExitStack() as stack:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self._folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
                stack.callback(os.close, descriptor)
                stack.callback(self._release)
                is_ours = _flock(descriptor) and self._claim()
            except OSError as error:
                raise InputError(
                    f"{self._folder} cannot be written ({error.strerror}). Choose another --output-dir."
                ) from None
            if not is_ours:
                raise InputError(f"Another run is writing to {self._folder}. Wait, or choose another --output-dir.")
            done = threading.Event()
            threading.Thread(target=self._beat, args=(done,), daemon=True).start()
            stack.callback(done.set)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    def check_held(self) -> None:
        """Raise InputError if the lock is lost, as when another node mistook a long suspension for the run's end."""
        if time.monotonic() - self._checked > _BEAT:
            if not self._own.exists():
                raise InputError(f"{self._folder} was removed, or taken over by another run. Run the tests again.")
            self._checked = time.monotonic()

    def _claim(self) -> bool:
        for _ in range(_TRIES):
            self._own.touch()
            if not any(_is_alive(path) for path in self._folder.glob(f"{_STEM}*") if path != self._own):
                return self._own.exists()
            self._release()
            time.sleep(random.uniform(0, 0.2))  # Two that start together both withdraw.
        return False

    def _release(self) -> None:
        with suppress(OSError):
            self._own.unlink()

    def _beat(self, done: threading.Event) -> None:
        while not done.wait(_BEAT):
            with suppress(OSError):
                os.utime(self._own)


def _flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _identify_node() -> str:
    """Return a name for the set of processes whose ids we can look up."""
    names = (read_or_empty(Path("/proc/sys/kernel/random/boot_id")), os.readlink("/proc/self/ns/pid"), os.uname()[1])
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


def _read_start_time(pid: object) -> str:
    """Return the start time, which tells a process from a later one with the same id. Return "" if it has ended."""
    fields = read_or_empty(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else ""


def _is_alive(path: Path) -> bool:
    """Return True if the run that made this file is still running. Otherwise remove the file."""
    node, _, process = path.name.removeprefix(_STEM).partition("-")
    pid, _, started = process.partition("-")
    try:
        # /proc may hide the processes of other users.
        is_visible = node == _identify_node() and path.stat().st_uid == os.getuid()
        if _read_start_time(pid) == started if is_visible else _is_beating(path):
            return True
        path.unlink()
    except FileNotFoundError:
        pass
    return False


def _is_beating(path: Path) -> bool:
    def last_beat() -> int:
        with open(path, "rb") as file:  # Opening it makes NFS ask the server.
            return os.fstat(file.fileno()).st_mtime_ns

    # The clocks of two nodes may differ, so only a change counts.
    first, end = last_beat(), time.monotonic() + SILENCE
    while time.monotonic() < end:
        time.sleep(_BEAT / 4)
        if last_beat() != first:
            return True
    return False
