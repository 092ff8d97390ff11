"""Works through the groups in rounds: list their files, plan their tests, run them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.scheduler import Slice
from easybuild.teststep.execution.supervisor import Supervisor, retry_of
from easybuild.teststep.journal import results
from easybuild.teststep.journal.results import Result
from easybuild.teststep.lists.selectors import NameIndex, split_id
from easybuild.teststep.planning import budget
from easybuild.teststep.planning.plan import longest_first
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.request import RERUN_FAILED
from easybuild.teststep.units import format_duration

# Measured by `make bench`, with room for a slower machine.
_REPORTING_SECONDS_PER_TEST = 6e-5
_FAILURES_SHOWN_LIVE = 50


class Rounds:
    def __init__(self, supervisor: Supervisor, progress: Progress) -> None:
        self.supervisor = supervisor
        self.progress = progress
        self.plan = supervisor.plan
        self.session = supervisor.session
        self.recorder = supervisor.recorder
        self.journal = self.recorder.journal
        self.record = self.journal.record
        self._waiting = list(self.plan.groups)
        self._to_run = 0
        self._failures_shown = 0
        self._listing = False
        self._indexes: dict[str, NameIndex] = {}
        # For --rerun-failed: the tests, and the whole files, that run again.
        self._again: tuple[set[str], set[str]] | None = None

    def run(self) -> None:
        if self.record.attempts[-1]["kind"] == RERUN_FAILED:
            self._narrow_to_failures()
        for groups in self._rounds():
            self._waiting = [name for name in self._waiting if name not in groups]
            self.list_tests(groups)
            slices = [each for group in groups for each in self._slices(group)]
            self._to_run += sum(len(each.tests) for each in slices)
            self.session.reserve = sum(map(len, self.record.planned.values())) * _REPORTING_SECONDS_PER_TEST
            by_value = self.plan.options.fail_fast or self._is_tight(groups)
            self.supervisor.execute(longest_first(slices, groups if by_value else None), self._tick)
            self.supervisor.launcher.dismiss_parked()
        if not self.supervisor.stop_reason and len(self.record.attempts) == 1 and not self.plan.deal:
            self._warn(self.plan.selection.idle_exclusions())

    def _narrow_to_failures(self) -> None:
        """A failure outside any planned test (at import, at exit, under another runner) takes its file along."""
        failed = {result.id for result in self.record.results.values() if result.outcome in results.FAILURES}
        planned = {f"{file}::{name}" for (_, file), names in self.record.planned.items() for name in names}
        files = {split_id(test_id)[0] for test_id in failed - planned}
        tests = [test_id for test_id in self.record.results if split_id(test_id)[0] in files]
        self.journal.write("forget", tests=tests, files=[key for key in self.record.planned if key[1] in files])
        self._again = (failed, files)

    def _rounds(self) -> Iterator[Sequence[str]]:
        """Listing files takes time too, so what may never run is not listed ahead of what must."""
        while self._waiting and not self.supervisor.stop_reason:
            groups = self._waiting
            if self.session.max_time is not None:
                required = [name for name in groups if self.plan.groups[name].group.required]
                # Time that no whole group fits into goes to a part of the most valuable one left.
                groups = required or list(self.fitting(groups, self.session.time_left)) or groups[:1]
            if self.plan.options.fail_fast:
                groups = list(next(itertools.groupby(groups, self._kind))[1])
            yield groups

    def _kind(self, group: str) -> tuple[bool, set[str]]:
        entry = self.record.groups[group]
        return entry.required, set(entry.files.values())

    def fitting(self, groups: Sequence[str], seconds: float) -> Sequence[str]:
        return budget.fitting({name: self.cost(name) for name in groups}, seconds, self.plan.capacity.slots)

    def _is_tight(self, groups: Sequence[str]) -> bool:
        """Whether the time limit may well cut this round short."""
        if self.session.max_time is None:
            return False
        pending = (
            (file, self._pending(group, file) or ()) for group in groups for file in self.record.groups[group].files
        )
        guessed = any(name not in self.plan.timings(file).tests for file, names in pending for name in names)
        return guessed or len(self.fitting(groups, self.session.time_left / 2)) < len(groups)

    def cost(self, group: str) -> budget.Cost:
        return self.plan.cost(group, {file: self._pending(group, file) for file in self.record.groups[group].files})

    def _pending(self, group: str, file: str) -> list[str] | None:
        """None if the file has yet to be listed."""
        names = self.record.planned.get((group, file))
        if self._again and file not in self._again[1]:
            return [name for name in names or () if f"{file}::{name}" in self._again[0]]
        return None if names is None else [name for name in names if f"{file}::{name}" not in self.record.results]

    def list_tests(self, groups: Sequence[str]) -> None:
        unlisted = [
            (self.plan.groups[group], file)
            for group in groups
            for file in self.record.groups[group].files
            if self._pending(group, file) is None
        ]
        listings: dict[str, Slice] = {}
        for selected, file in unlisted:
            if self.plan.fixed_names(selected, file) is None and file not in self.supervisor.listed:
                listings.setdefault(file, self.plan.listing(selected.group.name, file))
        self._listing = True
        self.supervisor.execute(listings.values(), self._tick)
        self._listing = False
        for file in listings:
            if collected := self.supervisor.listed.get(file):
                self._indexes[file] = NameIndex(collected.pop("tests"))
        self._check_selectors(groups)

        taken: dict[str, set[str]] = {}
        for (_, file), names in self.record.planned.items():
            taken.setdefault(file, set()).update(names)
        for selected, file in unlisted:
            fixed = self.plan.fixed_names(selected, file)
            if fixed is not None or file in self.supervisor.listed:
                index = self._indexes.get(file) or NameIndex(fixed or ())
                chosen = [name for name in self.plan.tests(selected, file, index) if name not in taken.get(file, ())]
                taken.setdefault(file, set()).update(chosen)
                alone = (self.supervisor.listed.get(file) or {}).get("alone", [])
                self.journal.write(
                    "planned", group=selected.group.name, file=file, tests=chosen, alone=alone, size=len(index.names)
                )
                self._take_earlier_passes(selected.group.name, file, chosen)

    def _take_earlier_passes(self, group: str, file: str, names: Sequence[str]) -> None:
        entry = self.record.groups[group]
        for name in names:
            earlier = self.plan.options.earlier_passes.get(f"{file}::{name}")
            if earlier and earlier.threads == entry.threads and earlier.result.seconds <= (entry.timeout or math.inf):
                self.recorder.add(earlier.result._replace(group=group, message=results.HELD, unexpected_pass=False))
                self._to_run += 1

    def _check_selectors(self, groups: Sequence[str]) -> None:
        for group in groups:
            try:
                self.plan.selection.check_selectors(self.plan.groups[group], self._indexes)
            except InputError as error:
                if not self._to_run:
                    raise
                # Tests have run by now, and their results are worth a report.
                self.journal.write("problem", message=str(error))
        self._warn(self.plan.selection.warnings)

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self.record.warnings:
                self.journal.write("warning", message=warning)

    def _slices(self, group: str) -> Iterator[Slice]:
        memory_mb = self.plan.subject.facts.hardware.memory_mb
        for file in self.record.groups[group].files:
            timings = self.plan.timings(file)
            due = []
            for name in self._pending(group, file) or ():
                if timings.memory_mb(name) > memory_mb and f"{file}::{name}" not in self.record.results:
                    reason = f"took {timings.memory_mb(name)} MB of memory before, and there are {memory_mb} MB here"
                    self.recorder.add(Result(f"{file}::{name}", group, results.SKIPPED, message=reason))
                    self._warn([f"{file}::{name} was skipped: it {reason}"])
                else:
                    due.append(name)
            for name in () if self._again else self.record.planned.get((group, file), ()):
                if (earlier := self.record.results.get(f"{file}::{name}")) and earlier.retry_due:
                    yield retry_of(next(self.plan.slices(group, file, [name], self.record.alone)), name)
            yield from self.plan.slices(group, file, due, self.record.alone)

    def _tick(self) -> None:
        for failure in self.recorder.unreported_failures:
            self._failures_shown += 1
            if self._failures_shown <= _FAILURES_SHOWN_LIVE:
                self.progress.say(f"{failure.outcome}: {failure.id}")
        self.recorder.unreported_failures.clear()
        self.progress.update(self._status)

    def _status(self) -> str:
        elapsed = format_duration(self.session.elapsed)
        scheduler = self.supervisor.scheduler
        if self._listing:
            return f"[{elapsed}] listing tests, {len(scheduler.queue) + len(scheduler.running)} files to go"
        later = sum(map(self.cost, self._waiting), budget.Cost()).seconds(self.plan.capacity.slots)
        left = min(scheduler.seconds_left(self.recorder.now) + later, self.session.time_left)
        busy = ", ".join(itertools.islice(dict.fromkeys(each.file for each in scheduler.running), 3))
        done = sum(self.recorder.counts.values())  # Files that are handed over bring tests that were not planned.
        return (
            f"[{elapsed}] {done}/{max(done, self._to_run)} tests, {self.recorder.failures} failed, "
            f"about {format_duration(max(1, math.ceil(left)))} left; running {busy or 'nothing'}"
        )
