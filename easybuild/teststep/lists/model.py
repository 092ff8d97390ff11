"""The content of a test list, as typed records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from easybuild.teststep import modes
from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.manifest import SuiteManifest
from easybuild.teststep.lists.selectors import Selector
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.results import GENERAL, Source
from easybuild.teststep.worker.general.model import CHECKS

SHARED, OWN_GPU, OWN_MACHINE = "no", "gpu", "machine"
PYTEST, UNITTEST = "pytest", "unittest"
# These run the tests of a build folder. Each has the title for a run of all its tests.
BUILD_TOOLS = {"ctest": "CTest's tests", "automake": "make check", "meson": "Meson's tests"}
# As a working folder: the folder of each test file.
FOLDER_OF_FILE = "@file"


@dataclass(frozen=True)
class Condition:
    """A `when`. An empty field always matches."""

    version: SpecifierSet | None = None
    arch: tuple[str, ...] = ()
    accelerator: tuple[str, ...] = ()
    # Python packages, each with the versions that it must be installed in.
    packages: tuple[tuple[str, SpecifierSet], ...] = ()
    cpu: tuple[str, ...] = ()
    cpu_feature: tuple[str, ...] = ()
    # About names that archspec does not know.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Needs:
    gpus: int = 0
    cpus: int = 0
    memory_mb: int = 0
    modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    name: str
    tests: tuple[Selector, ...] = ()
    commands: tuple[str, ...] = ()
    exclude: tuple[Selector, ...] = ()
    when: Condition = Condition()
    needs: Needs = Needs()
    timeout: float | None = None
    required: bool = False
    threads: int | None = None
    exclusive: str = SHARED
    shipped: bool = False
    origin: str = ""
    # The folder of the list that defines the group.
    list_folder: str = ""
    # The selectors for the general checks, which belong to no suite of the software.
    general: tuple[Selector, ...] = ()

    def separate_general_checks(self) -> Group:
        """Return the group with those of its `tests` that name general checks moved to `general`."""
        general = tuple(each for each in self.tests if each.file == GENERAL)
        for selector in general:
            if not any(selector.covers(GENERAL, name) for name in CHECKS):
                where = f"{selector.origin}: " if selector.origin else ""
                raise InputError(f"{where}there is no check '{selector.text}'. Use one of: {', '.join(CHECKS)}.")
        return replace(self, tests=tuple(each for each in self.tests if each.file != GENERAL), general=general)


@dataclass(frozen=True)
class KnownFailure:
    test: Selector
    reason: str
    link: str = ""
    when: Condition = Condition()
    flaky: bool = False
    source: str = Source.LIST
    # What `when` compares, if not the version of the software under test: an entry may be that of its bundle.
    version: str = ""


@dataclass(frozen=True)
class SuiteSpec:
    """A `suite`: where a list's tests come from. docs/packages.md describes the keys."""

    # Empty for a runner that needs no Python package.
    package: str = ""
    runner: str = PYTEST
    folder: str = ""
    working_folder: str = ""
    settings: str = ""
    options: tuple[str, ...] = ()
    # None for all that are installed.
    plugins: tuple[str, ...] | None = None
    skip_exceptions: tuple[str, ...] = ()
    split: bool = False
    # None for the default.
    preload: tuple[str, ...] | None = None
    lend: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    # The path of the runner's program, if it is not the one on $PATH.
    program: str = ""
    # The user's list that has the `suite`, if one has.
    declared_in: Path | None = None

    @property
    def prefix(self) -> str:
        """The folder that a selector may begin with, as when it is pasted from pytest's output."""
        return self.folder or self.package.replace(".", "/")


@dataclass(frozen=True)
class TestList:
    groups: tuple[Group, ...]
    known_failures: tuple[KnownFailure, ...] = ()
    exclude: tuple[Selector, ...] = ()
    min_tests: Mapping[str, int] = field(default_factory=dict)
    path: Path | None = None
    shipped: bool = False
    # Of the list and all that it includes.
    digest: str = ""
    files: tuple[Path, ...] = ()
    # Each entry of an `include` in these files, with the file that it names.
    includes: tuple[tuple[Value, Path], ...] = field(default=(), compare=False)
    # True for the copy that `eb` has left in an installation.
    is_installed: bool = False
    # The name to show, for a list that its path does not describe.
    name: str = ""
    suite: SuiteSpec | None = None
    manifest: SuiteManifest | None = None

    @property
    def conditions(self) -> list[Condition]:
        return [*(group.when for group in self.groups), *(known.when for known in self.known_failures)]

    @property
    def selector_prefix(self) -> str:
        return self.suite.prefix if self.suite else ""

    @property
    def packages(self) -> set[str]:
        """The packages whose versions its conditions ask about."""
        return {name for condition in self.conditions for name, _ in condition.packages}

    @property
    def tests_build_folder(self) -> bool:
        return self.suite is not None and self.suite.runner in BUILD_TOOLS

    @property
    def has_test_files(self) -> bool:
        return any(group.tests for group in self.groups)

    @property
    def has_general_checks(self) -> bool:
        return any(group.general for group in self.groups)

    @property
    def python_names(self) -> list[str]:
        """The modules and packages that have to be looked up in the target."""
        return sorted(self.packages.union(*(group.needs.modules for group in self.groups)))

    def resolve_mode(self, chosen: str) -> str:
        """Return the list's own mode if it is the shipped list of a mode, and otherwise `chosen`."""
        stem = self.path.stem if self.path and self.shipped else ""
        return stem if stem in modes.TESTING_MODES else chosen

    def title(self, mode: str) -> str:
        """Return a title for the run. Only a mode's own list and the stock step are named after the mode."""
        if self.name or self.path is None or self.resolve_mode(""):
            return self.name or f"mode {mode}"
        return f"list {self.path.name}"

    def with_known_failures(self, entries: Iterable[KnownFailure]) -> TestList:
        """Return a copy with more entries after its own. The digest stays, since they change no test's behaviour."""
        return replace(self, known_failures=(*self.known_failures, *entries))

    def filter_files(self, keeps_file: Callable[[str], bool]) -> TestList:
        """Return a copy with only the selectors whose file part `keeps_file` accepts."""
        groups = (
            replace(group, tests=tuple(selector for selector in group.tests if keeps_file(selector.file)))
            for group in self.groups
        )
        return replace(self, groups=tuple(groups))
