"""Gives the results of another runner a run directory of ours."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import closing

from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.header import attempt_entry, common_header
from easybuild.teststep.journal.record import GroupEntry
from easybuild.teststep.journal.results import Result
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import judge
from easybuild.teststep.lists.selectors import split_id
from easybuild.teststep.reports.write import write_reports
from easybuild.teststep.request import NEW, Installation, Options
from easybuild.teststep.run import FinishedRun


def adopt_results(
    options: Options, subject: Installation, source: str, found: Sequence[Result], seconds: float, problem: str
) -> FinishedRun:
    """`problem` is why the other runner failed, if it did."""
    directory = RunDirectory(options.output_dir)
    files = dict.fromkeys((split_id(result.id)[0] for result in found), source)
    group = GroupEntry(options.mode, files=files)
    with directory.locked(), closing(Journal(directory.journal)) as log:
        log.write("run", **common_header(options, subject), groups=[dataclasses.asdict(group)])
        log.write("attempt", **attempt_entry(NEW, subject, None))
        for file in files:
            log.write("planned", group=group.name, file=file, tests=[], alone=[], size=0)
        for result in found:
            log.write_result(result._replace(group=group.name), seconds)
        for warning in subject.warnings:
            log.write("warning", message=warning)
        if problem:
            log.write("problem", message=problem)
        log.write("end", stopped=None, at=round(seconds, 2))
        verdict = judge(log.record)
        write_reports(log.record, verdict, directory)
    return FinishedRun(log.record, verdict, directory)
