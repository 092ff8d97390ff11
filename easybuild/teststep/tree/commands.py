"""Runs one command for a module, with a time limit. Threads call this at the same time."""

from __future__ import annotations

import os
import select
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.stopwatch import STOPWATCH

BASH = shutil.which("bash") or "bash"
_KEPT_BYTES = 2**14
_POLL = 0.1
_SHELL_SIGNAL = 128


class RunStopped(Exception):
    """The run was interrupted, or its time is over."""


@dataclass(frozen=True)
class Ended:
    # None if it was stopped at the time limit.
    code: int | None
    output: str
    seconds: float

    @property
    def crash(self) -> str:
        """The name of the signal that it, or a program in its shell, has died of."""
        number = -self.code if self.code and self.code < 0 else (self.code or 0) - _SHELL_SIGNAL
        crashes = (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
        return signal.Signals(number).name if number in crashes else ""


@dataclass(frozen=True)
class CommandRunner:
    # One module's folder. Its commands share a working folder there, since one may use the files of another.
    scratch: Path
    timeout: float
    stop: threading.Event

    def run_shell(self, text: str, environment: Mapping[str, str]) -> Ended:
        return self.run([BASH, "-c", text], environment)

    def run(self, argv: Sequence[str], environment: Mapping[str, str], factor: float = 1.0) -> Ended:
        """Return the end of a command, which may take `factor` times the usual limit."""
        if self.stop.is_set():
            raise RunStopped
        start, folder = STOPWATCH.now(), self.scratch / "work"
        folder.mkdir(exist_ok=True)
        with subprocess.Popen(
            argv,
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                output = self._read(process, start + self.timeout * factor)
                code = process.poll()
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        # A batch system signals all processes of a job, so this end may not be the command's own.
        if self.stop.is_set() or (code in (-signal.SIGTERM, _SHELL_SIGNAL + signal.SIGTERM) and self.stop.wait(1)):
            raise RunStopped
        return Ended(code, output.decode(errors="replace").strip(), STOPWATCH.now() - start)

    def _read(self, process: subprocess.Popen[bytes], deadline: float) -> bytes:
        """Return the end of the output. A process that was left in the background may keep the pipe open."""
        assert process.stdout
        poller, output, is_open = select.poll(), b"", True
        poller.register(process.stdout, select.POLLIN)
        while not self.stop.is_set() and STOPWATCH.now() < deadline:
            has_ended = process.poll() is not None
            if is_open and poller.poll(0 if has_ended else _POLL * 1000):
                data = os.read(process.stdout.fileno(), 2**16)
                output, is_open = (output + data)[-_KEPT_BYTES:], bool(data)
            elif has_ended:
                break
            elif not is_open:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL)
        return output
