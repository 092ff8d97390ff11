"""The state of a run, as the journal's entries build it up."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from easybuild.teststep.journal.header import Attempt, GroupEntry, Header, with_stored
from easybuild.teststep.journal.reasons import Reason, stored_reason
from easybuild.teststep.journal.results import AT_EXIT, AT_IMPORT, FAILURES, NOT_RUN, Result, split_id
from easybuild.teststep.planning.timings import FileTimings, Timings


class Span(NamedTuple):
    """A stretch of one worker's time, spent on one file."""

    worker: int
    start: float
    end: float
    group: str
    file: str
    slots: int
    startup: float | None
    test_seconds: float


@dataclass
class RunState:
    header: Header = field(default_factory=Header)
    attempts: list[Attempt] = field(default_factory=list)
    groups: dict[str, GroupEntry] = field(default_factory=dict)
    # (group, file): names. A file that is missing here has not been listed.
    planned: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    alone: set[str] = field(default_factory=set)
    # File: how many tests it has, selected or not.
    sizes: dict[str, int] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Each fails the run.
    problems: list[Reason] = field(default_factory=list)
    seconds: float = 0.0
    stopped: str | None = None
    # Of the latest attempt, without the failures that are still to be retried.
    attempt_counts: Counter[str] = field(default_factory=Counter)
    attempt_failures: list[Result] = field(default_factory=list)

    @property
    def has_begun(self) -> bool:
        return bool(self.header.mode)

    def apply(self, entry: dict[str, Any]) -> None:
        fields = dict(entry)
        kind = fields.pop("type")
        self.seconds = max(self.seconds, fields.pop("at", 0.0))
        if kind == "result":
            for shared in ("group", "outcome", "message"):
                fields[shared] = sys.intern(fields.get(shared, ""))
            self._add(Result(**fields))
        elif kind == "span":
            self.spans.append(Span(**fields))
        elif kind == "planned":
            self.planned[fields["group"], fields["file"]] = fields["tests"]
            self.alone.update(f"{fields['file']}::{name}" for name in fields["alone"])
            self.sizes[fields["file"]] = fields["size"]
        elif kind == "forget":
            for test_id in fields["tests"]:
                self.results.pop(test_id, None)
            for group, file in fields["files"]:
                self.planned.pop((group, file), None)
        elif kind == "warning":
            self.warnings += [] if fields["message"] in self.warnings else [fields["message"]]
        elif kind == "problem":
            problem = stored_reason(fields.get("code"), fields["message"])
            self.problems += [] if problem in self.problems else [problem]
        elif kind == "run":
            self.header = Header.from_stored(fields)
            self.groups = {group.name: group for group in self.header.groups}
        elif kind == "attempt":
            self.attempts.append(with_stored(Attempt(), fields))
            self.attempt_counts, self.attempt_failures = Counter(), []
            self.stopped = "killed"  # Until an `end` says otherwise.
        elif kind == "end":
            self.stopped = fields["stopped"]
        else:
            raise ValueError(f"unknown entry '{kind}'")

    def _add(self, result: Result) -> None:
        self.results[result.id] = result
        if not result.retry_due:
            self.attempt_counts[result.outcome] += 1
            self.attempt_failures += [result] if result.outcome in FAILURES else []

    def failures(self) -> list[Result]:
        return [result for result in self.results.values() if result.outcome in FAILURES]

    def startups(self) -> dict[str, float]:
        """By file, the seconds that it last took to load."""
        return {span.file: span.startup for span in self.spans if span.startup is not None}

    def tests(self) -> Iterator[Result]:
        """Every result, then everything that has not run."""
        yield from self.results.values()
        for group in self.groups.values():
            for file in group.files:
                for name in self.planned.get((group.name, file), [f"<tests of group {group.name}>"]):
                    if (test_id := f"{file}::{name}") not in self.results:
                        yield Result(test_id, group.name, NOT_RUN)

    def timings(self) -> Timings:
        measured = {file: FileTimings(each, count=self.sizes.get(file, 0)) for file, each in self.startups().items()}
        for result in self.results.values():
            file, name = split_id(result.id)
            # A test that was skipped without being started says nothing about its cost.
            if name not in (AT_IMPORT, AT_EXIT) and (result.seconds or result.memory_mb):
                measured.setdefault(file, FileTimings()).tests[name] = (result.seconds, result.memory_mb)
        return measured
