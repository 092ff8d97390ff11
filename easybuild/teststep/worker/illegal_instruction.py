"""Runs a command as a debugger does, and writes down the file whose code has an illegal instruction."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import struct
from collections.abc import Mapping, Sequence

_TRACEME, _CONTINUE, _SET_OPTIONS, _GET_SIGNAL = 0, 7, 0x4200, 0x4202
# Follow fork, vfork, clone and exec, and kill all processes if this one ends.
_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x100000
_ALL_CHILDREN = 0x40000000


def write_order(path: str, argv: Sequence[str], environment: Mapping[str, str]) -> None:
    with open(path, "w") as file:
        json.dump([argv, dict(environment)], file)


def main(order: str, output: str) -> None:
    with open(order) as file:
        argv, environment = json.load(file)
    if not (first := os.fork()):
        if _ptrace(_TRACEME, 0, 0) == 0:
            os.execve(argv[0], argv, environment)
        os._exit(1)
    os.waitpid(first, 0)
    _ptrace(_SET_OPTIONS, first, _OPTIONS)
    _ptrace(_CONTINUE, first, 0)
    # A library may try an instruction and handle the signal, so only one that ends a process counts.
    places: dict[int, str] = {}
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, _ALL_CHILDREN)
            if os.WIFSTOPPED(status):
                number = os.WSTOPSIG(status)
                if number == signal.SIGILL:
                    places[pid] = _find_place(pid) or places.get(pid, "")
                _ptrace(_CONTINUE, pid, 0 if number in (signal.SIGTRAP, signal.SIGSTOP) else number)
            elif status and places.get(pid):
                with open(output, "wb") as answer:
                    answer.write(os.fsencode(places[pid]))
                return


def _ptrace(request: int, pid: int, data: int) -> int:
    return ctypes.CDLL(None).ptrace(request, pid, None, ctypes.c_void_p(data))


def _find_place(pid: int) -> str:
    details = ctypes.create_string_buffer(128)
    _ptrace(_GET_SIGNAL, pid, ctypes.addressof(details))
    _, _, origin, address = struct.unpack_from("iiiP", details.raw)
    if origin <= 0:
        return ""  # A process has sent the signal.
    with open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
        for fields in (line.rstrip("\n").split(None, 5) for line in maps):
            start, end = (int(each, 16) for each in fields[0].split("-"))
            if start <= address < end:
                return "".join(fields[5:])
    return ""
