"""The runs that a kept build has had, and which of their results still hold."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal import results
from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import Result, split_id
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.planning.selection import COMMANDS

# In each run's folder: a digest of all that its results depend on, beside the build.
_CONDITIONS = ".conditions"


@dataclass(frozen=True)
class EarlierPass:
    """A result of another run on the same build. It holds for a group with the same threads and time enough."""

    result: Result
    threads: int


@dataclass(frozen=True)
class EarlierRuns:
    """Numbered copies of run directories."""

    folder: Path

    def _runs(self) -> list[Path]:
        return sorted(
            (path for path in self.folder.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name)
        )

    def latest(self) -> Path | None:
        return next(reversed(self._runs()), None)

    def add(self, run: Path, conditions: str) -> None:
        latest = self.latest()
        copy = self.folder / str(int(latest.name) + 1 if latest else 1)
        shutil.copytree(run, copy)
        # Last, so that no result of a partial copy counts.
        (copy / _CONDITIONS).write_text(conditions)

    def under(self, conditions: str) -> list[Path]:
        """The runs since the conditions last changed, oldest first."""
        runs: list[Path] = []
        for run in self._runs():
            marker = run / _CONDITIONS
            runs = [*runs, run] if marker.is_file() and marker.read_text() == conditions else []
        return runs

    def passes(self, conditions: str) -> dict[str, EarlierPass]:
        """The passes that still hold, by test id. The latest result of a test is the one that counts."""
        passes: dict[str, EarlierPass] = {}
        for run in self.under(conditions):
            try:
                state = read_journal(RunDirectory(run).journal)
            except (InputError, OSError):
                passes.clear()  # It may have held a failure of any of them.
                continue
            doubted = _files_in_doubt(state)
            passes = {
                test: earlier
                for test, earlier in passes.items()
                if test not in state.results and split_id(test)[0] not in doubted
            }
            passes.update(_passes(state, doubted))
        return passes


def _passes(state: RunState, doubted: set[str]) -> Iterator[tuple[str, EarlierPass]]:
    for (group, file), names in state.planned.items():
        # A command may depend on anything.
        if file not in doubted and state.groups[group].files[file] != COMMANDS:
            for name in names:
                result = state.results.get(f"{file}::{name}")
                # A name in brackets stands for another runner, whose failures are results of their own.
                if result and result.outcome == results.PASSED and not name.startswith("<"):
                    yield result.id, EarlierPass(result, state.groups[group].threads)


def _files_in_doubt(state: RunState) -> set[str]:
    """The files that failed outside a test, or were not seen to exit. Only running their tests can show that again."""
    return {split_id(result.id)[0] for result in state.tests() if result.is_outside_tests}
