"""Carries over the results of test steps before the failed one. A straight build installs them, with their lists."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from easybuild.teststep.eb.step import Step


class FinishedTest(NamedTuple):
    """The names of the fields are those of the stored format."""

    # The name and the version of the software or part.
    software: str
    statement: str
    list_digest: str
    # The name of its run directory in the folder of results.
    folder: str


class _Started(NamedTuple):
    label: str
    step: Step
    # The place of its statement among those of the step.
    number: int
    directory: Path


class FinishedTests:
    def __init__(self, owner: Any, folder: Path) -> None:
        self._owner, self._folder = owner, folder
        self._started: list[_Started] = []
        self._earlier: list[FinishedTest] = []

    def note_start(self, label: str, step: Step, directory: Path) -> None:
        self._started.append(_Started(label, step, len(step.statements), directory))

    def keep(self, failed: str) -> list[FinishedTest]:
        """Copy the results of this attempt, except those with the label `failed`. Return those of all attempts."""
        if not self._earlier:
            shutil.rmtree(self._folder, ignore_errors=True)
        kept = list(self._earlier)
        for label, step, number, directory in self._started:
            if label != failed and directory.is_dir() and number < len(step.statements):
                shutil.copytree(directory, self._folder / str(len(kept)), symlinks=True, dirs_exist_ok=True)
                kept.append(FinishedTest(_name(step.block), step.statements[number], _digest(step), str(len(kept))))
        return kept

    def load(self, stored: Iterable[Sequence[str]]) -> None:
        self._earlier = [FinishedTest(*each) for each in stored]

    def restore(self, blocks: Iterable[Any]) -> None:
        """Call this after the replay, when the parts have their steps."""
        own_step, by_name = self._owner.test_step_plan, {_name(block): block for block in blocks}
        build = own_step.build_tests
        for test in self._earlier:
            block = by_name.get(test.software, self._owner)
            step = block.test_step_plan
            # A list that has changed since says nothing about the installation.
            if step is None or _digest(step) != test.list_digest:
                step = Step(block, build, own_step.mode, None)
            step.statements.append(test.statement)
            if not any(step is each for each in build.steps):
                build.steps.append(step)
            directory = build.name_new_directory(block.name if step.is_part else "")
            shutil.copytree(self._folder / test.folder, directory, symlinks=True)


def _name(block: Any) -> str:
    return f"{block.name} {block.version}"


def _digest(step: Step) -> str:
    return step.test_list.digest if step.test_list else ""
