"""A session: the scratch folder, the worker pool, the time limit and the signals of one run."""

from __future__ import annotations

import math
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.execution.pool import Pool, ServerSpec
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.targets.environment import make_scratch, private_environment, thread_environment
from easybuild.teststep.targets.local import Target

TIME_LIMIT, INTERRUPTED, FAIL_FAST = "time limit", "interrupted", "fail-fast"
POLL_INTERVAL = 0.1
_COPY_TIMEOUT = 600.0


@dataclass(frozen=True)
class Finished:
    # None if it was stopped.
    code: int | None
    output: str


class Session:
    def __init__(self, target: Target, max_time: float | None = None, private: bool = True) -> None:
        self.target = target
        self.max_time = max_time
        self.signal: int | None = None
        # Kept back from the limit, to write the reports in.
        self.reserve = 0.0
        self._private = private
        self._start = time.monotonic()

    def __enter__(self) -> Session:
        with ExitStack() as stack:
            self.scratch = make_scratch()
            stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                        stack.callback(signal.signal, number, signal.signal(number, self._interrupt))
            base = self.target.environment
            self.pool = Pool(
                self.target, private_environment(base, self.scratch) if self._private else base, self.scratch
            )
            stack.callback(self.pool.close)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    def _interrupt(self, number: int, _frame: object) -> None:
        self.signal = number

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def time_left(self) -> float:
        return math.inf if self.max_time is None else self.max_time - self.reserve - self.elapsed

    @property
    def stop_reason(self) -> str | None:
        if self.signal is not None:
            return INTERRUPTED
        return TIME_LIMIT if self.time_left <= 0 else None

    def run_python(self, arguments: Sequence[str], timeout: float, environment: Mapping[str, str]) -> Finished:
        """Run the target's Python to its end, with the same care as a test. Not for use while tests run."""
        argv = [self.target.python, *arguments]
        process = self.pool.start_command(argv, environment, self.scratch / "t", self.scratch / "scripts.log")
        end = time.monotonic() + timeout
        while True:
            if self.stop_reason or time.monotonic() > end:
                self.pool.stop(process)
            for sender, message in self.pool.poll(POLL_INTERVAL):
                if sender is process and message["event"] == "exit":
                    return Finished(None if process.stopped_at else message["code"], message["output"])

    def readable(self, file: Path) -> Path | None:
        """Where we can read a file of the target, if it has that file. From a container it is copied out."""
        if not self.target.isolated:
            return file if file.is_file() else None
        copy = Path(tempfile.mkdtemp(dir=self.scratch), file.name)
        script = "import shutil, sys; shutil.copyfile(*sys.argv[1:])"
        return copy if self.run_python(["-c", script, str(file), str(copy)], _COPY_TIMEOUT, {}).code == 0 else None

    def share(self, *folders: Path) -> None:
        """Make folders visible to processes started from now on."""
        self.pool.folders += folders


def server_spec(source: Suite, threads: int, warm: bool = True) -> ServerSpec:
    environment = {**source.environment, **thread_environment(threads)}
    return ServerSpec(source.preload if warm else (), tuple(sorted(environment.items())), source.script_arguments or ())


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
