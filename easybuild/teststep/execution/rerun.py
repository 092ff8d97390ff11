"""A list for running the failures of an earlier run again, and what came of each."""

from __future__ import annotations

from collections.abc import Sequence

from easybuild.teststep import results
from easybuild.teststep.journal.header import GroupEntry
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.lists.model import Group, TestList
from easybuild.teststep.lists.selectors import Selector
from easybuild.teststep.results import AT_IMPORT, COMMANDS, Kind, Result


def list_of_failures(failures: Sequence[Result], groups: Sequence[GroupEntry]) -> TestList:
    """List failures with the threads and time limits that they had. A report is no code, so commands are left out."""
    settings = {group.name: group for group in groups}
    selectors: dict[str, list[Selector]] = {}
    for failure in failures:
        file, entry = failure.file, settings.get(failure.group)
        is_test_file = file.endswith(".py") or (entry and file in entry.files)
        if is_test_file and not file.startswith(f"{COMMANDS}/"):
            # The name of an import only loads the file. Other failures outside a test need all its tests.
            name = failure.name if failure.kind in (Kind.TEST, Kind.IMPORT) else ""
            selectors.setdefault(failure.group, []).append(Selector(failure.id, file.removesuffix(".py"), name))

    def group(name: str) -> Group:
        given = settings.get(name)
        # As in a shipped list, a test that one side lacks is no reason to stop.
        return Group(
            name,
            tuple(selectors[name]),
            timeout=given.timeout if given else None,
            threads=given.threads if given else None,
            shipped=True,
        )

    return TestList(tuple(map(group, selectors)), name="the earlier failures")


def result_of(failure: Result, rerun: RunState) -> Result | None:
    """How an earlier failure fared when it was run again."""
    found, software = rerun.results, rerun.header.software
    file = failure.file
    if failure.id in found:
        return found[failure.id]
    if cause := found.get(f"{software}::{AT_IMPORT}") or found.get(f"{file}::{AT_IMPORT}"):
        return cause._replace(outcome=results.NOT_RUN)
    planned = [names for (_, each), names in rerun.planned.items() if each == file]
    is_finished = planned and all(f"{file}::{each}" in found for names in planned for each in names)
    # What happens outside any test has a result only when it goes wrong.
    went_well = failure.kind is not Kind.TEST and (is_finished or (file == software and not rerun.stopped))
    return Result(failure.id, failure.group, results.PASSED) if went_well else None
