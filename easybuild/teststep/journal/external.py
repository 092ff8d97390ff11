"""Writes a journal for the results of another runner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from easybuild.teststep.journal.entries import AttemptEnded, Planned, Problem, Recorded
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.header import Attempt, GroupEntry
from easybuild.teststep.journal.planned_header import describe_run
from easybuild.teststep.journal.reasons import Reason
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.options import NEW, Options
from easybuild.teststep.results import Result


@dataclass(frozen=True)
class ExternalRun:
    # The suite that the tests belong to.
    suite: str
    results: Sequence[Result]
    seconds: float
    # Why that runner failed, if it did.
    problem: Reason | None = None


def write_external_run(journal: Journal, options: Options, installation: Installation, external: ExternalRun) -> None:
    files = dict.fromkeys((result.file for result in external.results), external.suite)
    group = GroupEntry(options.mode, files=files)
    journal.write(replace(describe_run(options, installation), groups=(group,), is_foreign=True))
    journal.write(Attempt.starting(NEW, installation.contents.fingerprint, None))
    for file in files:
        journal.write(Planned(group.name, file))
    for result in external.results:
        journal.write(Recorded(result._replace(group=group.name), external.seconds))
    journal.warn(installation.warnings)
    if external.problem:
        journal.write(Problem(*external.problem))
    journal.write(AttemptEnded(None, round(external.seconds, 2)))
