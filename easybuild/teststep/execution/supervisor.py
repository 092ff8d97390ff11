"""The supervisor: owns the clocks, hands out tests one by one, and blames the test in flight for a hang or a crash."""

from __future__ import annotations

import math
import shutil
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from easybuild.teststep.execution.launcher import Launcher
from easybuild.teststep.execution.outcomes import Recorder
from easybuild.teststep.execution.pool import Message, Process
from easybuild.teststep.execution.scheduler import Scheduler, Slice
from easybuild.teststep.execution.session import FAIL_FAST, POLL_INTERVAL, Session, describe_exit
from easybuild.teststep.journal import results
from easybuild.teststep.journal.record import Span
from easybuild.teststep.journal.results import AT_EXIT, AT_IMPORT, Result
from easybuild.teststep.lists.model import OWN_MACHINE
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.request import Timeouts
from easybuild.teststep.units import format_duration
from easybuild.teststep.worker import process_tree

_MEMORY_INTERVAL = 0.5
_TIMED_OUT, _OUT_OF_MEMORY, _CUT_SHORT = "timed out", "out of memory", "cut short"


@dataclass(eq=False)
class _Job:
    work: Slice
    # None for a command.
    source: Suite | None
    process: Process
    start: float
    limit: float = math.inf
    deadline: float = math.inf
    # The test in flight, or the phase outside any test.
    doing: str = AT_IMPORT
    stopped: str | None = None
    startup: float | None = None
    test_seconds: float = 0.0
    passed: list[str] = field(default_factory=list)
    handover_folder: Path | None = None


