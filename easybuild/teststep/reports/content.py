"""What the reports say about a run, whatever their form."""

from __future__ import annotations

import heapq
import json
import shlex
from collections import Counter
from typing import Any

from easybuild.teststep.journal import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import Result
from easybuild.teststep.journal.verdict import Verdict
from easybuild.teststep.lists.selectors import split_id
from easybuild.teststep.planning.selection import COMMANDS

SLOWEST_SHOWN = 10


def group_rows(record: RunState, verdict: Verdict) -> list[dict[str, Any]]:
    seconds: dict[str, float] = dict.fromkeys(record.groups, 0.0)
    for result in record.results.values():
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
        for name, group in record.groups.items()
    ]


def describe_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in results.OUTCOMES if counts[outcome])


def failures(record: RunState) -> list[Result]:
    return [result for result in record.results.values() if result.outcome in results.FAILURES]


def slowest(record: RunState) -> list[Result]:
    tests = (result for result in record.results.values() if not split_id(result.id)[1].startswith("<"))
    return heapq.nlargest(SLOWEST_SHOWN, tests, key=lambda result: result.seconds)


def exclude_snippet(tests: list[Result]) -> str:
    # A JSON string is a YAML string, whatever it holds.
    return "exclude:\n" + "".join(f"  - {json.dumps(test.id)}  # {test.seconds:.1f}s\n" for test in tests)


def utilisation(record: RunState) -> dict[str, float]:
    """Shares of all workers' time: with a file in hand (loading it, testing, leaving), and inside a test."""
    available = record.seconds * record.header.get("workers", 1) or 1.0
    return {
        "busy": round(sum((span.end - span.start) * span.slots for span in record.spans) / available, 3),
        "in_tests": round(sum(span.test_seconds * span.slots for span in record.spans) / available, 3),
    }


def reproduce_command(record: RunState, result: Result) -> str:
    file, name = split_id(result.id)
    group = record.groups[result.group]
    if group.files.get(file) == COMMANDS:
        return name
    if not record.header.get("reproduce"):
        return ""
    only = ["--only", file if name.startswith("<") else result.id] if file in group.files else ["--mode", "minimal"]
    threads = ["--threads", str(group.threads)] if group.threads != 1 else []
    return shlex.join([*record.header["reproduce"], *threads, *only])
