"""A session whose processes and clock are simulated, so that the real engine can make thousands of runs in seconds."""

import itertools
from dataclasses import dataclass

from easybuild.teststep.attempt import run_attempt
from easybuild.teststep.drivers.pytest import PytestDriver
from easybuild.teststep.journal.verdict import EXIT_CODES
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.planning.installation import Contents, Facts, Installation
from easybuild.teststep.planning.options import Options
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.processes.pool import Process
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.reports.summary import summarise
from easybuild.teststep.targets.hardware import Hardware
from easybuild.teststep.targets.local import Target
from test.support.standin import Finished

FACTS = Facts("1.0", Hardware("x86_64", "", 2, 8000, 8000))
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

    def __init__(self, scratch, tests, fault=None, max_time=None, killed_at=None, seconds=None):
        self.scratch, self.tests, self.fault, self.killed_at = scratch, tests, fault, killed_at
        self.target, self.environment, self.pool = Target("python", {}), {}, self
        self.clock = SimulatedClock(max_time)
        self._numbers, self._files, self._messages = itertools.count(), {}, []
        self._corrupted = set()
        # By file: the duration of each of its tests. The default is one second.
        self._seconds = seconds or {}
        # The file of each test that has started, in order.
        self.started = []
        # By process: the files of which it has run tests.
        self.files_run = {}

    @property
    def stop_reason(self):
        return self.clock.stop_reason

    def share(self, *_folders):
        pass

    def start_file(self, _spec, path, **_order):
        process = Process(str(next(self._numbers)), [])
        self._say(process, event="hello")
        self._load(process, path)
        return process

    def _load(self, process, path):
        self._files[process] = path
        failure = {"event": "unloadable", "outcome": "error", "message": "no"}
        self._reach(
            process, "<import>", {"event": "collected", "tests": self.tests[path], "alone": [], "size_mb": 0}, failure
        )

    def send(self, process, test=None, path=None, **_order):
        if path:
            self._load(process, path)
        elif test is None:
            exits = [{"event": "exit", "code": code, "output": ""} for code in (0, 1)]
            self._reach(process, "<exit>", *exits)
        else:
            file = self._files[process]
            self.started.append(file)
            self.files_run.setdefault(process, set()).add(file)
            seconds = self._seconds.get(file, 1.0)
            self.clock.elapsed += seconds - 1  # The message takes the last second.
            result = {"event": "result", "message": "", "seconds": seconds, "memory_mb": 1}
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
        files = self.files_run.get(process, ()) if where == "<exit>" else [self._files[process]]
        kind = fault.kind if fault and fault.file in files and fault.where == where else None
        if kind == CORRUPTS:
            self._corrupted.add(process)
            self._say(process, **success)
        elif kind == CRASHES or (process in self._corrupted and where != "<exit>"):
            self._say(process, event="exit", code=-11, output="")
        elif kind != HANGS:
            self._say(process, **(failure if kind else success))

    def _say(self, process, **message):
        self._messages.append((process, message))


class SimulatedSuite:
    """Runs a list on one simulated worker, with the real planning, journal, timing history and reports."""

    def __init__(self, folder, tests, sharing_files=()):
        """`tests` has the names of the tests by file."""
        self.folder, self.tests, self.sharing_files = folder, tests, sharing_files
        self.started, self.processes = [], []

    def run(self, list_text="groups: [{name: all, tests: ['*']}]", timings=None, options=None, **behaviour):
        """`behaviour` has the options of SimulatedSession. Afterwards, `started` and `processes` are of this run."""
        path, out = self.folder / "list.yml", self.folder / "out"
        path.write_text(list_text)
        options = Options("basic", load_list(path), out, **{"jobs": 1, "timings": timings, **(options or {})})
        driver = PytestDriver(self.folder)
        suite = Suite("tests", driver, self.folder, files=list(self.tests), sharing_files=self.sharing_files)
        installation = Installation("simulated", FACTS, [suite], contents=Contents("unchanged"))
        session = SimulatedSession(self.folder, self.tests, **behaviour)
        finished = run_attempt(session, options, installation, Progress(lambda _: None))
        self.started, self.processes = session.started, sorted(map(sorted, session.files_run.values()))
        return Finished(EXIT_CODES[finished.verdict.name], summarise(finished), out)
