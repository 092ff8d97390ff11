"""The supervisor: starts jobs, handles their events, and blames the running test for a hang or a crash."""

from __future__ import annotations

import itertools
import signal
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from easybuild.teststep import results
from easybuild.teststep.events import (
    Event,
    Exited,
    Found,
    Loaded,
    NotLoaded,
    PassedOn,
    Reported,
    TestEnded,
    Waiting,
)
from easybuild.teststep.execution.gpu_shortage import GpuShortages
from easybuild.teststep.execution.retries import Circumstances, Retries
from easybuild.teststep.execution.running import CUT_SHORT, OUT_OF_MEMORY, TIMED_OUT, ProcessHistory, RunningJob
from easybuild.teststep.execution.scheduler import Scheduler, Task
from easybuild.teststep.execution.sharing import Sharing
from easybuild.teststep.job import Job
from easybuild.teststep.journal.entries import ProcessEnded, Span
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.run_directory import name_log
from easybuild.teststep.lists.model import OWN_MACHINE
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.slicer import Slicer
from easybuild.teststep.planning.slices import PLAIN, Slice
from easybuild.teststep.processes.clock import FAIL_FAST, Clock, Timeouts
from easybuild.teststep.processes.gpu_memory import measure_gpu_memory
from easybuild.teststep.processes.parking import Parking
from easybuild.teststep.processes.pool import Message, Process
from easybuild.teststep.processes.session import POLL_INTERVAL, Session
from easybuild.teststep.results import AT_IMPORT, Result
from easybuild.teststep.stopwatch import STOPWATCH
from easybuild.teststep.targets.gpu_memory import count_processes
from easybuild.teststep.targets.hardware import build_gpu_variables
from easybuild.teststep.targets.machine import count_memory_kills
from easybuild.teststep.worker import process_tree

_MEMORY_INTERVAL = 0.5
# A test's own time limits keep running while the batch job is suspended.
_HARMFUL_SUSPENSION = 5.0
_DRIVER_OUTCOMES = (results.PASSED, results.SKIPPED, *results.FAILURES)


class Activity(NamedTuple):
    running: Sequence[str]
    waiting: int
    seconds_left: float
    slowdown: float


