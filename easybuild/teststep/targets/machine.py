"""What the machine lacks or limits. Tests would fail because of it, and the installation would be blamed."""

from __future__ import annotations

import errno
import os
import resource
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.targets.environment import allows_programs
from easybuild.teststep.targets.hardware import list_cgroup_folders, read_number, read_or_empty

LOOPBACK, SHARED_MEMORY, PROGRAMS = "loopback", "shared memory", "programs"

# Threads count as processes. A test with several ranks starts the most.
_PROCESSES_PER_WORKER = 32
_PROCESSES_TO_BEGIN = 64
_OPEN_FILES = 256
_SHARED_BYTES = 16 * 2**20
# Limit: the option of `ulimit`, what it limits, and the value under which tests are likely to fail.
_MEMORY_LIMITS = {"RLIMIT_AS": ("-v", "virtual memory", 8 * 2**30), "RLIMIT_DATA": ("-d", "data memory", 8 * 2**30)}
_OTHER_LIMITS = {
    "RLIMIT_STACK": ("-s", "the stack", 2 * 2**20),
    "RLIMIT_FSIZE": ("-f", "the size of files", 2**28),
    "RLIMIT_CPU": ("-t", "processor time", 1200),
}


@dataclass(frozen=True)
class Machine:
    # For each thing that the machine lacks, the cause and the fix.
    lacks: Mapping[str, str] = field(default_factory=dict)
    max_workers: int = sys.maxsize
    memory_limits: Sequence[str] = ()
    other_limits: Sequence[str] = ()

    @property
    def warnings(self) -> list[str]:
        found = (*self.lacks.values(), *self.memory_limits, *self.other_limits)
        return [f"tests may fail because of this machine, whatever the installation: {each}" for each in found]


def check_machine(scratch: Path, limits: Mapping[str, Sequence[int]]) -> Machine:
    """Return the machine, or refuse it if no test could start reliably. `limits` replace this process's limits."""

    def limit(name: str) -> int:
        soft = (limits.get(name) or resource.getrlimit(getattr(resource, name)))[0]
        return sys.maxsize if soft == resource.RLIM_INFINITY else soft

    def too_low(table: Mapping[str, tuple[str, str, int]]) -> list[str]:
        return [
            f"the limit on {what} is low; raise it with `ulimit {option}`"
            for name, (option, what, least) in table.items()
            if limit(name) < least
        ]

    if (files := limit("RLIMIT_NOFILE")) < _OPEN_FILES:
        raise InputError(f"The limit on open files is {files}, and tests need {_OPEN_FILES}. Raise `ulimit -n`.")
    # Libraries start a thread for each core as they are imported.
    needed = _PROCESSES_TO_BEGIN + len(os.sched_getaffinity(0))
    free, setting = min(_count_free_processes(limit("RLIMIT_NPROC")), default=(sys.maxsize, ""))
    if free < needed:
        raise InputError(
            f"The process limit leaves room for {max(0, free)} more processes and threads, and tests need {needed}. "
            f"Raise {setting}."
        )
    lacks = {LOOPBACK: _check_loopback(), SHARED_MEMORY: _check_shared_memory(), PROGRAMS: _check_programs(scratch)}
    present = {name: cause for name, cause in lacks.items() if cause}
    return Machine(present, free // _PROCESSES_PER_WORKER, too_low(_MEMORY_LIMITS), too_low(_OTHER_LIMITS))


def count_memory_kills() -> int:
    """Return how many processes the kernel has killed for memory since it started."""
    return read_number(read_or_empty(Path("/proc/vmstat")), "oom_kill")


def _count_free_processes(user_limit: int) -> Iterator[tuple[int, str]]:
    """Yield the room that each limit leaves, with the limit's name."""
    for folder in list_cgroup_folders(Path("/")):
        most, used = (read_or_empty(folder / f"pids.{name}") for name in ("max", "current"))
        if most.isdigit() and used.isdigit():
            yield int(most) - int(used), f"the job's {folder / 'pids.max'}"
    is_exempt = os.getuid() == 0 and read_or_empty(Path("/proc/self/uid_map")).split()[:2] == ["0", "0"]
    if user_limit < sys.maxsize and not is_exempt:
        statuses = [read_or_empty(Path("/proc", name, "status")) for name in os.listdir("/proc") if name.isdigit()]
        own = (each for each in statuses if read_number(each, "Uid") == os.getuid())
        yield user_limit - sum(read_number(each, "Threads") for each in own), "`ulimit -u`"


def _check_loopback() -> str:
    try:
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname(), 30):
            return ""
    except OSError as error:
        return f"the loopback interface does not work ({error.strerror or error}); bring it up (`ip link set lo up`)"


def _check_shared_memory() -> str:
    try:
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            os.posix_fallocate(file.fileno(), 0, _SHARED_BYTES)
    except OSError as error:
        if error.errno == errno.EFBIG:  # The limit on the size of files, which has its own warning.
            return ""
        return f"shared memory in /dev/shm cannot be used ({error.strerror}); mount it writable, with room to spare"
    return ""


def _check_programs(scratch: Path) -> str:
    if allows_programs(scratch):
        return ""
    return "every temporary folder is mounted noexec; set $TMPDIR to a short path where programs can run"
