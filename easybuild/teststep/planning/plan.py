"""Turns a selection into slices, with estimates of what they cost."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from easybuild.teststep.execution.scheduler import EXIT_SECONDS, Capacity, Demand, Slice
from easybuild.teststep.lists.model import OWN_GPU, OWN_MACHINE, SHARED
from easybuild.teststep.lists.selectors import NameIndex
from easybuild.teststep.planning.budget import Cost
from easybuild.teststep.planning.selection import SelectedGroup, Selection
from easybuild.teststep.planning.sharding import FileWork, ShardAssignment
from easybuild.teststep.planning.suite import FileRules, Suite, source_of
from easybuild.teststep.planning.timings import FileTimings, Timings
from easybuild.teststep.request import Installation, Options

_USABLE_MEMORY = 0.9
_UNKNOWN_MEMORY_MB = 500
_ORDINARY_MEMORY_MB = 1500
_UNKNOWN_FILE_SECONDS = 30.0


class Plan:
    def __init__(self, options: Options, subject: Installation, timings: Timings) -> None:
        self.options = options
        self.subject = subject
        self.selection = Selection(options.test_list, subject.sources, subject.facts, options.excluded_files)
        self.groups = {selected.group.name: selected for selected in self.selection.groups}
        self._timings = timings
        self._handling: dict[str, FileRules] = {}
        hardware = subject.facts.hardware
        self.capacity = Capacity(
            slots=options.jobs or max(1, hardware.cpus // options.threads),
            memory_mb=int(hardware.free_memory_mb * _USABLE_MEMORY),
            gpus=len(hardware.gpus),
        )
        self.deal = ShardAssignment(self._work_by_file(), options.shard.count) if options.shard else None

    def source(self, group: str, file: str) -> Suite | None:
        """None for a group's commands."""
        return source_of(file, self.subject.sources) if file in self.groups[group].files else None

    def handling(self, group: str, file: str) -> FileRules:
        if file not in self._handling:
            source = self.source(group, file)
            # Commands may build on each other, and share a folder.
            self._handling[file] = source.handling(file) if source else FileRules(exclusive=OWN_MACHINE)
        return self._handling[file]

    def timings(self, file: str) -> FileTimings:
        return self._timings.setdefault(file, FileTimings())

    def threads(self, group: str) -> int:
        return self.groups[group].group.threads or self.options.threads

    def files(self, selected: SelectedGroup) -> list[str]:
        """The group's files that this shard has a part in."""
        shard, deal = self.options.shard, self.deal
        return [file for file in selected.all_files if not shard or not deal or shard.number in deal.shards_of[file]]

    def fixed_names(self, selected: SelectedGroup, file: str) -> list[str] | None:
        """The tests of a file that needs no listing."""
        if file not in selected.files:
            return list(selected.commands)
        handover = self.handling(selected.group.name, file).handover
        return list(handover.names(selected.takes_whole(file))) if handover else None

    def tests(self, selected: SelectedGroup, file: str, index: NameIndex) -> list[str]:
        # Only the other runner knows the tests of a file that is handed over.
        is_handed_over = self.handling(selected.group.name, file).handover
        names = index.names if is_handed_over else self.selection.tests(selected, file, index)
        shard = self.options.shard
        return self.deal.tests(shard.number, file, names) if shard and self.deal else names

    def listing(self, group: str, file: str) -> Slice:
        return Slice(group, file, self.timings(file), Demand(memory_mb=_UNKNOWN_MEMORY_MB), is_listing=True)

    def slices(self, group: str, file: str, names: Sequence[str], alone: set[str]) -> Iterator[Slice]:
        """Tests that want the machine or much of its memory get slices of their own, so that the rest need not wait."""
        timings = self.timings(file)
        demand = self._demand(group, file)
        handling = self.handling(group, file)
        ordinary_mb = max(_ORDINARY_MEMORY_MB, self.capacity.memory_mb // self.capacity.slots)
        kinds: dict[tuple[bool, bool], list[str]] = {}
        for name in names:
            kind = (f"{file}::{name}" in alone, timings.memory_mb(name) > ordinary_mb)
            kinds.setdefault(kind, []).append(name)
        for (is_alone, _), tests in kinds.items():
            for part in [[name] for name in tests] if handling.process_per_test else [tests]:
                memory_mb = max(map(timings.memory_mb, part)) or _UNKNOWN_MEMORY_MB
                wanted = replace(demand, memory_mb=memory_mb, exclusive=OWN_MACHINE if is_alone else demand.exclusive)
                yield Slice(group, file, timings, wanted, deque(part), splittable=self._is_divisible(group, file))

    def _is_divisible(self, group: str, file: str) -> bool:
        return file in self.groups[group].files and self.handling(group, file).divisible

    def _demand(self, group: str, file: str) -> Demand:
        listed, handling = self.groups[group].group, self.handling(group, file)
        wishes = (listed.exclusive, handling.exclusive, OWN_GPU if listed.needs.gpus > 1 else SHARED)
        cpus = max(handling.cpus, listed.needs.cpus, self.threads(group))
        return Demand(
            slots=min(self.capacity.slots, math.ceil(cpus / self.options.threads)),
            exclusive=max(wishes, key=(SHARED, OWN_GPU, OWN_MACHINE).index),
            gpus=max(1, listed.needs.gpus, self.capacity.gpus if handling.every_gpu else 0),
            lock=handling.lock or ("" if handling.divisible else file),
        )

    def cost(self, group: str, tests: Mapping[str, Sequence[str] | None]) -> Cost:
        """`tests` by file. For a file not listed yet (None), the tests in its timings stand in."""
        total = Cost()
        for file, names in tests.items():
            timings, demand = self.timings(file), self._demand(group, file)
            selected = self.groups[group]
            if names is None:
                names = self.tests(selected, file, NameIndex(self.fixed_names(selected, file) or timings.tests))
            elif not names:
                continue
            seconds = list(map(timings.seconds, names))
            overhead = timings.startup + EXIT_SECONDS if file in selected.files else 0.0
            untimed = self._untimed_seconds(selected, file) if tests[file] is None else 0.0
            starts = len(seconds) if self.handling(group, file).process_per_test else 1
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
                recorded = NameIndex(name for name in fixed or timings.tests if name in timings.tests)
                names = recorded.names if fixed else self.selection.tests(selected, file, recorded)
                earlier = work.get(file, FileWork({}))
                tests = {**earlier.tests, **{name: timings.seconds(name) for name in names}}
                untimed = self._untimed_seconds(selected, file) if tests else _UNKNOWN_FILE_SECONDS
                work[file] = FileWork(tests, untimed, self._is_divisible(selected.group.name, file))
        return work


def longest_first(slices: Sequence[Slice], group_order: Sequence[str] | None) -> list[Slice]:
    """Group by group if an order is given. Those that want the machine lead, while it is still empty."""
    rank = {name: number for number, name in enumerate(group_order or ())}

    def key(each: Slice) -> tuple[int, bool, float]:
        wants_machine = each.demand.exclusive == OWN_MACHINE
        # Commands keep the order of the list.
        seconds = 0.0 if wants_machine else each.waiting_seconds(0.0) + each.timings.startup
        return rank.get(each.group, 0), not wants_machine, -seconds

    return sorted(slices, key=key)
