"""Writes all the reports of a run."""

from __future__ import annotations

from easybuild.teststep.paths import replacing
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.reports.html_report import write_html
from easybuild.teststep.reports.json_report import write_json
from easybuild.teststep.reports.junit import write_junit


def write_reports(run: FinishedRun) -> None:
    with replacing(run.directory.report) as temporary:
        write_json(run, temporary)
    write_junit(run.state, run.directory.path)
    with replacing(run.directory.html) as temporary:
        write_html(run, temporary)
