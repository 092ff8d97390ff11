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
from easybuild.teststep.execution.retries import Circumstances, Retries
from easybuild.teststep.execution.scheduler import Scheduler, Task
from easybuild.teststep.execution.session import POLL_INTERVAL, describe_exit
from easybuild.teststep.journal import results
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.record import Span
from easybuild.teststep.journal.results import AT_EXIT, AT_IMPORT, Result
from easybuild.teststep.lists.model import OWN_MACHINE
from easybuild.teststep.planning.plan import PLAIN, Plan, Slice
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
    # What its runner has reported outside any test.
    session_error: str = ""
    # True if it was told to exit before its last test, so that its end says nothing about the file.
    ends_early: bool = False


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
        self._retries = Retries(plan, journal, clock)
        # The files that can only be loaded in a new interpreter.
        self._plain_files: set[str] = set()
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
        self._scheduler.queue.extend(map(self._make_task, slices))
        self._queue_retries()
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
            self._queue_retries()
        self._scheduler.queue.clear()
        self._retries.finish(self.stop_reason)
        return self.take_listings()

    def resume_retry(self, result: Result) -> None:
        """Have `execute` retry a failure for which an earlier attempt had no more time."""
        self._retries.resume(result)

    def can_be_repeated(self, test_id: str) -> bool:
        return self._retries.can_be_repeated(test_id)

    def _make_task(self, work: Slice) -> Task:
        return Task(self._plan.plain(work) if work.file in self._plain_files else work)

    def _queue_retries(self) -> None:
        queue, running = self._scheduler.queue, self._scheduler.running
        if not self.stop_reason:
            for retry in self._retries.take_due(lambda: (task.work for task in (*running, *queue))):
                # Emptying the machine for each would hold up all the rest.
                queue.insert(len(queue) if retry.demand.exclusive == OWN_MACHINE else 0, Task(retry))

    def take_listings(self) -> dict[str, Listing | None]:
        listings, self._listings = self._listings, {}
        return listings

    @property
    def has_idle_worker(self) -> bool:
        return self._scheduler.has_idle_worker

    def add_late(self, slices: Iterable[Slice], required: Container[str]) -> None:
        """Give `execute` more to run, from its `on_tick`."""
        self._scheduler.add_late(map(self._make_task, slices), required)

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
            self._handle_collected(job, message)
        elif event == "question":
            planned = self._journal.state.planned.get((work.group, work.file), [])
            self._pool.send(job.process, planned=planned, waiting=list(job.task.waiting))
        elif event == "session_error":
            job.session_error = job.session_error or message["message"]
        elif event == "result":
            self._handle_result(job, message)
            self._send_next_test(job)

    def _handle_collected(self, job: _Job, message: Message) -> None:
        work = job.task.work
        job.startup = round(self._clock.now - job.start, 2)
        if not work.retry:
            self._retries.record_loaded(work)
        if not work.is_listing or not job.suite:
            self._send_next_test(job)
            return
        self._listings[work.file] = Listing(message["tests"], message["alone"])
        self._release(job)
        self._launcher.park(work, job.suite, job.process, message["size_mb"])

    def _handle_result(self, job: _Job, message: Message) -> None:
        task, now = job.task, self._clock.now
        was_suspended = STOPWATCH.stopped_seconds - job.suspended_before > _HARMFUL_SUSPENSION
        if was_suspended and message["outcome"] in results.FAILURES:
            self._append_to_log(task.work, f"--- {job.doing} runs again, as the job was suspended meanwhile\n")
            self._scheduler.queue.appendleft(Task(self._take_for_restart(job)))
            task.end_current(now)
            return
        is_lasting = job.suite and any(text in message["message"] for text in job.suite.lasting_errors)
        if is_lasting and message["outcome"] in results.FAILURES and task.waiting:
            self._scheduler.queue.appendleft(task.split_off_all())
        seconds = min(message["seconds"], now - task.since)
        how = Circumstances(in_teardown=message.get("in_teardown", False), is_missing=message.get("is_missing", False))
        self._record(job, message["outcome"], message["message"], seconds, message["memory_mb"], how)

    def _take_for_restart(self, job: _Job) -> Slice:
        """Return a slice for the test in flight. If its file has to stay whole, that is all of the job's slice."""
        work = job.task.work
        if not self._plan.keeps_whole(work.group, work.file) and work.retry != PLAIN:
            return replace(work, tests=(job.doing,))
        job.task.split_off_all()
        job.ends_early = True
        return replace(work, repeated=work.repeated.union(work.tests[: work.tests.index(job.doing)]))

    def _send_next_test(self, job: _Job) -> None:
        work, waiting = job.task.work, job.task.waiting
        if waiting and not self._retries.is_still_needed(work):
            job.task.split_off_all()
            job.ends_early = True
        if waiting:
            job.doing, job.suspended_before = job.task.begin_next(self._clock.now), STOPWATCH.stopped_seconds
            self._allow(job, self._test_limit(work))
            self._pool.send(job.process, test=job.doing, next=waiting[0] if waiting else None)
        else:
            job.doing = AT_EXIT
            self._allow(job, min(self._timeouts.exit, max(self._test_limit(work), self._timeouts.least_for_import)))
            self._pool.send(job.process, test=None)

    def _record(
        self, job: _Job, outcome: str, message: str, seconds: float, memory_mb: int, how: Circumstances
    ) -> None:
        work = job.task.work
        result = Result(f"{work.file}::{job.doing}", work.group, outcome, seconds, message, memory_mb)
        is_last = not job.task.waiting and job.process in self._jobs and not result.is_outside_tests
        if job.suite and not job.external_folder:
            self._retries.record(work, result, how._replace(process=job.number, is_last=is_last))
        else:
            self._write(result)
        if job.task.current:
            job.test_seconds += seconds
            job.task.end_current(self._clock.now)

    def _write(self, result: Result) -> None:
        result = final_result(result, self._journal.state, self._plan.known_failures)
        self._journal.write_result(result, self._clock.now)

    def _unloadable(self, job: _Job, outcome: str, message: str) -> None:
        work = job.task.work
        if work.retry:
            return  # The first failures stand.
        if outcome == results.SKIPPED and not work.is_listing:
            outcome, message = results.ERROR, f"the file had tests when it was first imported, but now: {message}"
        result = Result(f"{work.file}::{AT_IMPORT}", work.group, outcome, self._clock.now - job.start, message)
        if self._retries.record_import(work, result):
            self._plain_files.add(work.file)
            self._scheduler.queue.appendleft(self._make_task(work))
        elif work.is_listing:
            self._listings[work.file] = None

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
            self._scheduler.queue.append(Task(self._take_for_restart(job).alone()))
        elif job.ends_early:
            self._journal.write("exit", process=job.number)
        else:
            seconds = self._clock.now - job.task.since if job.task.current else 0.0
            was_killed = code == -signal.SIGKILL and not job.stopped
            lacked_memory = was_killed and out_of_memory_kills() > job.memory_kills_before
            how = Circumstances(was_killed=was_killed, lacked_memory=lacked_memory)
            self._record(job, outcome, message, seconds, 0, how)
        if job.task.waiting and self._retries.is_still_needed(work):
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
    elif code == 0 and job.doing == AT_EXIT and job.session_error:
        return results.ERROR, job.session_error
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
