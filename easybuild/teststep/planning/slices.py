"""Slices, the units of work that the scheduler starts, and their order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from easybuild.teststep.lists.model import OWN_MACHINE, SHARED
from easybuild.teststep.planning.timings import FileTimings

# The time to end a process and clean up after it. Splitting a slice costs that once more.
EXIT_SECONDS = 0.5
# The kinds of retry. execution/retries.py explains them.
PLAIN, CONTROL = "plain", "control"
# A test gets its own slice if it takes this share of its round's time, and as long as this many process starts.
_LONG_SHARE, _LONG_IN_STARTS = 0.1, 4
# A listed file whose process takes this much memory should not wait for long.
_LARGE_MB = 30


@dataclass(frozen=True)
class Capacity:
    slots: int
    memory_mb: int
    gpus: int = 0
    # How many processes may share each GPU. Empty if their memory is not known.
    processes_per_gpu: Sequence[int] = ()


@dataclass(frozen=True)
class Demand:
    slots: int = 1
    memory_mb: int = 0
    exclusive: str = SHARED
    # How many GPUs the slice needs for itself, if `exclusive` is OWN_GPU.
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
    # The kind of retry, if it is one.
    retry: str = ""
    # In a new interpreter, without preloading and thread limits.
    is_plain: bool = False
    # The tests that already have a result, and only run again because the others may depend on them.
    repeated: frozenset[str] = frozenset()
    # The file is only imported, to learn its tests.
    is_listing: bool = False
    # How often its tests have lacked GPU memory. execution/gpu_shortage.py has the rules.
    shortages: int = 0
    # True if its process may run other slices before and after it.
    shares_process: bool = False

    @property
    def seconds(self) -> float:
        """A cautious estimate for ordering slices, where too low costs far more than too high."""
        return sum(self.timings.estimates(self.tests, cautious=True)) + self.timings.startup

    def alone(self) -> Slice:
        return replace(self, demand=replace(self.demand, exclusive=OWN_MACHINE))

    def as_retry(self, kind: str) -> Slice:
        """Return the slice as a retry. Its lock keeps the retries of one file from running at the same time."""
        demand = replace(self.demand, lock=self.demand.lock or self.file)
        return replace(self, demand=demand, retry=kind, is_plain=kind == PLAIN, splittable=False, shares_process=False)


def separate_long_tests(slices: Sequence[Slice], slots: int) -> list[Slice]:
    """Return the slices with each long test in its own slice. Otherwise it would start late and delay the end."""
    share = _LONG_SHARE * sum(each.seconds * each.demand.slots for each in slices) / slots
    apart = []
    for each in slices:
        limit = max(share, _LONG_IN_STARTS * (each.timings.startup + EXIT_SECONDS))
        can_be_shared = slots > 1 and each.splittable and each.demand.exclusive == SHARED and not each.demand.lock
        long = {name: None for name in each.tests if can_be_shared and each.timings.seconds(name) > limit}
        parts = [*((name,) for name in long), tuple(name for name in each.tests if name not in long)]
        apart += [replace(each, tests=part) for part in parts if part] if long else [each]
    return apart


def choose_early_files(slices: Sequence[Slice], sizes_mb: Mapping[str, int], slots: int) -> set[str]:
    """Return the files to run early, which frees the memory of their waiting processes.

    The longest slice starts after them, and must still be able to end with the others.
    """
    costs: dict[str, float] = defaultdict(float)
    for each in slices:
        costs[each.file] += each.seconds * each.demand.slots
    spare = sum(costs.values()) - slots * max((each.seconds for each in slices), default=0.0)
    large = [file for file in costs if sizes_mb.get(file, 0) >= _LARGE_MB]
    large.sort(key=lambda file: costs[file] / sizes_mb[file])
    return {file for file, spent in zip(large, accumulate(map(costs.__getitem__, large))) if spent <= spare}


def sort_longest_first(
    slices: Sequence[Slice],
    group_order: Sequence[str] | None,
    required: Container[str] = (),
    slots: int = 0,
    early_files: Container[str] = (),
) -> list[Slice]:
    """Return the slices in order: required groups first, and group by group if an order is given.

    Otherwise, slices that need the whole machine or all its `slots` come first, while the machine is still empty.
    The `early_files` follow them.
    """
    rank = {name: number for number, name in enumerate(group_order or ())}

    def key(each: Slice) -> tuple[bool, int, bool, bool, bool, float]:
        wants_machine = each.demand.exclusive == OWN_MACHINE
        # Commands keep the order of the list.
        seconds = 0.0 if wants_machine else each.seconds
        is_narrow, is_late = each.demand.slots != slots, each.file not in early_files
        return each.group not in required, rank.get(each.group, 0), not wants_machine, is_narrow, is_late, -seconds

    return sorted(slices, key=key)
