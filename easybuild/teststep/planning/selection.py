"""Which groups, files and tests a list selects on one installation."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.lists.model import Condition, Group, Needs, TestList
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION, NameIndex, Selector, excluded_names
from easybuild.teststep.planning.suite import Suite, suite_of
from easybuild.teststep.targets.hardware import Hardware

COMMANDS = "commands"


@dataclass(frozen=True)
class Facts:
    """What `when` and `needs` are checked against."""

    # Empty if the installation is too broken to tell.
    version: str
    hardware: Hardware
    accelerator: str = "none"
    missing_modules: Collection[str] = ()
    # The versions of those of the list's packages that are installed.
    packages: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SelectedGroup:
    group: Group
    files: Mapping[str, Sequence[Selector]] = field(default_factory=dict)
    # Why it, or its part that needs an absent suite, does not run.
    skipped: str = ""
    has_commands: bool = False
    # The list's and its own, and those of them that left out a whole file.
    exclusions: Sequence[Selector] = ()
    used_on_files: frozenset[Selector] = frozenset()
    warnings: Sequence[str] = ()

    @property
    def commands_file(self) -> str:
        return f"{COMMANDS}/{self.group.name}"

    @property
    def all_files(self) -> list[str]:
        return [*self.files, *([self.commands_file] if self.has_commands else [])]

    def takes_whole(self, file: str) -> bool:
        return any(not selector.name for selector in self.files.get(file, ()))

    @property
    def commands(self) -> dict[str, str]:
        """Its commands, by test name. The same command may be listed twice."""
        named: dict[str, str] = {}
        for command in self.group.commands:
            name = " ".join(command.split())
            named[f"{name} #{len(named) + 1}" if name in named else name] = command
        return named

    def tests(self, file: str, index: NameIndex) -> list[str]:
        """Its tests in one file, in the file's order."""
        chosen = {name for selector in self.files.get(file, [Selector("", file)]) for name in index.select(selector)}
        chosen.difference_update(*excluded_names(self.exclusions, file, index).values())
        return [name for name in index.names if name in chosen]

    def plain_exclusions(self, file: str) -> list[Selector]:
        """The exclusions that an external runner can apply to a file."""
        return [each for each in self.exclusions if each.matches_file(file) and each.last_name.isidentifier()]

    def unmatched_tests(self, listed: Mapping[str, NameIndex]) -> Iterator[str]:
        """Warn of, or refuse, each selector that matches no test, unless one of its files could not be listed."""
        files_of: dict[Selector, list[str]] = {}
        for file, selectors in self.files.items():
            for selector in selectors:
                files_of.setdefault(selector, []).append(file)
        for selector, files in files_of.items():
            if all(file in listed and not listed[file].select(selector) for file in files):
                depth = selector.name.count("::") + 1
                names = (name.split("::") for file in files for name in listed[file].names)
                choices = {"::".join(part) for parts in names for part in (parts[:depth], parts[-depth:])}
                if selector.file != DEFAULT_SELECTION:
                    yield _unmatched(self.group, selector, "test", choices)


def holds(condition: Condition, facts: Facts) -> bool:
    if condition.arch and facts.hardware.arch not in condition.arch:
        return False
    if condition.accelerator and facts.accelerator not in condition.accelerator:
        return False
    if not all(name in facts.packages and _is_in(facts.packages[name], each) for name, each in condition.packages):
        return False
    return condition.version is None or not facts.version or _is_in(facts.version, condition.version)


def _is_in(version: str, versions: SpecifierSet) -> bool:
    try:
        # A source build calls itself 2.7.0a0+git1234, which would sort before 2.7.
        return Version(version).base_version in versions
    except InvalidVersion:
        raise InputError(f"Version '{version}' cannot be compared. Remove that condition from 'when'.") from None


def _unmet(needs: Needs, facts: Facts) -> str:
    hardware = facts.hardware
    for wanted, present, what in (
        (needs.gpus, len(hardware.gpus), "GPU(s)"),
        (needs.cpus, hardware.cpus, "CPUs"),
        (needs.memory_mb, hardware.memory_mb, "MB of memory"),
    ):
        if wanted > present:
            return f"needs {wanted} {what}, found {present}"
    missing = [module for module in needs.modules if module in facts.missing_modules]
    return f"needs the Python module(s) {', '.join(missing)}" if missing else ""


