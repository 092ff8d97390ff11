"""Writes all the reports of a run."""

from __future__ import annotations

from easybuild.teststep.files import replacing
from easybuild.teststep.record import Record
from easybuild.teststep.reports.html_report import write_html
from easybuild.teststep.reports.json_report import write_json
from easybuild.teststep.reports.junit import write_junit
from easybuild.teststep.run_directory import RunDirectory
from easybuild.teststep.verdict import Verdict


def write_reports(record: Record, verdict: Verdict, directory: RunDirectory) -> None:
    with replacing(directory.report) as temporary:
        write_json(record, verdict, temporary)
    write_junit(record, directory.path)
    with replacing(directory.html) as temporary:
        write_html(record, verdict, temporary)
