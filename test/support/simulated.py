"""A session whose processes and clock are simulated, so that the real engine can make thousands of runs in seconds."""

import itertools
from dataclasses import dataclass

from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.processes.pool import Process
from easybuild.teststep.targets.local import Target

FAILS, CRASHES, HANGS = "fails", "crashes", "hangs"
# The test passes, and the next test in the same process crashes.
CORRUPTS = "corrupts"


class Killed(BaseException):
    """Simulates SIGKILL: nothing more is written."""


@dataclass(frozen=True)
class Fault:
    file: str
    # A test's name, `<import>` or `<exit>`.
    where: str
    kind: str


class SimulatedClock(Clock):
    elapsed = 0.0


class SimulatedSession:
    """A session that also acts as its own pool. Each message takes one simulated second."""

    def __init__(self, scratch, tests, fault=None, max_time=None, killed_at=None):
        self.scratch, self.tests, self.fault, self.killed_at = scratch, tests, fault, killed_at
        self.target, self.environment, self.pool = Target("python", {}), {}, self
        self.clock = SimulatedClock(max_time)
        self._numbers, self._files, self._messages = itertools.count(), {}, []
        self._corrupted = set()

    @property
    def stop_reason(self):
        return self.clock.stop_reason

    def share(self, *_folders):
        pass

    def start_file(self, _spec, path, **_order):
        process = Process(str(next(self._numbers)), [])
        self._files[process] = path
        self._say(process, event="hello")
        failure = {"event": "unloadable", "outcome": "error", "message": "no"}
        self._reach(
            process, "<import>", {"event": "collected", "tests": self.tests[path], "alone": [], "size_mb": 0}, failure
        )
        return process

    def send(self, process, test, **_order):
        if test is None:
            exits = [{"event": "exit", "code": code, "output": ""} for code in (0, 1)]
            self._reach(process, "<exit>", *exits)
        else:
            result = {"event": "result", "message": "", "seconds": 1.0, "memory_mb": 1}
            self._reach(process, test, {**result, "outcome": "passed"}, {**result, "outcome": "failed"})

    def stop(self, process):
        self._say(process, event="exit", code=-15, output="")

    def poll(self, _timeout):
        self.clock.elapsed += 1 if self._messages else 5
        if self.killed_at is not None and self.clock.elapsed >= self.killed_at:
            raise Killed
        return [self._messages.pop(0)] if self._messages else []

    def _reach(self, process, where, success, failure):
        fault = self.fault
        kind = fault.kind if fault and (fault.file, fault.where) == (self._files[process], where) else None
        if kind == CORRUPTS:
            self._corrupted.add(process)
            self._say(process, **success)
        elif kind == CRASHES or (process in self._corrupted and where != "<exit>"):
            self._say(process, event="exit", code=-11, output="")
        elif kind != HANGS:
            self._say(process, **(failure if kind else success))

    def _say(self, process, **message):
        self._messages.append((process, message))
