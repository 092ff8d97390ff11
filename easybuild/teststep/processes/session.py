"""A session: the scratch folder, the worker pool and the clock for the work on one target."""

from __future__ import annotations

import math
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.processes.pool import Pool
from easybuild.teststep.processes.signals import SIGNALS
from easybuild.teststep.stopwatch import STOPWATCH
from easybuild.teststep.targets.environment import build_private_environment, scratch_folder
from easybuild.teststep.targets.local import Target

POLL_INTERVAL = 0.1
_COPY_TIMEOUT = 600.0


@dataclass(frozen=True)
class ScriptExit:
    # None if the script was stopped.
    code: int | None
    output: str


class Session:
    def __init__(self, target: Target, max_time: float | None = None, private: bool = True) -> None:
        self.target = target
        self.clock = Clock(max_time)
        self._private = private

    def __enter__(self) -> Session:
        with ExitStack() as stack:
            stack.enter_context(SIGNALS.caught())  # First, so that no signal interrupts the removal of the folder.
            self.scratch = stack.enter_context(scratch_folder())
            base = self.target.environment
            self.pool = Pool(
                self.target, build_private_environment(base, self.scratch) if self._private else base, self.scratch
            )
            stack.callback(self.pool.close)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    @property
    def stop_reason(self) -> str | None:
        return self.clock.stop_reason

    def run_python(self, arguments: Sequence[str], timeout: float, environment: Mapping[str, str]) -> ScriptExit:
        """Run the target's Python under a keeper, as for a test, and return its exit. Do not use while tests run."""
        return self.run_command([self.target.python, *arguments], timeout, environment)

    def run_command(
        self, argv: Sequence[str], timeout: float, environment: Mapping[str, str], folder: Path | None = None
    ) -> ScriptExit:
        process = self.pool.start_command(argv, environment, folder or self.scratch / "t", self.scratch / "scripts.log")
        end = STOPWATCH.now() + timeout
        while True:
            if self.stop_reason or STOPWATCH.now() > end:
                self.pool.stop(process)
            for sender, message in self.pool.poll(POLL_INTERVAL):
                if sender is process and message["event"] == "exit":
                    return ScriptExit(None if process.stopped_at else message["code"], message["output"])

    def read_program(self, argv: Sequence[str], environment: Mapping[str, str], folder: Path) -> tuple[ScriptExit, str]:
        """Run a program for as long as it takes, and return its exit and its whole standard output."""
        with tempfile.NamedTemporaryFile("r", dir=self.scratch, errors="replace") as output:
            redirected = ["sh", "-c", 'exec "$@" > "$0"', output.name, *argv]
            return self.run_command(redirected, math.inf, environment, folder), output.read()

    def readable(self, file: Path) -> Path | None:
        """Return a path at which we can read a file of the target, or None. A file in a container is copied out."""
        if not self.target.isolated:
            return file if file.is_file() else None
        copy = Path(tempfile.mkdtemp(dir=self.scratch), file.name)
        script = "import shutil, sys; shutil.copyfile(*sys.argv[1:])"
        return copy if self.run_python(["-c", script, str(file), str(copy)], _COPY_TIMEOUT, {}).code == 0 else None

    def share(self, *folders: Path) -> None:
        """Make folders visible to processes started from now on."""
        self.pool.folders += folders


def describe_exit(code: int | None) -> str:
    if code is None:
        return "was lost"
    if code >= 0:
        return f"exited with code {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = f"signal {-code}"
    return f"was killed by {name}" + (" (out of memory?)" if -code == signal.SIGKILL else "")
