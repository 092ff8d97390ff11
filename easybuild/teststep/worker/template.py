"""A process that is only forked, for warm_spawn.py. Each fork becomes a child of the process that asks for it."""

from __future__ import annotations

import faulthandler
import fcntl
import gc
import os
import random
import runpy
import socket
import sys
from collections.abc import Mapping, Sequence
from multiprocessing import current_process, reduction, spawn
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, Union

from . import import_variables, keeper, preloading

# What multiprocessing tells each child for itself. The rest of the preparation is the same for all forks of a template.
OWN_PREPARATION = ("name", "authkey")


class BecomeChild(NamedTuple):
    """Become the child of `spawn` that this Python code starts."""

    statement: str


class LoadFile(NamedTuple):
    """Import the test file, and become its template."""

    preparation: dict[str, Any]
    connection: int


Task = Union[BecomeChild, LoadFile]


def request_fork(
    connection: Connection, changes: Mapping[str, str | None], descriptors: Sequence[int], task: Task
) -> int | None:
    """Return the id of a new fork, which has the descriptors under the same numbers. None if there is no fork."""
    try:
        connection.send((changes, descriptors, task))
        with _open_socket(connection) as line:
            reduction.sendfds(line, list(descriptors))
        return connection.recv()
    except (OSError, EOFError):
        # The conversation cannot continue in the middle of a request.
        connection.close()
        return None


def serve(connection: Connection, after_fork: str) -> NoReturn:
    """Run the first template. A fork ends with `SystemExit`, so its exit is that of a child of `spawn`."""
    faulthandler.unregister(keeper.STACKS_SIGNAL)
    task = _fork_on_request(connection)
    if isinstance(task, LoadFile):
        task = _serve_file(task)
    keeper.enable_stack_traces()
    gc.enable()
    runpy.run_path(after_fork)
    sys.argv = ["-c", "--multiprocessing-fork"]
    exec(task.statement, {})
    sys.exit()


def _serve_file(task: LoadFile) -> BecomeChild:
    """Import the test file, and then fork on request. Only the forks return."""
    unseeded = random.getstate()
    try:
        # As in `spawn`, this keeps the import from starting processes.
        current_process()._inheriting = True  # type: ignore[attr-defined]
        with import_variables.record():
            spawn.prepare(task.preparation)
    except BaseException:
        os._exit(0)  # Each child then imports the file itself, and shows the error.
    # Threads do not survive a fork. Neither does a GPU's driver, which starts some.
    if len(os.listdir("/proc/self/task")) > 1:
        os._exit(0)
    preloading.keep_temporary_files()
    gc.collect()  # Otherwise each fork would do that.
    arguments, after_import = sys.argv, random.getstate()
    connection = Connection(task.connection)
    connection.send(import_variables.used)
    run = _fork_on_request(connection)
    assert isinstance(run, BecomeChild)
    if after_import != unseeded:
        random.setstate(after_import)  # Python seeds each fork anew, although the file has chosen a seed.
    prepare = spawn.prepare

    def prepare_the_rest(data: Mapping[str, Any]) -> None:
        spawn.prepare, sys.argv = prepare, arguments
        prepare({key: data[key] for key in OWN_PREPARATION})

    spawn.prepare = prepare_the_rest
    return run


def _fork_on_request(connection: Connection) -> Task:
    """Fork for each request, and return its task in the fork. The template itself never returns."""
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        while True:
            changes, numbers, task = connection.recv()
            with _open_socket(connection) as line:
                received = reduction.recvfds(line, len(numbers))
            free = {0, 1, 2, connection.fileno(), *received}
            is_taken = any(os.path.lexists(f"/proc/self/fd/{number}") for number in set(numbers) - free)
            pid = None if is_taken else _fork_orphan()
            if pid == 0:
                break
            for descriptor in received:
                os.close(descriptor)
            connection.send(pid)
    except BaseException:
        os._exit(0)
    connection.close()
    _renumber(received, numbers)
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return task


def _fork_orphan() -> int:
    """Fork as `os.fork` does, but through a process that exits, so that the requester adopts the new one."""
    reader, writer = os.pipe()
    middle = os.fork()
    if middle == 0:
        if pid := os.fork():
            os.write(writer, b"%d" % pid)
            os._exit(0)
        os.close(reader)
        os.close(writer)
        return 0
    os.close(writer)
    os.waitpid(middle, 0)
    with open(reader, "rb") as pipe:
        return int(pipe.read())


def _renumber(descriptors: Sequence[int], numbers: Sequence[int]) -> None:
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for copy, number in zip(copies, numbers):
        os.dup2(copy, number)
        os.close(copy)


def _open_socket(connection: Connection) -> socket.socket:
    line = socket.socket(fileno=os.dup(connection.fileno()))
    line.setblocking(True)  # A test may have set a default time-out.
    return line
