"""A suite: a tree of test files, and all that the engine has to know to run them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from easybuild.teststep.lists.model import PYTEST, SHARED


class ExternalResult(NamedTuple):
    id: str
    outcome: str
    seconds: float
    message: str


@dataclass(frozen=True)
class ExternalRunner:
    """Another runner, to which a file is handed over. It is ended if it is silent for as long as a test may take."""

    name: str
    # Arguments to the target's Python, from the test names to keep to (all, if none), those to leave out, and "I/N".
    arguments: Callable[[Sequence[str], Sequence[str], str], Sequence[str]]
    # Reads what it left in the fresh folder that it ran in.
    read_results: Callable[[Path], Sequence[ExternalResult]]
    environment: Mapping[str, str] = field(default_factory=dict)
    # How many runs, side by side, the whole file is divided among.
    parts: int = 1

    def names(self, is_whole: bool) -> dict[str, str]:
        """The name that stands for each run as a test, and its part as "I/N"."""
        if self.parts == 1 or not is_whole:
            return {f"<{self.name}>": "1/1"}
        return {f"<{self.name} {part}/{self.parts}>": f"{part}/{self.parts}" for part in range(1, self.parts + 1)}


@dataclass(frozen=True)
class FileRules:
    """The care that one file needs."""

    # False for a file that must be the first to import the preloaded modules.
    warm: bool = True
    cpus: int = 1
    exclusive: str = SHARED
    # Whether being exclusive about GPUs takes all of them, or one.
    every_gpu: bool = False
    # No two processes with the same lock run at once.
    lock: str = ""
    # False if its tests must not run beside each other.
    divisible: bool = True
    process_per_test: bool = False
    runner: ExternalRunner | None = None
    # What the machine must have, by the names in targets/machine.py.
    needs: tuple[str, ...] = ()
    # False if it puts nothing on a GPU, so that any number of such files can run beside one.
    uses_gpu: bool = True


@dataclass(frozen=True)
class PytestSetup:
    # Its configuration file, if the target has that.
    settings: Path | None = None
    options: tuple[str, ...] = ()
    # The folder up to which its settings and conftest.py files are the suite's own, if that is above the root.
    top: Path | None = None
    # True to have pytest as its package knows it: with all built-in plugins, and its own way of importing.
    is_native: bool = False
    # False if the conftest.py in the suite's root is to be ignored. Those in its folders always count.
    uses_top_conftest: bool = True
    # The marker of tests that need the machine to themselves.
    alone_marker: str = ""
    # Functions by which a script starts its tests, beside the `main` of pytest and of unittest.
    starters: tuple[str, ...] = ()
    # Pure-Python packages that are lent, beside pytest, to a target that lacks them.
    lent: tuple[str, ...] = ()
    # Plugins that are loaded if the target has them. `subtests` stands for pytest-subtests.
    optional_plugins: tuple[str, ...] = ()


@dataclass(frozen=True)
class UnittestSetup:
    # As the options -p and -k of `unittest discover`.
    pattern: str = "test*.py"
    name_patterns: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkingFolder:
    """Where tests run. The folder holds links to the entries of `source`, so that new files stay out of `source`."""

    # None for an empty folder.
    source: Path | None
    # From `source`, or FOLDER_OF_FILE.
    path: str = ""
    # The entries of `source` that get no link.
    without: tuple[str, ...] = ()


@dataclass(frozen=True)
class Suite:
    name: str
    # None if these tests are not at hand; `absent` then says why, and how to get them.
    root: Path | None
    absent: str = ""
    # The start of its files' names in lists and ids.
    prefix: str = ""
    files: Sequence[str] = ()
    # The files that a wildcard can stand for. By default, those that are named like tests.
    collected: Collection[str] | None = None
    # What `@default` selects. None if that has no meaning here.
    default_files: Sequence[str] | None = None
    # By file. Others need no care.
    rules: Mapping[str, FileRules] = field(default_factory=dict)
    preload: tuple[str, ...] = ()
    # The modules that must be imported before its files are, also where nothing is preloaded.
    imported_first: tuple[str, ...] = ()
    runner: str = PYTEST
    # The exceptions by which its tests skip themselves, beside those of the runner.
    skip_exceptions: tuple[str, ...] = ()
    # True if one process must run all the tests of a file, in their order.
    whole_files: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    pytest: PytestSetup = PytestSetup()
    unittest: UnittestSetup = UnittestSetup()
    # If not None, files are run as scripts with these arguments, up to where they call pytest or unittest.
    script_arguments: tuple[str, ...] | None = None
    # Whether a failure has to be confirmed. execution/retries.py has the rules.
    retry: bool = False
    # True if its own runner repeats a failed test alone, and not with the rest of its file.
    retry_alone: bool = False
    # Messages of failures after which nothing works in that process any more.
    lasting_errors: tuple[str, ...] = ()
    # Variables that name a fresh folder in each process.
    own_folders: tuple[str, ...] = ()
    # True if its files are part of the installation.
    is_installed: bool = False
    # By default it reads like the root.
    working_folder: WorkingFolder | None = None
    # Where a package must come from, if the tests import it.
    imports: Mapping[str, str] = field(default_factory=dict)

    @property
    def folders(self) -> list[Path]:
        """What a container has to be shown of it."""
        return [] if self.root is None or self.is_installed else [self.pytest.top or self.root]


def suite_of(file: str, suites: Sequence[Suite]) -> Suite | None:
    """The suite with the longest matching prefix."""
    matching = [suite for suite in suites if file.startswith(suite.prefix)]
    return max(matching, key=lambda suite: len(suite.prefix), default=None)