class Supervisor:
    def __init__(self, session: Session, plan: Plan, recorder: Recorder, log_root: Path, timeouts: Timeouts) -> None:
        self.session = session
        self.plan = plan
        self.recorder = recorder
        self.timeouts = timeouts
        self.launcher = Launcher(session, plan, log_root)
        self.scheduler = Scheduler(plan.capacity)
        # File: the `collected` message of its listing, or None if it could not be loaded.
        self.listed: dict[str, Message | None] = {}
        self._jobs: dict[Process, _Job] = {}
        self._memory_checked = 0.0

    @property
    def stop_reason(self) -> str | None:
        options = self.plan.options
        failed = options.fail_fast and self.recorder.failures > options.allowed_failures
        return self.session.stop_reason or (FAIL_FAST if failed else None)

    def execute(self, slices: Iterable[Slice], on_tick: Callable[[], None]) -> None:
        self.scheduler.queue.extend(slices)
        while self._jobs or (self.scheduler.queue and not self.stop_reason):
            while not self.stop_reason and (work := self.scheduler.next(self.recorder.now)):
                self._start(work)
            for process, message in self.session.pool.poll(POLL_INTERVAL):
                self._stop_all_if_due()
                if process in self._jobs:
                    self._handle(self._jobs[process], message)
                elif message["event"] == "exit":
                    self.launcher.forget(process)
            self._stop_all_if_due()
            self._watch_clocks()
            self._watch_memory()
            on_tick()
        self.scheduler.queue.clear()

    def _start(self, work: Slice) -> None:
        source, seat = self.plan.source(work.group, work.file), self.scheduler.running[work]
        handover = self.plan.handling(work.group, work.file).handover
        now = self.recorder.now
        if source is None:
            name = work.begin_next(now)
            job = _Job(work, None, self.launcher.start_command(work, name), now, doing=name)
            self._allow(job, self.plan.groups[work.group].group.timeout or math.inf)
        elif handover:
            process, folder = self.launcher.start_handover(work, source, handover, seat)
            job = _Job(work, source, process, now, doing=work.begin_next(now), handover_folder=folder)
            self._allow(job, self._test_limit(work))
        elif parked := self.launcher.unpark(work, source):
            job = _Job(work, source, parked, now)
            self._send_next_test(job)
        else:
            job = _Job(work, source, self.launcher.start_file(work, source, seat), now)
            self._allow(job, self.timeouts.server)
        self._jobs[job.process] = job

    def _test_limit(self, work: Slice) -> float:
        return self.plan.groups[work.group].group.timeout or self.timeouts.test

    def _allow(self, job: _Job, seconds: float) -> None:
        job.limit, job.deadline = seconds, self.recorder.now + seconds

    def _handle(self, job: _Job, message: Message) -> None:
        event, work, now = message["event"], job.work, self.recorder.now
        if event == "exit":
            self._handle_exit(job, message["code"], message["output"])
        elif job.stopped:
            return
        elif event == "hello" and job.doing == AT_IMPORT:
            job.start = now
            self._allow(job, max(3 * self._test_limit(work), self.timeouts.least_for_import))
        elif event == "output" and job.handover_folder:
            self._allow(job, job.limit)
        elif event == "unloadable":
            self._unloadable(job, message["outcome"], message["message"])
            self._release(job)
        elif event == "collected":
            job.startup = work.timings.startup = round(now - job.start, 2)
            if work.is_listing and job.source:
                self.listed[work.file] = message
                self._release(job)
                self.launcher.park(work, job.source, job.process)
            else:
                self._send_next_test(job)
        elif event == "result":
            self._record(job, message["outcome"], message["message"], message["seconds"], message["memory_mb"])
            self._send_next_test(job)

    def _send_next_test(self, job: _Job) -> None:
        work = job.work
        if work.tests:
            job.doing = work.begin_next(self.recorder.now)
            self._allow(job, self._test_limit(work))
            self.session.pool.send(job.process, test=job.doing, next=work.tests[0] if work.tests else None)
        else:
            job.doing = AT_EXIT
            self._allow(job, min(self.timeouts.exit, max(self._test_limit(work), self.timeouts.least_for_import)))
            self.session.pool.send(job.process, test=None)

    def _record(
        self, job: _Job, outcome: str, message: str, seconds: float, memory_mb: int = 0, retry_alone: bool = False
    ) -> None:
        work = job.work
        may_retry = bool(job.source and job.source.retry and not job.handover_folder and work.current)
        result = Result(f"{work.file}::{job.doing}", work.group, outcome, seconds, message, memory_mb)
        result = self.recorder.add(result, may_retry)
        if result.outcome == results.PASSED:
            job.passed.append(result.id)
        if result.retry_due:
            # Ranks may have clashed over a port with another file's.
            has_ranks = self.plan.handling(work.group, work.file).cpus > 1
            retry = retry_of(work, job.doing, retry_alone or has_ranks)
            # Emptying the machine for each would hold up all the rest.
            queue = self.scheduler.queue
            queue.insert(len(queue) if retry.demand.exclusive == OWN_MACHINE else 0, retry)
        if work.current:
            job.test_seconds += seconds
            work.end_current(self.recorder.now)

    def _unloadable(self, job: _Job, outcome: str, message: str) -> None:
        work = job.work
        if work.is_retry:
            self.recorder.give_up_retry(f"{work.file}::{work.tests[0]}")
            return
        if work.is_listing:
            self.listed[work.file] = None
        elif outcome == results.SKIPPED:
            outcome, message = results.ERROR, f"the file had tests when it was first imported, but now: {message}"
        self._record(job, outcome, message, self.recorder.now - job.start)

    def _handle_exit(self, job: _Job, code: int | None, output: str) -> None:
        work = job.work
        self._release(job)
        if not job.process.pid:
            self._append_to_log(work, output)  # It is the server's, which died in its imports.
        if job.handover_folder:
            code = self._read_handover(job, job.handover_folder, code)
        if job.stopped == _CUT_SHORT:
            if work.current:
                self._append_to_log(work, f"--- {job.doing} was stopped ({self.stop_reason})\n")
            elif job.doing == AT_EXIT and code != 0 and self.session.stop_reason:
                # It may have been hanging, which only running its tests again can show.
                self.recorder.journal.write("forget", tests=job.passed, files=[])
            return
        outcome, message = _explain_exit(job, code, output)
        if job.doing == AT_IMPORT:
            self._unloadable(job, outcome, message)
            return
        if job.stopped == _OUT_OF_MEMORY and work.current:
            alone = work.with_tests([job.doing])
            alone.demand = replace(work.demand, exclusive=OWN_MACHINE)
            self.scheduler.queue.append(alone)
        elif job.doing != AT_EXIT or outcome != results.PASSED:
            seconds = self.recorder.now - work.since if work.current else 0.0
            self._record(job, outcome, message, seconds, retry_alone=code == -signal.SIGKILL and not job.stopped)
        if work.tests:
            self.scheduler.queue.appendleft(work.with_tests(work.tests))

    def _read_handover(self, job: _Job, folder: Path, code: int | None) -> int | None:
        """Record what the other runner found. Its exit code is a failure of its own only if no test explains it."""
        work = job.work
        handover = self.plan.handling(work.group, work.file).handover
        found = handover.read_results(folder) if handover else []
        for result in found:
            self.recorder.add(result._replace(group=work.group))
        shutil.rmtree(folder, ignore_errors=True)
        return 0 if code == 1 and any(result.outcome in results.FAILURES for result in found) else code

    def _append_to_log(self, work: Slice, text: str) -> None:
        path = self.launcher.log(work)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(text)

    def _release(self, job: _Job) -> None:
        work, now = job.work, round(self.recorder.now, 2)
        worker = self.scheduler.running[work].worker
        test_seconds = job.test_seconds + (now - work.since if work.current else 0.0)
        span = Span(
            worker, round(job.start, 2), now, work.group, work.file, work.demand.slots, job.startup, test_seconds
        )
        del self._jobs[job.process]
        self.scheduler.release(work)
        self.recorder.journal.write("span", **span._asdict(), at=now)

    def _stop(self, job: _Job, reason: str) -> None:
        if job.stopped is None:
            job.stopped = reason
            self.session.pool.stop(job.process)

    def _stop_all_if_due(self) -> None:
        if self.stop_reason:
            for job in self._jobs.values():
                self._stop(job, _CUT_SHORT)

    def _watch_clocks(self) -> None:
        now = self.recorder.now
        for job in self._jobs.values():
            if now > job.deadline:
                self._stop(job, _TIMED_OUT)

    def _watch_memory(self) -> None:
        """Before the kernel picks a victim, put the largest test off until it can have the machine."""
        if len(self._jobs) < 2 or self.recorder.now - self._memory_checked < _MEMORY_INTERVAL:
            return
        self._memory_checked = self.recorder.now
        table = process_tree.children_by_parent()
        used = {
            job: sum(
                process_tree.private_memory_mb(entry.pid) for entry in process_tree.descendants(job.process.pid, table)
            )
            for job in self._jobs.values()
            if job.process.pid and not job.stopped
        }
        if len(used) > 1 and sum(used.values()) > self.plan.capacity.memory_mb:
            self.launcher.dismiss_parked()
            largest = max(used, key=used.__getitem__)
            if largest.work.current:
                self._stop(largest, _OUT_OF_MEMORY)


def retry_of(work: Slice, name: str, own_machine: bool = False) -> Slice:
    retry = work.with_tests([name])
    retry.is_retry, retry.splittable = True, False
    if own_machine:
        retry.demand = replace(work.demand, exclusive=OWN_MACHINE)
    return retry


def _explain_exit(job: _Job, code: int | None, output: str) -> tuple[str, str]:
    is_command = job.source is None or job.handover_folder is not None
    if job.stopped == _TIMED_OUT:
        outcome = results.TIMEOUT
        what = f"no {'output' if job.handover_folder else 'end'} after {format_duration(job.limit)}"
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
