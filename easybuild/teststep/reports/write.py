"""Writes all the reports of a run."""

from __future__ import annotations

from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import Verdict
from easybuild.teststep.paths import replacing
from easybuild.teststep.reports.html_report import write_html
from easybuild.teststep.reports.json_report import write_json
from easybuild.teststep.reports.junit import write_junit


def write_reports(record: RunState, verdict: Verdict, directory: RunDirectory) -> None:
    with replacing(directory.report) as temporary:
        write_json(record, verdict, temporary)
    write_junit(record, directory.path)
    with replacing(directory.html) as temporary:
        write_html(record, verdict, temporary)
