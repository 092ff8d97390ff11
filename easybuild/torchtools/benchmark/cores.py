"""Chooses the cores that the targets are pinned to, and measures how much other processes used them."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


def order_by_core(cpus: Iterable[int], root: Path = Path("/")) -> tuple[list[int], int]:
    """Return the CPUs, with the additional hardware threads last, and the number of physical cores."""
    first: dict[str, int] = {}
    others = []
    for cpu in sorted(cpus):
        try:
            core = (root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
        except OSError:
            core = str(cpu)
        if first.setdefault(core, cpu) != cpu:
            others.append(cpu)
    return [*first.values(), *others], len(first)


@dataclass(frozen=True)
class Usage:
    """CPU seconds used so far. `ours` includes a child process only after that process has ended."""

    total: float
    busy: float
    ours: float

    @classmethod
    def now(cls, cpus: Sequence[int]) -> Usage:
        names = {f"cpu{cpu}" for cpu in cpus}
        lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        # user, nice, system, idle, iowait, irq, softirq, and what the hypervisor gave to other guests
        ticks = [list(map(int, line[1:9])) for line in lines if line and line[0] in names]
        total, idle = sum(map(sum, ticks)), sum(sum(row[3:5]) for row in ticks)
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        per_second = os.sysconf("SC_CLK_TCK")
        return cls(total / per_second, (total - idle) / per_second, sum(use.ru_utime + use.ru_stime for use in usages))

    def others_share_since(self, start: Usage) -> float | None:
        """Return the share of these CPUs that other processes used, or None if the kernel does not count CPU time."""
        if self.total <= start.total:
            return None
        return max(0.0, (self.busy - start.busy - (self.ours - start.ours)) / (self.total - start.total))
