"""Runs the failures of an earlier run again, on any installation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from easybuild.teststep import run as engine
from easybuild.teststep.execution.session import Session
from easybuild.teststep.journal import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import AT_IMPORT, Result
from easybuild.teststep.lists.model import Group, TestList
from easybuild.teststep.lists.selectors import Selector, split_id
from easybuild.teststep.planning.selection import COMMANDS
from easybuild.teststep.reports import content
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.request import Installation, Options
from easybuild.torchtools.suites.checks import SOFTWARE


def list_of_failures(failures: Sequence[Result], groups: Sequence[Mapping[str, Any]]) -> TestList:
    """With the threads and time limits that they had. Commands are left out: a report is not to be run as code."""
    settings = {group["name"]: group for group in groups}
    selectors: dict[str, list[Selector]] = {}
    for failure in failures:
        file, name = split_id(failure.id)
        if file.endswith(".py") and not file.startswith(f"{COMMANDS}/"):
            # A name that no test has only loads the file; other failures outside a test need all its tests.
            name = "" if name.startswith("<") and name != AT_IMPORT else name
            selectors.setdefault(failure.group, []).append(Selector(failure.id, file.removesuffix(".py"), name))

    def group(name: str) -> Group:
        given = settings.get(name, {})
        # As in a shipped list, a test that one side lacks is no reason to stop.
        return Group(
            name, tuple(selectors[name]), timeout=given.get("timeout"), threads=given.get("threads"), shipped=True
        )

    return TestList(tuple(map(group, selectors)))


@dataclass(frozen=True)
class Rerun:
    record: RunState

    @classmethod
    def make(cls, session: Session, options: Options, subject: Installation, folder: Path, progress: Progress) -> Rerun:
        return cls(engine.run(session, replace(options, output_dir=folder), subject, progress).record)

    def result(self, failure: Result) -> Result | None:
        found = self.record.results
        file, name = split_id(failure.id)
        if failure.id in found:
            return found[failure.id]
        if cause := found.get(f"{SOFTWARE}::{AT_IMPORT}") or found.get(f"{file}::{AT_IMPORT}"):
            return cause._replace(outcome=results.NOT_RUN)
        planned = [names for (_, each), names in self.record.planned.items() if each == file]
        is_finished = planned and all(f"{file}::{each}" in found for names in planned for each in names)
        # What happens outside any test has a result only when it goes wrong.
        went_well = name.startswith("<") and (is_finished or (file == SOFTWARE and not self.record.stopped))
        return Result(failure.id, failure.group, results.PASSED) if went_well else None

    def command(self, failure: Result) -> str:
        result = self.record.results.get(failure.id)
        return content.reproduce_command(self.record, result) if result else ""
