"""What the reports say about a run, whatever their form."""

from __future__ import annotations

import heapq
import math
import shlex
from collections import Counter
from dataclasses import dataclass
from typing import Any

import yaml

from easybuild.teststep.journal import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import Result, split_id
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import Verdict
from easybuild.teststep.planning.selection import COMMANDS
from easybuild.teststep.request import ReproduceOptions

SLOWEST_SHOWN = 10


@dataclass(frozen=True)
class FinishedRun:
    state: RunState
    verdict: Verdict
    directory: RunDirectory
    reproduce_options: ReproduceOptions
    # Why its reports could not be written.
    write_error: OSError | None = None

    def reproduce_command(self, result: Result) -> str:
        """The shell command that runs one test again, if there is one."""
        file, name = split_id(result.id)
        group, templates = self.state.groups[result.group], self.reproduce_options
        if group.files.get(file) == COMMANDS:
            return name
        if not self.state.header.reproduce:
            return ""
        words = [
            *(templates.threads if group.threads != 1 else ()),
            *(templates.test if file in group.files else templates.installation),
        ]
        test = file if name.startswith("<") else result.id
        return shlex.join(
            [*self.state.header.reproduce, *(word.format(test=test, threads=group.threads) for word in words)]
        )


def group_rows(state: RunState, verdict: Verdict) -> list[dict[str, Any]]:
    seconds: dict[str, float] = dict.fromkeys(state.groups, 0.0)
    for result in state.results.values():
        seconds[result.group] += result.seconds
    return [
        {
            "name": name,
            "required": group.required,
            "skipped": group.skipped,
            "threads": group.threads,
            "timeout": group.timeout,
            "seconds": round(seconds[name], 2),
            "counts": dict(verdict.counts[name]),
        }
        for name, group in state.groups.items()
    ]


def describe_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in results.OUTCOMES if counts[outcome])


def slowest(state: RunState) -> list[Result]:
    tests = (result for result in state.results.values() if not split_id(result.id)[1].startswith("<"))
    return heapq.nlargest(SLOWEST_SHOWN, tests, key=lambda result: result.seconds)


def exclude_snippet(tests: list[Result]) -> str:
    """Write the YAML that excludes these tests, each with its time as a comment."""
    ids = (yaml.safe_dump(test.id, default_style='"', width=math.inf).strip() for test in tests)
    return "exclude:\n" + "".join(f"  - {quoted}  # {test.seconds:.1f}s\n" for quoted, test in zip(ids, tests))


def utilisation(state: RunState) -> dict[str, float]:
    """Shares of all workers' time: with a file in hand (loading it, testing, leaving), and inside a test."""
    available = state.seconds * state.header.workers or 1.0
    return {
        "busy": round(sum((span.end - span.start) * span.slots for span in state.spans) / available, 3),
        "in_tests": round(sum(span.test_seconds * span.slots for span in state.spans) / available, 3),
    }