def due_selectors(test_list: TestList, facts: Facts) -> Iterator[Selector]:
    """The selectors of the groups that apply and whose needs are met."""
    for group in test_list.groups:
        if holds(group.when, facts) and not _unmet(group.needs, facts):
            yield from group.tests


def select_groups(
    test_list: TestList, suites: Sequence[Suite], facts: Facts, excluded_files: Sequence[str] = ()
) -> list[SelectedGroup]:
    """Find the files of each group that applies. Required groups come first."""
    applicable = [group for group in test_list.groups if holds(group.when, facts)]
    return [
        _skipped_group(group, suites, unmet)
        if (unmet := _unmet(group.needs, facts))
        else _with_files(group, suites, test_list.exclude + group.exclude, tuple(excluded_files))
        for group in sorted(applicable, key=lambda group: not group.required)
    ]


def _skipped_group(group: Group, suites: Sequence[Suite], unmet: str) -> SelectedGroup:
    # Meeting its needs would not help a group whose tests are absent.
    used = filter(None, (suite_of(selector.file, suites) for selector in group.tests))
    return SelectedGroup(group, skipped=next((each.absent for each in used if each.root is None), unmet))


def _with_files(
    group: Group, suites: Sequence[Suite], exclusions: Sequence[Selector], excluded_prefixes: tuple[str, ...]
) -> SelectedGroup:
    files: dict[str, list[Selector]] = {}
    # A pasted list names the same few files thousands of times.
    matches: dict[str, Sequence[str]] = {}
    skipped, warnings = "", []
    for selector in group.tests:
        suite = suite_of(selector.file, suites)
        if suite is None:
            raise InputError(f"{selector.origin}: this software has no test files to select. Use 'commands:'.")
        if suite.root is None and not group.shipped:
            raise InputError(f"{selector.origin}: '{selector.text}' cannot be found: {suite.absent}.")
        if suite.root is None:
            skipped = suite.absent
            continue
        if selector.file not in matches:
            matches[selector.file] = matching_files(selector, suite)
        if not matches[selector.file] and selector.file != DEFAULT_SELECTION:
            warnings.append(
                _unmatched(group, selector, "test file", (file.removesuffix(".py") for file in suite.files))
            )
        for file in matches[selector.file]:
            if not file.startswith(excluded_prefixes):
                files.setdefault(file, []).append(selector)
    covering = {file: [each for each in exclusions if each.covers_file(file)] for file in files}
    kept = {file: selectors for file, selectors in files.items() if not covering[file]}
    used = frozenset(itertools.chain(*covering.values()))
    return SelectedGroup(group, kept, skipped, bool(group.commands), exclusions, used, warnings)


def matching_files(selector: Selector, suite: Suite) -> Sequence[str]:
    """The files that a selector names. A name that is no file's is taken for a folder's."""
    if selector.file == DEFAULT_SELECTION:
        if suite.default_files is None:
            raise InputError(f"'{DEFAULT_SELECTION}' has no meaning for these tests. Name the files.")
        return suite.default_files
    found = list(filter(selector.matches_file, suite.files))
    if selector.names_one_file:
        return found or matching_files(Selector.parse(selector.file + "/"), suite)
    # A wildcard is not meant for the helper modules beside the tests.
    return list(filter(_is_test_file, found))


def _unmatched(group: Group, selector: Selector, what: str, choices: Iterable[str]) -> str:
    """Word the warning for a shipped list, which serves many versions. In a user's list this is an error."""
    if group.shipped:
        return f"'{selector.text}' of group {group.name} matches no {what} in this version"
    hint = did_you_mean(selector.file if what == "test file" else selector.name, choices)
    raise InputError(f"{selector.origin}: '{selector.text}' matches no {what}.{hint} Correct or remove it.")


def _is_test_file(file: str) -> bool:
    name = file.rpartition("/")[2]
    return name.startswith("test_") or name.endswith("_test.py")
