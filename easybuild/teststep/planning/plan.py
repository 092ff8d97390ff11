"""Turns a selection into slices, with estimates of what they cost."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from easybuild.teststep.errors import PlanningStopped
from easybuild.teststep.lists.model import OWN_GPU, OWN_MACHINE, SHARED
from easybuild.teststep.lists.selectors import Selector, SelectorSet, without_match
from easybuild.teststep.paths import TEST_SUITES
from easybuild.teststep.planning.budget import Cost
from easybuild.teststep.planning.known_failures import KnownFailures
from easybuild.teststep.planning.selection import (
    SelectedGroup,
    check_floors,
    check_needs,
    holds,
    select_groups,
    with_hidden_names,
)
from easybuild.teststep.planning.sharding import FileWork, ShardAssignment
from easybuild.teststep.planning.suite import FileRules, Suite, suite_of
from easybuild.teststep.planning.timings import FileTimings, Timings
from easybuild.teststep.request import Installation, Options
from easybuild.teststep.shell import after_prefix
from easybuild.teststep.targets.environment import thread_environment

# Leaving a process and tidying up after it, which a split pays for once more.
EXIT_SECONDS = 0.5
_USABLE_MEMORY = 0.9
_UNKNOWN_MEMORY_MB = 500
_ORDINARY_MEMORY_MB = 1500
_UNKNOWN_FILE_SECONDS = 30.0
# A process's context takes several hundred megabytes of a GPU, and its tests more.
_GPU_MB_PER_PROCESS = 2000
_PER_UNKNOWN_GPU, _MOST_PER_GPU = 8, 16
# A test starts by itself if it takes this much of the time that its round will, and repays a process.
_LONG_SHARE, _LONG_IN_STARTS = 0.1, 4
_NAMES_BETWEEN_LOOKS = 200
_SHIPPED = str(TEST_SUITES)
# Commands may build on each other, and share a folder.
_COMMAND_RULES = FileRules(exclusive=OWN_MACHINE)


@dataclass(frozen=True)
class Capacity:
    slots: int
    memory_mb: int
    gpus: int = 0
    processes_per_gpu: int = _PER_UNKNOWN_GPU


@dataclass(frozen=True)
class Demand:
    slots: int = 1
    memory_mb: int = 0
    exclusive: str = SHARED
    # How many it needs to itself, if it is exclusive about GPUs.
    gpus: int = 1
    lock: str = ""
    uses_gpu: bool = True


@dataclass(frozen=True)
class Slice:
    """Tests of one file and one group, which one process runs in order."""

    group: str
    file: str
    timings: FileTimings
    demand: Demand = Demand()
    tests: Sequence[str] = ()
    splittable: bool = True
    is_retry: bool = False
    # The file is only imported, to learn its tests.
    is_listing: bool = False

    @property
    def seconds(self) -> float:
        """For ordering, where a guess that is too low costs far more than one that is too high."""
        return sum(self.timings.estimates(self.tests, cautious=True)) + self.timings.startup

    def alone(self) -> Slice:
        return replace(self, demand=replace(self.demand, exclusive=OWN_MACHINE))

    def retry_of(self, name: str) -> Slice:
        return replace(self, tests=(name,), is_retry=True, splittable=False)


class Plan:
    """What runs where, and at what cost. It reads no file, starts no process, and never changes."""

    def __init__(
        self, options: Options, installation: Installation, timings: Timings, is_stopped: Callable[[], object] = bool
    ) -> None:
        self._is_stopped, self._matched = is_stopped, itertools.count(1)
        self.options = options
        self.installation = installation
        facts, test_list = installation.facts, options.test_list
        check_floors(test_list, (suite.name for suite in installation.suites))
        selection = select_groups(test_list, installation.suites, facts, options.excluded_files)
        self.groups = {each.group.name: each for each in with_hidden_names(selection, options.secrets)}
        self.known_failures = KnownFailures([known for known in test_list.known_failures if holds(known.when, facts)])
        self._timings = timings
        self.capacity = Capacity(
            slots=min(options.jobs or max(1, facts.hardware.cpus // options.threads), facts.machine.max_workers),
            memory_mb=int(facts.hardware.free_memory_mb * _USABLE_MEMORY),
            gpus=len(facts.hardware.gpus),
            processes_per_gpu=_processes_per_gpu(installation.gpu_memory_mb),
        )
        self.assignment = ShardAssignment(self._work_by_file(), options.shard.count) if options.shard else None

    def watch(self, names: Iterable[str]) -> Iterator[str]:
        """Pass names through to be matched, which can take long. Raise PlanningStopped if the run has to end."""
        for name in names:
            if next(self._matched) % _NAMES_BETWEEN_LOOKS == 0 and self._is_stopped():
                raise PlanningStopped
            yield name

    def with_startups(self, seconds: Mapping[str, float]) -> Plan:
        """Copy the plan, with the times that these files have just taken to load."""
        plan = copy.copy(self)
        measured = {file: replace(self.timings(file), startup=startup) for file, startup in seconds.items()}
        plan._timings = {**self._timings, **measured}
        return plan

    def suite(self, group: str, file: str) -> Suite | None:
        """The suite of a file, or None for a group's commands."""
        return suite_of(file, self.installation.suites) if file in self.groups[group].files else None

    def rules(self, group: str, file: str) -> FileRules:
        suite = self.suite(group, file)
        return suite.rules.get(file, FileRules()) if suite else _COMMAND_RULES

    def check_needs(self) -> None:
        """Refuse to run files that are certain to fail of something that the machine lacks."""
        files = (file for selected in self.groups.values() for file in self.files(selected) if file in selected.files)
        check_needs(files, self.installation.suites, self.installation.facts.machine)

    def command_line(self, group: str, name: str) -> list[str]:
        return ["bash", "-c", after_prefix(self.options.command_prefix, self.groups[group].commands[name])]

    def command_variables(self, group: str) -> dict[str, str]:
        threads = self.groups[group].group.threads
        return thread_environment(threads) if threads else {}

    def timings(self, file: str) -> FileTimings:
        return self._timings.get(file) or FileTimings()

    def threads(self, group: str) -> int:
        return self.groups[group].group.threads or self.options.threads

    def files(self, selected: SelectedGroup) -> list[str]:
        """The group's files that this shard has a part in."""
        shard, assignment = self.options.shard, self.assignment
        if not shard or not assignment:
            return selected.all_files
        return [file for file in selected.all_files if shard.number in assignment.shards_of[file]]

    def fixed_names(self, selected: SelectedGroup, file: str) -> list[str] | None:
        """The tests of a file that needs no listing."""
        if file not in selected.files:
            return list(selected.commands)
        runner = self.rules(selected.group.name, file).runner
        return list(runner.names(selected.takes_whole(file))) if runner else None

    def selected_tests(self, selected: SelectedGroup, file: str, names: Collection[str]) -> list[str]:
        # Only the external runner knows the tests of a file that is handed over.
        return list(names) if self.rules(selected.group.name, file).runner else selected.tests(file, names, self.watch)

    def tests(self, selected: SelectedGroup, file: str, names: Collection[str]) -> list[str]:
        """This shard's part of the selected tests."""
        shard, chosen = self.options.shard, self.selected_tests(selected, file, names)
        return self.assignment.tests(shard.number, file, chosen) if shard and self.assignment else chosen

    def idle_exclusions(self, listed: Mapping[str, Sequence[str]]) -> list[str]:
        """Warn of a user's exclusions that match nothing, given the tests of every file that could be listed."""
        used = set().union(*(selected.used_on_files for selected in self.groups.values()))
        tests: dict[SelectorSet, dict[str, Collection[str]]] = {}
        for selected in self.groups.values():
            for file in selected.all_files:
                if self.rules(selected.group.name, file).runner:
                    used.update(selected.plain_exclusions(file))
                names = listed.get(file, ()) if file in selected.files else selected.commands
                for exclusions in selected.exclusions:
                    tests.setdefault(exclusions, {})[file] = names
        idle: set[Selector] = set()
        for exclusions, files in tests.items():
            due = (each for each in exclusions.selectors if not (each in used or each.origin.startswith(_SHIPPED)))
            given = ((exclusions.files.matching(file), self.watch(names)) for file, names in files.items())
            idle |= without_match(due, given, bare_names=True)
        return sorted(f"{each.origin}: the exclusion '{each.text}' matches nothing that is selected" for each in idle)

    def listing(self, group: str, file: str) -> Slice:
        demand = Demand(memory_mb=_UNKNOWN_MEMORY_MB, uses_gpu=self.rules(group, file).uses_gpu)
        return Slice(group, file, self.timings(file), demand, is_listing=True)

    def slices(self, group: str, file: str, names: Sequence[str], alone: set[str]) -> Iterator[Slice]:
        """Cut a file's tests into slices. Those that want the machine or much memory get their own, so others go on."""
        timings = self.timings(file)
        demand = self._demand(group, file)
        rules = self.rules(group, file)
        ordinary_mb = max(_ORDINARY_MEMORY_MB, self.capacity.memory_mb // self.capacity.slots)
        kinds: dict[tuple[bool, bool], list[str]] = {}
        for name in names:
            kind = (f"{file}::{name}" in alone, timings.memory_mb(name) > ordinary_mb)
            kinds.setdefault(kind, []).append(name)
        for (is_alone, _), tests in kinds.items():
            for part in [[name] for name in tests] if rules.process_per_test else [tests]:
                memory_mb = max(map(timings.memory_mb, part)) or _UNKNOWN_MEMORY_MB
                wanted = replace(demand, memory_mb=memory_mb, exclusive=OWN_MACHINE if is_alone else demand.exclusive)
                yield Slice(group, file, timings, wanted, tuple(part), splittable=self._is_divisible(group, file))

    def _is_divisible(self, group: str, file: str) -> bool:
        return file in self.groups[group].files and self.rules(group, file).divisible

    def _demand(self, group: str, file: str) -> Demand:
        listed, rules = self.groups[group].group, self.rules(group, file)
        wishes = (listed.exclusive, rules.exclusive, OWN_GPU if listed.needs.gpus > 1 else SHARED)
        cpus = max(rules.cpus, listed.needs.cpus, self.threads(group))
        return Demand(
            slots=min(self.capacity.slots, math.ceil(cpus / self.options.threads)),
            exclusive=max(wishes, key=(SHARED, OWN_GPU, OWN_MACHINE).index),
            gpus=max(1, listed.needs.gpus, self.capacity.gpus if rules.every_gpu else 0),
            lock=rules.lock or ("" if rules.divisible else file),
            uses_gpu=rules.uses_gpu,
        )

    def cost(self, group: str, tests: Mapping[str, Sequence[str] | None]) -> Cost:
        """Estimate the cost of `tests`, by file. For a file not listed yet (None), its timed tests stand in."""
        total = Cost()
        for file, names in tests.items():
            timings, demand = self.timings(file), self._demand(group, file)
            selected = self.groups[group]
            if names is None:
                names = self.tests(selected, file, self.fixed_names(selected, file) or timings.tests)
            elif not names:
                continue
            seconds = timings.estimates(names)
            overhead = timings.startup + EXIT_SECONDS if file in selected.files else 0.0
            untimed = self._untimed_seconds(selected, file) if tests[file] is None else 0.0
            starts = len(seconds) if self.rules(group, file).process_per_test else 1
            slots = self.capacity.slots if demand.exclusive == OWN_MACHINE else demand.slots
            total += Cost((sum(seconds) + untimed + starts * overhead) * slots, max(seconds, default=0.0) + overhead)
        return total

    def _untimed_seconds(self, selected: SelectedGroup, file: str) -> float:
        """For a file that is selected whole, what its timings know of but have not timed."""
        return self.timings(file).untimed_seconds if selected.takes_whole(file) else 0.0

    def _work_by_file(self) -> dict[str, FileWork]:
        work: dict[str, FileWork] = {}
        for selected in self.groups.values():
            for file in selected.all_files:
                timings, fixed = self.timings(file), self.fixed_names(selected, file)
                recorded = [name for name in fixed or timings.tests if name in timings.tests]
                names = recorded if fixed else selected.tests(file, recorded, self.watch)
                earlier = work.get(file, FileWork({}))
                tests = {**earlier.tests, **{name: timings.seconds(name) for name in names}}
                untimed = self._untimed_seconds(selected, file) if tests else _UNKNOWN_FILE_SECONDS
                work[file] = FileWork(tests, untimed, self._is_divisible(selected.group.name, file))
        return work


def _processes_per_gpu(memory_mb: int) -> int:
    return max(1, min(_MOST_PER_GPU, memory_mb // _GPU_MB_PER_PROCESS)) if memory_mb else _PER_UNKNOWN_GPU


def with_long_tests_apart(slices: Sequence[Slice], slots: int) -> list[Slice]:
    """Give each long test a slice of its own. Behind others, it would start late and end the run alone."""
    share = _LONG_SHARE * sum(each.seconds * each.demand.slots for each in slices) / slots
    apart = []
    for each in slices:
        limit = max(share, _LONG_IN_STARTS * (each.timings.startup + EXIT_SECONDS))
        can_be_shared = slots > 1 and each.splittable and each.demand.exclusive == SHARED and not each.demand.lock
        long = {name: None for name in each.tests if can_be_shared and each.timings.seconds(name) > limit}
        parts = [*((name,) for name in long), tuple(name for name in each.tests if name not in long)]
        apart += [replace(each, tests=part) for part in parts if part] if long else [each]
    return apart


def longest_first(
    slices: Sequence[Slice], group_order: Sequence[str] | None, required: Container[str] = ()
) -> list[Slice]:
    """Order slices: those of required groups first, and group by group if an order is given.

    Among equals, those that want the machine lead, while it is still empty.
    """
    rank = {name: number for number, name in enumerate(group_order or ())}

    def key(each: Slice) -> tuple[bool, int, bool, float]:
        wants_machine = each.demand.exclusive == OWN_MACHINE
        # Commands keep the order of the list.
        seconds = 0.0 if wants_machine else each.seconds
        return each.group not in required, rank.get(each.group, 0), not wants_machine, -seconds

    return sorted(slices, key=key)
