"""The supervisor: owns the clocks, hands out tests one by one, and blames the test in flight for a hang or a crash."""

from __future__ import annotations

import itertools
import math
import shutil
import signal
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from easybuild.teststep.execution.clock import FAIL_FAST, Clock
from easybuild.teststep.execution.launcher import Launcher
from easybuild.teststep.execution.outcomes import final_result
from easybuild.teststep.execution.pool import Message, Pool, Process
from easybuild.teststep.execution.scheduler import Scheduler, Task
from easybuild.teststep.execution.session import POLL_INTERVAL, describe_exit
from easybuild.teststep.journal import results
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.record import Span
from easybuild.teststep.journal.results import AT_EXIT, AT_IMPORT, Result
from easybuild.teststep.lists.model import OWN_MACHINE
from easybuild.teststep.modes import FULL
from easybuild.teststep.planning.plan import Plan, Slice
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.stopwatch import STOPWATCH
from easybuild.teststep.targets.machine import out_of_memory_kills
from easybuild.teststep.units import format_duration
from easybuild.teststep.worker import process_tree

_MEMORY_INTERVAL = 0.5
# A test's own time limits run on while the job is suspended.
_HARMFUL_SUSPENSION = 5.0
_TIMED_OUT, _OUT_OF_MEMORY, _CUT_SHORT = "timed out", "out of memory", "cut short"


@dataclass(frozen=True)
class Timeouts:
    """Seconds to wait where a group's `timeout` does not say."""

    test: float = 600.0
    # Loading a file may take three times a test's limit, and at least this.
    least_for_import: float = 30.0
    # Importing a large package from a cold network file system.
    server: float = 600.0
    exit: float = 60.0


class Listing(NamedTuple):
    """The tests of a file, and those of them that want the machine to themselves."""

    tests: Sequence[str] = ()
    alone: Sequence[str] = ()


class Activity(NamedTuple):
    running: Sequence[str]
    waiting: int
    seconds_left: float
    slowdown: float


@dataclass(eq=False)
class _Job:
    task: Task
    # None for a command.
    suite: Suite | None
    process: Process
    start: float
    limit: float = math.inf
    deadline: float = math.inf
    # The test in flight, or the phase outside any test.
    doing: str = AT_IMPORT
    stopped: str | None = None
    startup: float | None = None
    test_seconds: float = 0.0
    # In the journal, for a process whose exit is judged.
    number: int = 0
    # How long the run had been suspended when the test in flight began.
    suspended_before: float = 0.0
    memory_kills_before: int = field(default_factory=out_of_memory_kills)
    # Where an external runner leaves its results.
    external_folder: Path | None = None


