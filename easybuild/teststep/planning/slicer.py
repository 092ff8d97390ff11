"""Cuts the tests of a plan into slices, and estimates what they cost."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from easybuild.teststep.lists.model import OWN_GPU, OWN_MACHINE, SHARED
from easybuild.teststep.planning.budget import Cost
from easybuild.teststep.planning.options import NEW
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.slices import EXIT_SECONDS, Demand, Slice
from easybuild.teststep.planning.timings import FileTimings

_UNKNOWN_MEMORY_MB, _ORDINARY_MEMORY_MB = 500, 1500
# Without thread limits, each process may start a thread for every core.
_MOST_PLAIN_AT_ONCE = 4


class Slicer:
    def __init__(self, plan: Plan, startups: Mapping[str, float], alone: Container[str]) -> None:
        """`startups` has the time to load each file, and `alone` the tests that need the machine. Both may grow."""
        self._plan, self._startups, self._alone = plan, startups, alone

    def timings(self, file: str) -> FileTimings:
        timings = self._plan.timings(file)
        return replace(timings, startup=self._startups[file]) if file in self._startups else timings

    def make_listing(self, group: str, file: str) -> Slice:
        demand = Demand(memory_mb=_UNKNOWN_MEMORY_MB, uses_gpu=self._plan.rules(group, file).uses_gpu)
        return Slice(
            group, file, self.timings(file), demand, is_listing=True, shares_process=self._may_share(group, file)
        )

    def make_plain(self, work: Slice) -> Slice:
        """Return the slice to run in a new interpreter, without preloading and thread limits."""
        slots = max(work.demand.slots, self._plan.capacity.slots // _MOST_PLAIN_AT_ONCE)
        demand = replace(work.demand, slots=slots)
        return replace(work, is_plain=True, splittable=False, shares_process=False, demand=demand)

    def cut(self, group: str, file: str, names: Sequence[str], whole: bool = False) -> Iterator[Slice]:
        """Yield slices of a file's tests. Unless `whole`, tests that need the machine or much memory get their own."""
        plan, timings, demand = self._plan, self.timings(file), self._compute_demand(group, file)
        ordinary_mb = max(_ORDINARY_MEMORY_MB, plan.capacity.memory_mb // plan.capacity.slots)
        splittable, shares = plan.is_divisible(group, file) and not whole, self._may_share(group, file)
        kinds: dict[tuple[bool, bool], list[str]] = {}
        for name in names:
            kinds.setdefault((f"{file}::{name}" in self._alone, timings.memory_mb(name) > ordinary_mb), []).append(name)
        if names and (whole or plan.suite(group, file).whole_files):
            kinds = {(any(is_alone for is_alone, _ in kinds), False): list(names)}
        for (is_alone, _), tests in kinds.items():
            parts = [[name] for name in tests] if plan.rules(group, file).process_per_test else [tests]
            for part in parts:
                memory_mb = max(map(timings.memory_mb, part)) or _UNKNOWN_MEMORY_MB
                wanted = replace(demand, memory_mb=memory_mb, exclusive=OWN_MACHINE if is_alone else demand.exclusive)
                yield Slice(group, file, timings, wanted, tuple(part), splittable, shares_process=shares)

    def estimate(self, group: str, tests: Mapping[str, Sequence[str] | None]) -> Cost:
        """Return the estimated cost of `tests`, by file. For a file that is not listed yet (None), use its timings."""
        plan, total = self._plan, Cost()
        for file, listed in tests.items():
            if listed is not None and not listed:
                continue
            timings, demand = self.timings(file), self._compute_demand(group, file)
            known = plan.list_known_tests(group, file)
            seconds = timings.estimates(listed or plan.select_tests(group, file, known or timings.tests))
            overhead = timings.startup + EXIT_SECONDS if known is None else 0.0
            untimed = plan.untimed_seconds(group, file) if listed is None else 0.0
            starts = len(seconds) if plan.rules(group, file).process_per_test else 1
            fills_machine = demand.exclusive == OWN_MACHINE and not plan.suite(group, file).schedules_itself
            slots = plan.capacity.slots if fills_machine else demand.slots
            total += Cost((sum(seconds) + untimed + starts * overhead) * slots, max(seconds, default=0.0) + overhead)
        return total

    def _may_share(self, group: str, file: str) -> bool:
        plan = self._plan
        # --fail-fast needs each exit judged at once, and a later attempt may be there to judge one file's exit.
        if plan.options.fail_fast or plan.options.attempt != NEW or file not in plan.suite(group, file).sharing_files:
            return False
        # A process keeps the GPUs that it was given.
        demand = self._compute_demand(group, file)
        return not (plan.capacity.gpus and (demand.uses_gpu or demand.exclusive == OWN_GPU))

    def _compute_demand(self, group: str, file: str) -> Demand:
        plan = self._plan
        listed, rules = plan.groups[group].group, plan.rules(group, file)
        wishes = (listed.exclusive, rules.exclusive, OWN_GPU if listed.needs.gpus > 1 else SHARED)
        cpus = max(rules.cpus, listed.needs.cpus, plan.threads(group))
        return Demand(
            slots=min(plan.capacity.slots, math.ceil(cpus / plan.options.threads)),
            exclusive=max(wishes, key=(SHARED, OWN_GPU, OWN_MACHINE).index),
            gpus=max(1, listed.needs.gpus, plan.capacity.gpus if rules.every_gpu else 0),
            lock=rules.lock or ("" if plan.is_divisible(group, file) else file),
            uses_gpu=rules.uses_gpu,
        )
