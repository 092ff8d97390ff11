"""Writes a journal for the results of another runner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.header import Attempt, GroupEntry, unplanned_header
from easybuild.teststep.journal.reasons import Reason
from easybuild.teststep.journal.results import Result, split_id
from easybuild.teststep.request import NEW, Installation, Options


@dataclass(frozen=True)
class ForeignRun:
    # The suite that its tests belong to.
    suite: str
    results: Sequence[Result]
    seconds: float
    # Why that runner failed, if it did.
    problem: Reason | None = None


def write_foreign(journal: Journal, options: Options, installation: Installation, foreign: ForeignRun) -> None:
    files = dict.fromkeys((split_id(result.id)[0] for result in foreign.results), foreign.suite)
    group = GroupEntry(options.mode, files=files)
    journal.write_header(replace(unplanned_header(options, installation), groups=(group,), is_foreign=True))
    journal.write_attempt(Attempt.starting(NEW, installation.fingerprint, None))
    for file in files:
        journal.write_planned(group.name, file, [], [], 0)
    for result in foreign.results:
        journal.write_result(result._replace(group=group.name), foreign.seconds)
    journal.warn(installation.warnings)
    if foreign.problem:
        journal.write_problem(foreign.problem)
    journal.write("end", stopped=None, at=round(foreign.seconds, 2))