class Supervisor:
    def __init__(
        self, pool: Pool, launcher: Launcher, plan: Plan, journal: Journal, clock: Clock, timeouts: Timeouts
    ) -> None:
        self._pool = pool
        self._launcher = launcher
        self._plan = plan
        self._journal = journal
        self._clock = clock
        self._timeouts = timeouts
        self._scheduler = Scheduler(plan.capacity)
        self._jobs: dict[Process, _Job] = {}
        self._listings: dict[str, Listing | None] = {}
        self._memory_checked = 0.0
        self._numbers = itertools.count(journal.state.last_process + 1)

    @property
    def stop_reason(self) -> str | None:
        options = self._plan.options
        failed = options.fail_fast and len(self._journal.state.attempt_failures) > options.allowed_failures
        return self._clock.stop_reason or (FAIL_FAST if failed else None)

    def execute(self, slices: Iterable[Slice], on_tick: Callable[[], None]) -> dict[str, Listing | None]:
        """Run the slices, and return the listings among them. That of a file which cannot be loaded is None."""
        self._scheduler.queue.extend(map(Task, slices))
        while self._jobs or (self._scheduler.queue and not self.stop_reason):
            while not self.stop_reason and (task := self._scheduler.next(self._clock.now)):
                self._start(task)
            for process, message in self._pool.poll(POLL_INTERVAL):
                self._stop_all_if_due()
                if process in self._jobs:
                    self._handle(self._jobs[process], message)
                elif message["event"] == "exit":
                    self._launcher.forget(process)
            self._stop_all_if_due()
            self._watch_clocks()
            self._watch_memory()
            on_tick()
        self._scheduler.queue.clear()
        return self.take_listings()

    def take_listings(self) -> dict[str, Listing | None]:
        listings, self._listings = self._listings, {}
        return listings

    @property
    def has_idle_worker(self) -> bool:
        return self._scheduler.has_idle_worker

    def add_late(self, slices: Iterable[Slice], required: Container[str]) -> None:
        """Give `execute` more to run, from its `on_tick`."""
        self._scheduler.add_late(map(Task, slices), required)

    def activity(self) -> Activity:
        scheduler = self._scheduler
        running = [task.work.file for task in scheduler.running]
        return Activity(running, len(scheduler.queue), scheduler.seconds_left(self._clock.now), scheduler.slowdown)

    def end_round(self) -> None:
        """End the processes that listed a file and were not needed to run it."""
        self._launcher.dismiss_parked()

    def _start(self, task: Task) -> None:
        work, placement, now = task.work, self._scheduler.running[task], self._clock.now
        suite, runner = self._plan.suite(work.group, work.file), self._plan.rules(work.group, work.file).runner
        if suite is None:
            name = task.begin_next(now)
            job = _Job(task, None, self._launcher.start_command(work, name), now, doing=name)
            self._allow(job, self._plan.groups[work.group].group.timeout or math.inf)
        elif runner:
            process, folder = self._launcher.start_external(work, suite, runner, placement)
            job = _Job(task, suite, process, now, doing=task.begin_next(now), external_folder=folder)
            self._allow(job, self._test_limit(work))
        elif parked := self._launcher.unpark(work, suite):
            job = _Job(task, suite, parked, now, number=next(self._numbers))
            self._send_next_test(job)
        else:
            process = self._launcher.start_file(work, suite, placement)
            job = _Job(task, suite, process, now, number=next(self._numbers))
            self._allow(job, self._timeouts.server)
        self._jobs[job.process] = job

    def _test_limit(self, work: Slice) -> float:
        return self._plan.groups[work.group].group.timeout or self._timeouts.test

    def _allow(self, job: _Job, seconds: float) -> None:
        job.limit, job.deadline = seconds, self._clock.now + seconds

    def _handle(self, job: _Job, message: Message) -> None:
        event, work, now = message["event"], job.task.work, self._clock.now
        if event == "exit":
            self._handle_exit(job, message["code"], message["output"])
        elif job.stopped:
            return
        elif event == "hello" and job.doing == AT_IMPORT:
            job.start = now
            self._allow(job, max(3 * self._test_limit(work), self._timeouts.least_for_import))
        elif event == "output" and job.external_folder:
            self._allow(job, job.limit)
        elif event == "unloadable":
            self._unloadable(job, message["outcome"], message["message"])
            self._release(job)
        elif event == "collected":
            job.startup = round(now - job.start, 2)
            if work.is_listing and job.suite:
                self._listings[work.file] = Listing(message["tests"], message["alone"])
                self._release(job)
                self._launcher.park(work, job.suite, job.process, message["size_mb"])
            else:
                self._send_next_test(job)
        elif event == "result":
            self._handle_result(job, message)
            self._send_next_test(job)

    def _handle_result(self, job: _Job, message: Message) -> None:
        task, now = job.task, self._clock.now
        was_suspended = STOPWATCH.stopped_seconds - job.suspended_before > _HARMFUL_SUSPENSION
        if was_suspended and message["outcome"] in results.FAILURES:
            self._append_to_log(task.work, f"--- {job.doing} runs again, as the job was suspended meanwhile\n")
            self._scheduler.queue.appendleft(task.with_tests([job.doing]))
            task.end_current(now)
            return
        is_lasting = job.suite and any(text in message["message"] for text in job.suite.lasting_errors)
        if is_lasting and message["outcome"] in results.FAILURES and task.waiting:
            self._scheduler.queue.appendleft(task.split_off_all())
        seconds = min(message["seconds"], now - task.since)
        self._record(job, message["outcome"], message["message"], seconds, message["memory_mb"])

    def _send_next_test(self, job: _Job) -> None:
        work, waiting = job.task.work, job.task.waiting
        if waiting:
            job.doing, job.suspended_before = job.task.begin_next(self._clock.now), STOPWATCH.stopped_seconds
            self._allow(job, self._test_limit(work))
            self._pool.send(job.process, test=job.doing, next=waiting[0] if waiting else None)
        else:
            job.doing = AT_EXIT
            self._allow(job, min(self._timeouts.exit, max(self._test_limit(work), self._timeouts.least_for_import)))
            self._pool.send(job.process, test=None)

    def _record(
        self, job: _Job, outcome: str, message: str, seconds: float, memory_mb: int = 0, was_killed: bool = False
    ) -> None:
        work = job.task.work
        lacked_memory = was_killed and out_of_memory_kills() > job.memory_kills_before
        # The curated lists hold no test that crashes now and then on a healthy build.
        may_be_flaky = outcome != results.CRASHED or lacked_memory or self._plan.options.mode == FULL
        may_retry = bool(job.suite and job.suite.retry and not job.external_folder and job.task.current)
        result = Result(f"{work.file}::{job.doing}", work.group, outcome, seconds, message, memory_mb)
        is_last = not job.task.waiting and job.process in self._jobs and not result.is_outside_tests
        result = self._write(result, may_retry and may_be_flaky, job.number, is_last)
        if result.retry_due:
            # Ranks may have clashed over a port with another file's.
            has_ranks = self._plan.rules(work.group, work.file).cpus > 1
            retry = work.retry_of(job.doing)
            retry = retry.alone() if was_killed or has_ranks else retry
            # Emptying the machine for each would hold up all the rest.
            queue = self._scheduler.queue
            queue.insert(len(queue) if retry.demand.exclusive == OWN_MACHINE else 0, Task(retry))
        if job.task.current:
            job.test_seconds += seconds
            job.task.end_current(self._clock.now)

    def _write(self, result: Result, may_retry: bool = False, process: int = 0, is_last: bool = False) -> Result:
        result = final_result(result, self._journal.state, self._plan.known_failures, may_retry)
        self._journal.write_result(result, self._clock.now, process, is_last)
        return result

    def _unloadable(self, job: _Job, outcome: str, message: str) -> None:
        work = job.task.work
        if work.is_retry:
            # The first failure stands.
            self._write(self._journal.state.results[f"{work.file}::{work.tests[0]}"])
            return
        if work.is_listing:
            self._listings[work.file] = None
        elif outcome == results.SKIPPED:
            outcome, message = results.ERROR, f"the file had tests when it was first imported, but now: {message}"
        self._record(job, outcome, message, self._clock.now - job.start)

    def _handle_exit(self, job: _Job, code: int | None, output: str) -> None:
        work = job.task.work
        self._release(job)
        if not job.process.pid:
            self._append_to_log(work, output)  # It is the server's, which died in its imports.
        if job.external_folder:
            code = self._read_external(job, job.external_folder, code)
        if job.stopped == _CUT_SHORT:
            if job.task.current:
                self._append_to_log(work, f"--- {job.doing} was stopped ({self.stop_reason})\n")
            return
        outcome, message = _explain_exit(job, code, output)
        if job.doing == AT_IMPORT:
            self._unloadable(job, outcome, message)
            return
        if job.stopped == _OUT_OF_MEMORY and job.task.current:
            self._scheduler.queue.append(Task(replace(work, tests=(job.doing,)).alone()))
        elif job.doing == AT_EXIT and outcome == results.PASSED:
            self._journal.write("exit", process=job.number)
        else:
            seconds = self._clock.now - job.task.since if job.task.current else 0.0
            self._record(job, outcome, message, seconds, was_killed=code == -signal.SIGKILL and not job.stopped)
        if job.task.waiting:
            self._scheduler.queue.appendleft(job.task.with_tests(job.task.waiting))

    def _read_external(self, job: _Job, folder: Path, code: int | None) -> int | None:
        """Record what an external runner found. Its exit code is a failure of its own only if no test explains it."""
        work = job.task.work
        runner = self._plan.rules(work.group, work.file).runner
        found = runner.read_results(folder) if runner else []
        for result in found:
            self._write(Result(result.id, work.group, result.outcome, result.seconds, result.message))
        shutil.rmtree(folder, ignore_errors=True)
        return 0 if code == 1 and any(result.outcome in results.FAILURES for result in found) else code

    def _append_to_log(self, work: Slice, text: str) -> None:
        path = self._launcher.log(work)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(text)

    def _release(self, job: _Job) -> None:
        work, now = job.task.work, round(self._clock.now, 2)
        worker = self._scheduler.running[job.task].worker
        test_seconds = job.test_seconds + (now - job.task.since if job.task.current else 0.0)
        span = Span(
            worker, round(job.start, 2), now, work.group, work.file, work.demand.slots, job.startup, test_seconds
        )
        del self._jobs[job.process]
        self._scheduler.release(job.task)
        self._journal.write("span", **span._asdict(), at=now)

    def _stop(self, job: _Job, reason: str) -> None:
        if job.stopped is None:
            job.stopped = reason
            self._pool.stop(job.process)

    def _stop_all_if_due(self) -> None:
        if self.stop_reason:
            for job in self._jobs.values():
                self._stop(job, _CUT_SHORT)

    def _watch_clocks(self) -> None:
        now = self._clock.now
        for job in self._jobs.values():
            if now > job.deadline:
                self._stop(job, _TIMED_OUT)

    def _watch_memory(self) -> None:
        """Before the kernel picks a victim, put the largest test off until it can have the machine."""
        if len(self._jobs) < 2 or self._clock.now - self._memory_checked < _MEMORY_INTERVAL:
            return
        self._memory_checked = self._clock.now
        table = process_tree.children_by_parent()
        used = {
            job: sum(
                process_tree.private_memory_mb(entry.pid) for entry in process_tree.descendants(job.process.pid, table)
            )
            for job in self._jobs.values()
            if job.process.pid and not job.stopped
        }
        if len(used) > 1 and sum(used.values()) > self._plan.capacity.memory_mb:
            self._launcher.dismiss_parked()
            largest = max(used, key=used.__getitem__)
            if largest.task.current:
                self._stop(largest, _OUT_OF_MEMORY)


def _explain_exit(job: _Job, code: int | None, output: str) -> tuple[str, str]:
    is_command = job.suite is None or job.external_folder is not None
    if job.stopped == _TIMED_OUT:
        outcome = results.TIMEOUT
        what = f"no {'output' if job.external_folder else 'end'} after {format_duration(job.limit)}"
    elif code == 0 and (is_command or job.doing == AT_EXIT):
        return results.PASSED, ""
    else:
        outcome = results.FAILED if is_command and code and code > 0 else results.CRASHED
        what = f"the process {describe_exit(code)}"
    return outcome, f"{what}\n{_essence(output)}".strip()


def _essence(output: str) -> str:
    """The innermost frames of a stack trace if there is one, else the last lines."""
    lines = [line for line in output.splitlines() if line.strip()]
    starts = [index for index, line in enumerate(lines) if line.startswith(("Current thread", "Stack (most recent"))]
    return "\n".join(lines[starts[0] : starts[0] + 5] if starts else lines[-8:])[-900:]
