"""Lets one process run several files, so that they pay for one exit. Only a suite's `sharing_files` do that.

A result in such a process counts as in any other. But a crash, a hang or a bad exit may come from any of its files. So
it is only a suspect at first, and each file runs again in a process of its own. If that shows no file to be at fault,
the suspect counts.
"""

from __future__ import annotations

import signal
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from easybuild.teststep import results
from easybuild.teststep.execution.retries import Retries
from easybuild.teststep.execution.running import OUT_OF_MEMORY, ProcessHistory, RunningJob, describe_end
from easybuild.teststep.journal.entries import ProcessEnded
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.slices import Slice
from easybuild.teststep.processes.pool import Message, Pool, Process
from easybuild.teststep.processes.session import describe_exit
from easybuild.teststep.results import AT_EXIT, AT_IMPORT, Result

# A process does not return all the memory of large tests. Above this, it is better to pay for an exit.
_MOST_MB = 250


class Sharing:
    def __init__(self, plan: Plan, journal: Journal, retries: Retries, pool: Pool) -> None:
        self._plan, self._journal, self._retries, self._pool = plan, journal, retries, pool
        self._idle: dict[Process, ProcessHistory] = {}
        # The processes that ended badly, each with the failure that counts unless a file is found.
        self._searches: list[tuple[ProcessHistory, Result | None]] = []
        self._has_searched = False

    def take(self, work: Slice) -> tuple[Process, ProcessHistory] | None:
        """Return an idle process for the slice, or None if it needs a new one."""
        fitting = [process for process, history in self._idle.items() if self._can_run(history, work)]
        if not fitting:
            return None
        process = max(fitting, key=lambda each: (bool(self._idle[each].ran), work.file in self._idle[each].files))
        return process, self._idle.pop(process)

    def is_wanted(self, work: Slice, size_mb: int, queued: Iterable[Slice]) -> bool:
        """Return True if the process of a finished slice should wait for another.

        A process that has run tests only waits if a queued slice is certain to take it. So it always gets to its exit.
        """
        if work.is_listing:
            return work.shares_process
        if not work.shares_process or self._has_searched or self._journal.state.attempt_failures:
            return False
        kind = self._classify(work)
        takers = sum(each.shares_process and not each.is_listing and self._classify(each) == kind for each in queued)
        waiting = sum(bool(each.ran) and self._classify(each.ran[0]) == kind for each in self._idle.values())
        return takers > waiting and size_mb <= _MOST_MB

    def keep(self, process: Process, history: ProcessHistory, work: Slice) -> None:
        (history.listed if work.is_listing else history.ran).append(work)
        self._idle[process] = history

    def end_idle(self, only_unused: bool = False) -> None:
        for process in [process for process, history in self._idle.items() if not (only_unused and history.ran)]:
            del self._idle[process]
            self._pool.stop(process)

    def handle_bad_end(self, running: RunningJob, outcome: str, message: str, now: float) -> list[Slice]:
        """Return the slices that run each file of the job's process alone, to find the one that has ended it."""
        task, work, doing = running.task, running.task.work, running.job.doing
        running.append_to_log(f"--- {outcome} in a process that other files have used; each runs again alone\n")
        suspect = Result(f"{work.file}::{doing}", work.group, outcome, running.measure_current_test(now), message)
        is_suspect = suspect.is_failure and running.stopped != OUT_OF_MEMORY
        unfinished = task.waiting if doing == AT_IMPORT else filter(None, [task.current])
        earlier = self._search(running.history, suspect if is_suspect else None)
        return [*earlier, _separate(work, running.finished, *unfinished)]

    def handle_idle_exit(self, process: Process, message: Message) -> list[Slice]:
        """Return the slices to run again after a process has ended between two jobs."""
        history, code = self._idle.pop(process, None), message["code"]
        if not (history and history.ran):
            return []
        last, text = history.ran[-1], describe_end(f"the process {describe_exit(code)}", message["output"])
        suspect = Result(f"{last.file}::{AT_EXIT}", last.group, results.CRASHED, message=text)
        # No file is at fault if someone else has killed the process while it waited.
        return self._search(history, None if code in (None, -signal.SIGKILL) else suspect)

    def finish(self, is_stopped: bool) -> None:
        """Write the suspects that no file accounts for. Call it when nothing runs any more."""
        for history, suspect in self._searches:
            if suspect and not self._is_explained(suspect, history.files):
                how = "The run stopped before each had run alone" if is_stopped else "None of them did this alone"
                note = f"The process was shared by {', '.join(dict.fromkeys([*history.files, suspect.file]))}. {how}."
                self._retries.write(suspect._replace(message=f"{suspect.message}\n{note}"))
            if not is_stopped:
                self._journal.write(ProcessEnded(history.number))
        self._searches.clear()

    def _search(self, history: ProcessHistory, suspect: Result | None) -> list[Slice]:
        self._has_searched = True
        self._searches.append((history, suspect))
        return [_separate(work, work.tests) for work in history.ran]

    def _is_explained(self, suspect: Result, files: Sequence[str]) -> bool:
        """Return True if the suspect has failed again, or one of the files has ended a process of its own badly."""
        return any(
            result.id == suspect.id or result.is_outside_tests or result.outcome in (results.CRASHED, results.TIMEOUT)
            for result in self._journal.state.results.values()
            if (result.is_failure or result.outcome == results.KNOWN_FAILURE) and result.file in (*files, suspect.file)
        )

    def _can_run(self, history: ProcessHistory, work: Slice) -> bool:
        if not work.shares_process:
            return False
        if history.ran:
            return not work.is_listing and self._classify(history.ran[0]) == self._classify(work)
        return self._describe_setup(history.listed[0]) == self._describe_setup(work)

    def _classify(self, work: Slice) -> Hashable:
        # A required group must not wait for other groups to have its exit judged: the run may be stopped before.
        return self._describe_setup(work), self._plan.groups[work.group].group.required

    def _describe_setup(self, work: Slice) -> Hashable:
        return self._plan.suite(work.group, work.file).name, self._plan.threads(work.group)


def _separate(work: Slice, finished: Sequence[str], *more: str) -> Slice:
    """Return a slice that runs these tests in a process of its own. The `finished` ones already have a result."""
    return replace(work, tests=(*finished, *more), repeated=frozenset(finished), splittable=False, shares_process=False)
