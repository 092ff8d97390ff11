"""A suite: a tree of test files, with the driver that runs them and the rules for scheduling them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from easybuild.teststep.driver import Driver
from easybuild.teststep.lists.manifest import SuiteManifest
from easybuild.teststep.lists.model import SHARED


@dataclass(frozen=True)
class FileRules:
    """Scheduling constraints for one test file."""

    cpus: int = 1
    exclusive: str = SHARED
    # True if a file that needs GPUs to itself needs all of them, and not one.
    every_gpu: bool = False
    # No two processes with the same lock run at once.
    lock: str = ""
    # False if its tests must not run in several processes at once.
    divisible: bool = True
    process_per_test: bool = False
    # What the machine must have, by the names in targets/machine.py. None if nothing is said about that.
    needs: Sequence[str] | None = None
    # False if the file uses no GPU, so that any number of such files can run beside a file that does.
    uses_gpu: bool = True
    # Set if it is not the suite's driver that runs this file.
    driver: Driver | None = None


@dataclass(frozen=True)
class Suite:
    # The name under which `min_tests` counts the suite's tests.
    name: str
    driver: Driver = field(default_factory=Driver)
    # The folder of its files. None if they are not available; `absent` then says why, and how to get them.
    root: Path | None = None
    absent: str = ""
    # The prefix of the file names in lists and test ids.
    prefix: str = ""
    files: Sequence[str] = ()
    # The files that a wildcard can match. By default, those that are named like Python tests.
    collected: Collection[str] | None = None
    # What `@default` selects. None if that has no meaning here.
    default_files: Sequence[str] | None = None
    # True if a name in `excluded_tests` stands for one file, and not for all files that begin with it.
    excludes_exactly: bool = False
    # By file. The others have `default_rules`.
    rules: Mapping[str, FileRules] = field(default_factory=dict)
    default_rules: FileRules = FileRules()
    # True if one process must run all the tests of a file, in their order.
    whole_files: bool = False
    # The files of one folder that need no new process, and leave no state behind. execution/sharing.py has the rules.
    sharing_files: Collection[str] = ()
    # True if a failure has to be confirmed. execution/retries.py has the rules.
    retry: bool = False
    # True if the software's own runner repeats a failed test alone, and not with the rest of its file.
    retry_alone: bool = False
    # True if one process runs the tests of a file in parallel. A failure is then confirmed without other tests running.
    schedules_itself: bool = False
    # If set, it stands for the test files in the run's identity: it changes when the tests are built again.
    stamp: str = ""
    # Messages of failures after which nothing works in that process any more.
    lasting_errors: tuple[str, ...] = ()
    # True if its files are part of the installation, and so of its fingerprint.
    is_installed: bool = False
    # Files outside the root that its results depend on, by a name for each. They need not exist.
    other_files: Mapping[str, Path] = field(default_factory=dict)
    # The --test-dir with which another installation runs the same tests.
    test_dir: Path | None = None
    warnings: Sequence[str] = ()

    def get_rules(self, file: str) -> FileRules:
        return self.rules.get(file, self.default_rules)

    def apply_rules(self, manifest: SuiteManifest) -> Suite:
        """Return the suite with the manifest's rules for its files. Rules that an adapter has set win."""
        rules = {}
        for file in self.files:
            own = {key: value for key, value in vars(self.get_rules(file)).items() if value != getattr(FileRules, key)}
            rules[file] = FileRules(**{**manifest.find_rules(file), **own})
        return replace(self, rules=rules)

    def get_driver(self, file: str) -> Driver:
        return self.get_rules(file).driver or self.driver


def is_excluded(file: str, excluded_files: Sequence[str], exactly: bool) -> bool:
    """Return True if one of the names in `excluded_tests` stands for the file."""
    return file.removesuffix(".py") in excluded_files if exactly else file.startswith(tuple(excluded_files))


def find_suite_of(file: str, suites: Sequence[Suite]) -> Suite | None:
    """Return the suite with the longest matching prefix."""
    matching = [suite for suite in suites if file.startswith(suite.prefix)]
    return max(matching, key=lambda suite: len(suite.prefix), default=None)