class Supervisor:
    def __init__(
        self, session: Session, plan: Plan, journal: Journal, clock: Clock, log_root: Path, timeouts: Timeouts
    ) -> None:
        self._session, self._plan, self._journal, self._clock = session, plan, journal, clock
        self._log_root, self._timeouts = log_root, timeouts
        self.slicer = Slicer(plan, journal.state.startups, journal.state.alone)
        self.retries = Retries(plan, self.slicer, journal, clock)
        self._scheduler = Scheduler(plan.capacity)
        self._shortages = GpuShortages(plan, journal, self.retries)
        self._parking = Parking(session.pool, plan.capacity.memory_mb, plan.installation.facts.machine.max_workers)
        self._sharing = Sharing(plan, journal, self.retries, session.pool)
        self._running: dict[Process, RunningJob] = {}
        # The files that can only be loaded in a new interpreter.
        self._plain_files: set[str] = set()
        self._listings: dict[str, Loaded | None] = {}
        self._memory_checked = 0.0
        self._numbers = itertools.count(journal.state.last_process + 1)

    @property
    def stop_reason(self) -> str | None:
        options = self._plan.options
        failed = options.fail_fast and len(self._journal.state.attempt_failures) > options.allowed_failures
        return self._clock.stop_reason or (FAIL_FAST if failed else None)

    @property
    def is_busy(self) -> bool:
        return bool(self._running or (self._scheduler.queue and not self.stop_reason))

    @property
    def has_idle_worker(self) -> bool:
        return self._scheduler.has_idle_worker

    def add(self, slices: Iterable[Slice]) -> None:
        self._scheduler.queue.extend(map(self._make_task, slices))
        self._queue_retries()

    def add_late(self, slices: Iterable[Slice], required: Container[str]) -> None:
        """Add slices while others run. Those of the `required` groups go first."""
        self._scheduler.add_late(map(self._make_task, slices), required)

    def step(self) -> dict[str, Loaded | None]:
        """Start what fits, and handle the next events. Return the files that were listed: None if one did not load."""
        while not self.stop_reason and (task := self._scheduler.next(self._clock.now)):
            self._start(task)
        for process, message in self._session.pool.poll(POLL_INTERVAL if self._running else 0):
            self._stop_all_if_due()
            running, is_exit = self._running.get(process), message["event"] == "exit"
            if running and (is_exit or not running.stopped):
                self._advance(self._running.pop(process), message)
            elif is_exit:
                self._parking.forget(process)
                self._scheduler.queue.extendleft(map(Task, self._sharing.handle_idle_exit(process, message)))
        for process in [
            process for process, each in self._running.items() if each.job.wants_ticks and not each.stopped
        ]:
            self._advance(self._running.pop(process), {"event": "tick"})
        self._stop_all_if_due()
        self._watch_clocks()
        self._watch_memory()
        self._queue_after_shortages()
        self._queue_retries()
        listings, self._listings = self._listings, {}
        return listings

    def finish(self) -> None:
        """Drop the tasks that could not start. Call it when nothing runs any more."""
        self._scheduler.queue.clear()
        self._sharing.finish(bool(self.stop_reason))
        self.retries.finish(self.stop_reason)

    def end_round(self) -> None:
        """End the processes that listed a file and were not needed to run it."""
        self._parking.end_all()
        self._sharing.end_idle()

    def describe_activity(self) -> Activity:
        scheduler = self._scheduler
        running = [task.work.file for task in scheduler.running]
        return Activity(running, len(scheduler.queue), scheduler.seconds_left(self._clock.now), scheduler.slowdown)

    def _make_task(self, work: Slice) -> Task:
        return Task(self.slicer.make_plain(work) if work.file in self._plain_files else work)

    def _queue_retries(self) -> None:
        queue, running = self._scheduler.queue, self._scheduler.running
        if not self.stop_reason:
            for retry in self.retries.take_due(task.work for task in itertools.chain(running, queue)):
                # Emptying the machine for each would delay all the rest.
                queue.insert(len(queue) if retry.demand.exclusive == OWN_MACHINE else 0, Task(retry))

    def _queue_after_shortages(self) -> None:
        """When nothing else is left, queue the tests that have lacked GPU memory, and plan by what is free now."""
        if not self._shortages.has_waiting or self.is_busy or self.stop_reason:
            return
        self.end_round()  # The measurement would take the messages of idle processes.
        cards = measure_gpu_memory(self._session, self._plan.installation.facts.accelerator, self._plan.capacity.gpus)
        self._scheduler.processes_per_gpu = count_processes(cards) or self._scheduler.processes_per_gpu
        self._scheduler.queue.extend(map(Task, self._shortages.take_due(cards)))

    def _start(self, task: Task) -> None:
        plan, work = self._plan, task.work
        choice = plan.choice(work.group, work.file)
        # A number of threads that the user has chosen also applies to a plain run.
        has_limit = not work.is_plain or choice.group.threads or plan.options.threads > 1
        # A parked process could occupy a GPU, and not the one that is later assigned to its tests.
        may_park = not (work.is_plain or work.retry or (plan.capacity.gpus and work.demand.uses_gpu))
        process, history = self._sharing.take(work) or (None, ProcessHistory(next(self._numbers)))
        job = Job(
            session=self._session,
            choice=choice,
            queue=task,
            planned=self._journal.state.planned.get((work.group, work.file), ()),
            log=self._log_root / name_log(work.file),
            threads=plan.threads(work.group) if has_limit else None,
            gpu_variables=self._choose_gpus(self._scheduler.running[task].gpus),
            secrets=plan.options.secrets,
            is_listing=work.is_listing,
            is_retry=bool(work.retry),
            is_plain=work.is_plain,
            clock=self._clock,
            timeouts=self._timeouts,
            parking=self._parking if may_park else None,
            slots=plan.capacity.slots,
            process=process,
            may_pass_on=lambda size_mb: self._may_pass_on(work, size_mb),
        )
        events = plan.suite(work.group, work.file).get_driver(work.file).run(job)
        self._advance(RunningJob(task, job, events, history), None)

    def _may_pass_on(self, work: Slice, size_mb: int) -> bool:
        if not self._sharing.is_wanted(work, size_mb, (task.work for task in self._scheduler.queue)):
            return False
        # If the time limit stopped the process, none of its files would have passed.
        return work.is_listing or self._clock.time_left > 2 * self._scheduler.seconds_left(self._clock.now)

    def _choose_gpus(self, gpus: Sequence[int]) -> dict[str, str]:
        return build_gpu_variables(self._plan.installation.facts.accelerator, self._session.pool.environment, gpus)

    def _advance(self, running: RunningJob, message: Message | None) -> None:
        """Give the driver a message, and handle its events until it waits again or has finished."""
        try:
            event = next(running.events) if message is None else running.events.send(message)
            while not isinstance(event, Waiting):
                self._handle(running, event)
                event = next(running.events)
        except StopIteration:
            self._handle(running, Exited(None, "", is_outcome=True))  # Ignored if the driver has reported an end.
            self._release(running)
            return
        if running.job.process is None:
            raise RuntimeError(f"the driver of {running.task.work.file} waits for a process, and has started none")
        self._running[running.job.process] = running

    def _handle(self, running: RunningJob, event: Event) -> None:
        work = running.task.work
        if (outcome := getattr(event, "outcome", "")) and outcome not in _DRIVER_OUTCOMES:
            raise ValueError(f"the driver of {work.file} gave the outcome '{outcome}', not one of {_DRIVER_OUTCOMES}")
        if isinstance(event, PassedOn) and running.job.process:
            running.has_ended = True
            self._sharing.keep(running.job.process, running.history, replace(work, tests=tuple(running.finished)))
        # What a driver makes of a process that we have stopped is no result.
        if running.has_ended or (running.stopped and not isinstance(event, (Exited, Found))):
            return
        running.has_ended = isinstance(event, (Exited, NotLoaded)) or (isinstance(event, Loaded) and work.is_listing)
        if isinstance(event, TestEnded):
            self._handle_test(running, event)
        elif isinstance(event, Reported):
            running.task.end_waiting(event.name, event.seconds)
            running.test_seconds += event.seconds / self._plan.capacity.slots
            result = Result(f"{work.file}::{event.name}", work.group, event.outcome, event.seconds, event.message)
            self.retries.record(work, result, Circumstances())
        elif isinstance(event, Exited):
            self._handle_exit(running, event)
        elif isinstance(event, Loaded):
            running.startup = round(self._clock.now - running.job.started_at, 2)
            # Splitting the task costs this once more. The file's first import may have had to compile byte code.
            running.task.timings = replace(running.task.timings, startup=running.startup)
            if not work.retry:
                self.retries.record_loaded(work)
            if work.is_listing:
                self._listings[work.file] = event._replace(size_mb=0) if work.shares_process else event
        elif isinstance(event, NotLoaded):
            self._handle_not_loaded(running, event)
        elif isinstance(event, Found):
            for result in event.results:
                self.retries.write(result._replace(group=work.group))

    def _handle_test(self, running: RunningJob, ended: TestEnded) -> None:
        task, job, now = running.task, running.job, self._clock.now
        is_failure = ended.outcome in results.FAILURES
        running.finished.append(job.doing)
        if is_failure and STOPWATCH.stopped_seconds - job.suspended_before > _HARMFUL_SUSPENSION:
            running.append_to_log(f"--- {job.doing} runs again, as the job was suspended meanwhile\n")
            self._scheduler.queue.appendleft(Task(self._take_for_restart(running)))
            task.end_current(now)
            return
        if self._set_aside_for_memory(running, ended):
            return
        lasting_errors = self._plan.suite(task.work.group, task.work.file).lasting_errors
        if is_failure and task.waiting and any(text in ended.message for text in lasting_errors):
            self._scheduler.queue.appendleft(task.split_off_all())
        how = Circumstances(running.number, not task.waiting, ended.in_teardown, ended.is_missing)
        self._record(running, ended._replace(seconds=min(ended.seconds, now - task.since)), how)
        if task.waiting and not self.retries.is_still_needed(task.work):
            task.split_off_all()
            running.ends_early = True

    def _set_aside_for_memory(self, running: RunningJob, ended: TestEnded) -> bool:
        """Return True if the test may have lacked GPU memory. It then runs again later, and its process ends."""
        task, work, name = running.task, running.task.work, running.job.doing
        failure = Result(f"{work.file}::{name}", work.group, ended.outcome, message=ended.message)
        if not self._shortages.may_explain(work, failure):
            return False
        running.append_to_log(f"--- {name} is set aside, as GPU memory may have run out\n")
        self._shortages.set_aside(self._take_for_restart(running), failure)
        if task.waiting and name == work.tests[0]:
            self._shortages.set_aside_untried(task.split_off_all().work, failure)
        elif task.waiting:
            self._scheduler.queue.appendleft(task.split_off_all())
        task.end_current(self._clock.now)
        running.ends_early = True
        return True

    def _take_for_restart(self, running: RunningJob) -> Slice:
        """Return a slice for the running test. If its file has to stay whole, that is all of the job's slice."""
        work, name = running.task.work, running.job.doing
        if not self._plan.suite(work.group, work.file).whole_files and work.retry != PLAIN:
            return replace(work, tests=(name,))
        running.task.split_off_all()
        running.ends_early = True
        return replace(work, repeated=work.repeated.union(work.tests[: work.tests.index(name)]))

    def _record(self, running: RunningJob, ended: TestEnded, how: Circumstances) -> None:
        task, work = running.task, running.task.work
        test_id = f"{work.file}::{running.job.doing}"
        result = Result(test_id, work.group, ended.outcome, ended.seconds, ended.message, ended.memory_mb)
        self.retries.record(work, result, how)
        if task.current:
            running.test_seconds += ended.seconds
            task.end_current(self._clock.now)

    def _handle_not_loaded(self, running: RunningJob, event: NotLoaded) -> None:
        work, (outcome, message) = running.task.work, event
        if work.retry:
            return  # The first failures count.
        if running.is_shared:
            self._search(running, outcome, message)
            return
        if outcome == results.SKIPPED and not work.is_listing:
            outcome, message = results.ERROR, f"the file had tests when it was first imported, but now: {message}"
        result = Result(f"{work.file}::{AT_IMPORT}", work.group, outcome, self._clock.now - running.job.started_at)
        result = result._replace(message=message)
        if self._shortages.may_explain(work, result):
            self._shortages.set_aside(work, result)
        elif self.retries.record_import(work, result):
            self._plain_files.add(work.file)
            self._scheduler.queue.appendleft(self._make_task(work))
        elif work.is_listing:
            self._listings[work.file] = None

    def _handle_exit(self, running: RunningJob, exited: Exited) -> None:
        task, job = running.task, running.job
        if job.process and not job.process.pid:
            running.append_to_log(exited.output)  # The output is that of a server, which died in its imports.
        if running.stopped == CUT_SHORT:
            if task.current:
                running.append_to_log(f"--- {job.doing} was stopped ({self.stop_reason})\n")
            return
        outcome, message = running.explain_exit(exited)
        if job.doing == AT_IMPORT:
            self._handle_not_loaded(running, NotLoaded(outcome, message))
            return
        if running.is_shared and outcome != results.PASSED:
            self._search(running, outcome, message)
        elif running.stopped == OUT_OF_MEMORY and task.current:
            self._scheduler.queue.append(Task(self._take_for_restart(running).alone()))
        elif (
            running.ends_early
            or (exited.is_outcome and not task.current)
            or self._set_aside_for_memory(running, TestEnded(outcome, message, 0.0))
        ):
            self._journal.write(ProcessEnded(running.number))
        else:
            was_killed = exited.code == -signal.SIGKILL and not running.stopped
            lacked_memory = was_killed and count_memory_kills() > running.memory_kills_before
            # If the process is the test, its exit is not judged separately.
            number = 0 if exited.is_outcome else running.number
            how = Circumstances(number, was_killed=was_killed, lacked_memory=lacked_memory)
            seconds = running.measure_current_test(self._clock.now)
            self._record(running, TestEnded(outcome, message, seconds), how)
        if task.waiting and self.retries.is_still_needed(task.work):
            self._scheduler.queue.appendleft(task.copy_with_tests(task.waiting))

    def _search(self, running: RunningJob, outcome: str, message: str) -> None:
        again = self._sharing.handle_bad_end(running, outcome, message, self._clock.now)
        self._scheduler.queue.extendleft(map(Task, again))

    def _release(self, running: RunningJob) -> None:
        task, work, now = running.task, running.task.work, round(self._clock.now, 2)
        worker, start = self._scheduler.running[task].worker, round(running.job.started_at, 2)
        test_seconds = running.test_seconds + running.measure_current_test(now)
        self._scheduler.release(task)
        self._journal.write(
            Span(worker, start, now, work.group, work.file, work.demand.slots, running.startup, test_seconds)
        )

    def _stop(self, process: Process, reason: str) -> None:
        if self._running[process].stopped is None:
            self._running[process].stopped = reason
            self._session.pool.stop(process)

    def _stop_all_if_due(self) -> None:
        if self.stop_reason:
            for process in self._running:
                self._stop(process, CUT_SHORT)
            self._sharing.end_idle()

    def _watch_clocks(self) -> None:
        now = self._clock.now
        for process, running in self._running.items():
            if now > running.job.deadline:
                self._stop(process, TIMED_OUT)

    def _watch_memory(self) -> None:
        """If the running tests together exceed the memory, stop the largest. It then runs again alone."""
        if len(self._running) < 2 or self._clock.now - self._memory_checked < _MEMORY_INTERVAL:
            return
        self._memory_checked = self._clock.now
        table = process_tree.read_process_table()
        used = {
            process: sum(
                process_tree.read_private_mb(each.pid) for each in process_tree.list_descendants(process.pid, table)
            )
            for process, running in self._running.items()
            if process.pid and not running.stopped
        }
        if len(used) > 1 and sum(used.values()) > self._plan.capacity.memory_mb:
            self._parking.end_all()
            self._sharing.end_idle(only_unused=True)
            largest = max(used, key=used.__getitem__)
            if self._running[largest].task.current:
                self._stop(largest, OUT_OF_MEMORY)
