"""Stores the runs of a kept build, each with its conditions. identity.py decides which of their results count."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.journal.identity import Conditions, EarlierPass, add_passes, add_single_passes, describe_change
from easybuild.teststep.journal.run_directory import RunDirectory

# In each run's folder. Format 1 was a bare digest, which left out the variables.
_CONDITIONS = ".conditions"
_FORMAT = 2


@dataclass(frozen=True)
class EarlierRuns:
    """Numbered copies of run directories."""

    folder: Path

    def _list_runs(self) -> list[Path]:
        numbered = (path for path in self.folder.glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: int(path.name))

    def find_latest(self) -> Path | None:
        return next(reversed(self._list_runs()), None)

    def add(self, run: Path, conditions: Conditions) -> None:
        latest = self.find_latest()
        copy = self.folder / str(int(latest.name) + 1 if latest else 1)
        shutil.copytree(run, copy)
        # Write this file last, so that no result of a partial copy counts.
        (copy / _CONDITIONS).write_text(json.dumps({"format": _FORMAT, "conditions": conditions}))

    def describe_change(self, conditions: Conditions) -> str:
        """Return why none of the earlier results counts. Return "" if some may, or if there is no run."""
        latest = self.find_latest()
        return describe_change(_read_conditions(latest), conditions) if latest else ""

    def find_matching(self, conditions: Conditions) -> list[Path]:
        """Return the runs since the conditions last changed, oldest first."""
        runs: list[Path] = []
        for run in self._list_runs():
            runs = [] if describe_change(_read_conditions(run), conditions) else [*runs, run]
        return runs

    def passes(self, conditions: Conditions, by_test: bool = False) -> dict[str, EarlierPass]:
        """Return the passes that still count, by file. `by_test` is for suites that give each test its own process."""
        passes: dict[str, EarlierPass] = {}
        for run in self.find_matching(conditions):
            try:
                (add_single_passes if by_test else add_passes)(passes, read_journal(RunDirectory(run).journal))
            except (InputError, OSError):
                passes.clear()  # The unreadable run may have had a failure in any of these files.
        return passes


def _read_conditions(run: Path) -> Conditions | None:
    try:
        stored = json.loads((run / _CONDITIONS).read_text())
        if stored["format"] == _FORMAT:
            return {kind: dict(named.items()) for kind, named in stored["conditions"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    return None
