"""The state of a run, as the journal's entries build it up."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from easybuild.teststep.journal.results import AT_EXIT, AT_IMPORT, NOT_RUN, Result
from easybuild.teststep.lists.selectors import split_id
from easybuild.teststep.planning.timings import FileTimings, Timings


@dataclass(frozen=True)
class GroupEntry:
    name: str
    required: bool = False
    skipped: str = ""
    threads: int = 1
    timeout: float | None = None
    # File: the name of its source.
    files: dict[str, str] = field(default_factory=dict)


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
    header: dict[str, Any] = field(default_factory=dict)
    # One for the first start, and one for each --resume and --rerun-failed.
    attempts: list[dict[str, Any]] = field(default_factory=list)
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
    problems: list[str] = field(default_factory=list)
    seconds: float = 0.0
    stopped: str | None = None

    def apply(self, entry: dict[str, Any]) -> None:
        fields = dict(entry)
        kind = fields.pop("type")
        self.seconds = max(self.seconds, fields.pop("at", 0.0))
        if kind == "result":
            for shared in ("group", "outcome", "message"):
                fields[shared] = sys.intern(fields.get(shared, ""))
            self.results[fields["id"]] = Result(**fields)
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
        elif kind in ("warning", "problem"):
            messages = self.warnings if kind == "warning" else self.problems
            if fields["message"] not in messages:
                messages.append(fields["message"])
        elif kind == "run":
            self.groups = {group["name"]: GroupEntry(**group) for group in fields.pop("groups")}
            self.header = fields
        elif kind == "attempt":
            self.attempts.append(fields)
            self.stopped = "killed"  # Until an `end` says otherwise.
        elif kind == "end":
            self.stopped = fields["stopped"]
        else:
            raise ValueError(f"unknown entry '{kind}'")

    def tests(self) -> Iterator[Result]:
        """Every result, then everything that has not run."""
        yield from self.results.values()
        for group in self.groups.values():
            for file in group.files:
                for name in self.planned.get((group.name, file), [f"<tests of group {group.name}>"]):
                    if (test_id := f"{file}::{name}") not in self.results:
                        yield Result(test_id, group.name, NOT_RUN)

    def timings(self) -> Timings:
        measured: Timings = {}
        for span in self.spans:
            if span.startup is not None:
                measured[span.file] = FileTimings(span.startup, count=self.sizes.get(span.file, 0))
        for result in self.results.values():
            file, name = split_id(result.id)
            # A test that was skipped without being started says nothing about its cost.
            if name not in (AT_IMPORT, AT_EXIT) and (result.seconds or result.memory_mb):
                measured.setdefault(file, FileTimings()).tests[name] = (result.seconds, result.memory_mb)
        return measured
