"""Runs the groups in rounds. Each round lists their files, plans their tests, and runs them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from easybuild.teststep import results
from easybuild.teststep.errors import InputError, PlanningStopped
from easybuild.teststep.events import Loaded
from easybuild.teststep.execution.supervisor import Supervisor
from easybuild.teststep.journal import reasons
from easybuild.teststep.journal.continuing import Rerun
from easybuild.teststep.journal.entries import Planned, Problem
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.identity import EarlierPass
from easybuild.teststep.planning.budget import Cost, choose_fitting
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.slices import Slice, choose_early_files, separate_long_tests, sort_longest_first
from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.reports.progress import RunProgress, Status
from easybuild.teststep.results import AT_EXIT, Kind, Result

# Measured by `make bench`, with room for a slower machine.
_REPORTING_SECONDS_PER_TEST = 6e-5


class Rounds:
    def __init__(
        self,
        plan: Plan,
        journal: Journal,
        clock: Clock,
        supervisor: Supervisor,
        progress: RunProgress,
        earlier_passes: Mapping[str, EarlierPass],
    ) -> None:
        self._plan, self._journal, self._state, self._clock = plan, journal, journal.state, clock
        self._supervisor, self._slicer, self._retries = supervisor, supervisor.slicer, supervisor.retries
        self._progress, self._earlier_passes = progress, earlier_passes
        self._waiting: list[str] = []
        self._to_run = 0
        # By file: None if it cannot be loaded, and the names of the tests of the others.
        self._listings: dict[str, Loaded | None] = {}
        self._listed: dict[str, Sequence[str]] = {}
        self._rerun: Rerun | None = None
        # The groups and files of this round whose tests the supervisor has been given.
        self._queued: set[tuple[str, str]] = set()

    def run(self, rerun: Rerun | None = None) -> None:
        """Run the tests that have no result yet, or those of `rerun`."""
        self._waiting, self._rerun = list(self._plan.groups), rerun
        for groups in self._choose_rounds():
            self._waiting = [name for name in self._waiting if name not in groups]
            self._queued.clear()
            # A mistake in a user's list must show before any test runs.
            self.list_tests(groups, start_early=all(self._plan.groups[name].group.shipped for name in groups))
            self._run_event_loop(self._take_due(groups))
            self._supervisor.end_round()
        if not (self._supervisor.stop_reason or rerun or self._plan.assignment) and len(self._state.attempts) == 1:
            self._journal.warn(self._plan.describe_unused_exclusions(self._listed))

    def _take_due(self, groups: Sequence[str]) -> list[Slice]:
        """Return slices for the files that are listed but not yet queued, in the order in which to start them."""
        files = [(group, file) for group in groups for file in self._get_files(group)]
        files = [each for each in files if each not in self._queued and self._list_pending(*each) is not None]
        self._queued.update(files)
        slices = [each for group, file in files for each in self._cut_slices(group, file)]
        self._to_run += sum(len(each.tests) - len(each.repeated) for each in slices)
        self._clock.reserve = sum(map(len, self._state.planned.values())) * _REPORTING_SECONDS_PER_TEST
        slots = self._plan.capacity.slots
        slices = separate_long_tests(slices, slots)
        sizes = {file: listing.size_mb for file, listing in self._listings.items() if listing}
        order = groups if self._runs_in_list_order(groups) else None
        return sort_longest_first(
            slices, order, self._filter_required(groups), slots, choose_early_files(slices, sizes, slots)
        )

    def _choose_rounds(self) -> Iterator[Sequence[str]]:
        """Yield the groups of each round. Listing takes time, so groups that may never run are not listed early."""
        while self._waiting and not self._supervisor.stop_reason:
            groups = self._waiting
            if self._clock.max_time is not None:
                # If no whole group fits, use the time for a part of the first group that is left.
                required = self._filter_required(groups)
                groups = required or list(self._choose_fitting(groups, self._clock.time_left)) or groups[:1]
            if self._plan.options.fail_fast:
                # The first required group does not wait for the others to be listed.
                is_first = groups[0] in self._filter_required(list(self._plan.groups))[:1]
                groups = groups[:1] if is_first else list(next(itertools.groupby(groups, self._classify_group))[1])
            yield groups

    def _filter_required(self, groups: Sequence[str]) -> list[str]:
        return [name for name in groups if self._plan.groups[name].group.required]

    def _classify_group(self, group: str) -> tuple[bool, set[str]]:
        entry = self._state.groups[group]
        return entry.required, set(entry.files.values())

    def _choose_fitting(self, groups: Sequence[str], seconds: float) -> Sequence[str]:
        return choose_fitting({name: self._estimate_cost(name) for name in groups}, seconds, self._plan.capacity.slots)

    def _runs_in_list_order(self, groups: Sequence[str]) -> bool:
        """Return True to run groups in list order instead of longest first, because the round may be cut short."""
        if self._plan.options.fail_fast or self._clock.max_time is None:
            return self._plan.options.fail_fast
        pending = ((file, self._list_pending(group, file) or ()) for group in groups for file in self._get_files(group))
        guessed = any(name not in self._plan.timings(file).tests for file, names in pending for name in names)
        return guessed or len(self._choose_fitting(groups, self._clock.time_left / 2)) < len(groups)

    def _get_files(self, group: str) -> Iterable[str]:
        return self._state.groups[group].files

    def _estimate_cost(self, group: str) -> Cost:
        return self._slicer.estimate(group, {file: self._list_pending(group, file) for file in self._get_files(group)})

    def _list_pending(self, group: str, file: str) -> list[str] | None:
        """Return the tests that still have to run, or None if the file is not listed yet."""
        names, rerun = self._state.planned.get((group, file)), self._rerun
        if rerun and file not in rerun.files:
            return []
        if names is None:
            return None
        failed = rerun.tests if rerun else frozenset()
        if rerun and file not in rerun.whole_files:
            return [name for name in names if f"{file}::{name}" in failed]
        done = self._state.results
        return [name for name in names if f"{file}::{name}" in failed or f"{file}::{name}" not in done]

    def list_tests(self, groups: Sequence[str], start_early: bool = False) -> None:
        """List the tests in these groups' files, and write the planned ones to the journal."""
        self._list_files(self._list_unplanned(groups), groups if start_early else ())
        self._check_selectors(groups)
        self._write_planned(groups)

    def _list_unplanned(self, groups: Sequence[str]) -> list[tuple[str, str]]:
        files = ((group, file) for group in groups for file in self._get_files(group))
        return [each for each in files if each not in self._state.planned and self._list_pending(*each) is None]

    def _write_planned(self, groups: Sequence[str]) -> None:
        plan, unplanned = self._plan, self._list_unplanned(groups)
        taken: dict[str, set[str]] = {file: set() for _, file in unplanned}
        for (_, file), planned in self._state.planned.items():
            if file in taken:
                taken[file].update(planned)
        for group, file in unplanned:
            known = plan.list_known_tests(group, file)
            if known is None and file not in self._listings:
                continue
            listing = self._listings[file] if known is None else Loaded(known)
            names, alone, _ = listing or Loaded()
            chosen = [name for name in plan.select_tests(group, file, names) if name not in taken[file]]
            taken[file].update(chosen)
            is_emptied = listing is not None and not plan.choice(group, file).select(names, plan.watch)
            self._journal.write(Planned(group, file, chosen, alone, len(names), is_emptied))
            self._take_earlier_passes(group, file, chosen)

    def _list_files(self, files: Iterable[tuple[str, str]], to_start: Sequence[str] = ()) -> None:
        slices: dict[str, Slice] = {}
        for group, file in files:
            if (known := self._plan.list_known_tests(group, file)) is None and file not in self._listings:
                slices.setdefault(file, self._slicer.make_listing(group, file))
            elif known and Kind.of(known[0]) is Kind.TEST:
                self._listed[file] = known
        # Another number of threads needs another server, whose imports take longer than any file's.
        plan = self._plan
        order = sorted(
            slices.values(), key=lambda each: (plan.threads(each.group) == plan.options.threads, -each.timings.startup)
        )
        self._run_event_loop(order, to_start)

    def _run_event_loop(self, slices: Iterable[Slice], to_start: Sequence[str] = ()) -> None:
        """Run the event loop for the slices. Start the tests of the groups `to_start` as their files are listed."""
        supervisor, has_news = self._supervisor, False
        supervisor.add(slices)
        while supervisor.is_busy:
            if listings := supervisor.step():
                has_news = True
                self._listings.update(listings)
                self._listed.update({file: listing.tests for file, listing in listings.items() if listing is not None})
            if to_start and has_news and (self._queued or supervisor.has_idle_worker):
                has_news = False
                with suppress(PlanningStopped):  # The supervisor has to end its processes first.
                    self._start_early(to_start)
            self._progress.update(self._build_status, is_testing=bool(self._queued))
        supervisor.finish()

    def _start_early(self, groups: Sequence[str]) -> None:
        """Start tests while slow files are still being listed, unless those files must run first."""
        self._write_planned(groups)
        required = self._filter_required(groups)
        if self._queued or not (self._list_unplanned(required) or self._runs_in_list_order(groups)):
            self._supervisor.add_late(self._take_due(groups), required)

    def _take_earlier_passes(self, group: str, file: str, names: Sequence[str]) -> None:
        for result in self._earlier_passes.get(file, EarlierPass()).select_results(self._state.groups[group], names):
            passed = result.without_excuse()
            self._retries.write(passed._replace(group=group, message=results.REUSED, unexpected_pass=False))
            self._to_run += 1

    def _check_selectors(self, groups: Sequence[str]) -> None:
        warnings = [warning for selected in self._plan.groups.values() for warning in selected.warnings]
        for selected in map(self._plan.groups.__getitem__, groups):
            unmatched = selected.unmatched(self._listed, self._plan.watch)
            if unmatched and not selected.group.shipped:
                # A shard or a later attempt may have listed only some of the files that a selector matches.
                self._list_files((selected.group.name, file) for file in sorted(set().union(*unmatched.values())))
                unmatched = selected.unmatched(self._listed, self._plan.watch)
            try:
                warnings += selected.report_unmatched(unmatched, self._listed)
            except InputError as error:
                if not self._to_run:
                    raise
                # Some tests have already run, so report the error with their results.
                self._journal.write(Problem(reasons.BAD_SELECTOR, str(error)))
        self._journal.warn(warnings)

    def _cut_slices(self, group: str, file: str) -> Iterator[Slice]:
        state, memory_mb = self._state, self._plan.installation.facts.hardware.memory_mb
        timings, due = self._plan.timings(file), []
        for name in self._list_pending(group, file) or ():
            if timings.memory_mb(name) > memory_mb and f"{file}::{name}" not in state.results:
                reason = f"took {timings.memory_mb(name)} MB of memory before, and there are {memory_mb} MB here"
                self._retries.write(Result(f"{file}::{name}", group, results.NOT_RUN, message=reason))
                self._journal.warn([f"{file}::{name} was not run: it {reason}. Give it more, or exclude it"])
            else:
                due.append(name)
        planned = state.planned.get((group, file), ())
        if not self._rerun:
            for earlier in filter(None, (state.results.get(f"{file}::{name}") for name in (*planned, AT_EXIT))):
                if earlier.retry_due and earlier.group == group:
                    self._retries.resume(earlier)
        suite = self._plan.suite(group, file)
        # Only a pass in a plain run can clear a failure that a plain run has confirmed.
        is_plain = bool(self._rerun and suite.retry and not suite.retry_alone)
        repeated: frozenset[str] = frozenset()
        if due and (is_plain or suite.whole_files) and not suite.schedules_itself:
            repeated = frozenset(name for name in planned if self._retries.can_be_repeated(f"{file}::{name}"))
            repeated = repeated.difference(due)
            wanted = repeated.union(due)
            due = [name for name in planned if name in wanted]
        # What an earlier test has left in the process may be the cause of a crash, so such a file is not split.
        is_whole = is_plain or bool(self._rerun and file in self._rerun.crashed_files)
        for each in self._slicer.cut(group, file, due, is_whole):
            yield replace(self._slicer.make_plain(each) if is_plain else each, repeated=repeated)

    def _build_status(self) -> Status:
        activity = self._supervisor.describe_activity()
        later = 0.0
        with suppress(PlanningStopped):  # The supervisor has to end its processes first.
            later = sum(map(self._estimate_cost, self._waiting), Cost()).seconds(self._plan.capacity.slots)
        seconds_left = min(activity.seconds_left + later * activity.slowdown, self._clock.time_left)
        return Status(self._clock.elapsed, seconds_left, self._to_run, activity.running, activity.waiting)
