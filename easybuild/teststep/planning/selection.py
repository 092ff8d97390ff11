"""Which groups, files and tests a list selects on one installation."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from easybuild.teststep import shipped
from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.lists.model import Condition, Group, KnownFailure, Needs, TestList
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION, NameIndex, Selector, excluded_names
from easybuild.teststep.planning.suite import Suite, source_of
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
    # Why it, or its part that needs absent sources, does not run.
    skipped: str = ""
    has_commands: bool = False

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
        """By test name. The same command may be listed twice."""
        named: dict[str, str] = {}
        for command in self.group.commands:
            name = " ".join(command.split())
            named[f"{name} #{len(named) + 1}" if name in named else name] = command
        return named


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


class Selection:
    """Resolves files at once, and tests as their files get listed."""

    def __init__(
        self, test_list: TestList, sources: Sequence[Suite], facts: Facts, excluded_files: Sequence[str] = ()
    ) -> None:
        self._list = test_list
        self._sources = sources
        self._excluded_prefixes = tuple(excluded_files)
        self._used_exclusions: set[Selector] = set()
        self._files_of: dict[tuple[str, str], list[str]] = {}
        self.warnings: list[str] = []
        self.known_failures = [known for known in test_list.known_failures if holds(known.when, facts)]
        applicable = [group for group in test_list.groups if holds(group.when, facts)]
        applicable.sort(key=lambda group: not group.required)
        self.groups = [self._select_files(group, _unmet(group.needs, facts)) for group in applicable]

    def _select_files(self, group: Group, unmet: str) -> SelectedGroup:
        if unmet:
            # Meeting its needs would not help a group whose tests are absent.
            used = filter(None, (source_of(selector.file, self._sources) for selector in group.tests))
            return SelectedGroup(group, skipped=next((each.absent for each in used if each.root is None), unmet))
        files: dict[str, list[Selector]] = {}
        skipped = ""
        for selector in group.tests:
            source = source_of(selector.file, self._sources)
            if source is None:
                raise InputError(f"{selector.origin}: this software has no test files to select. Use 'commands:'.")
            if source.root is None and not group.shipped:
                raise InputError(f"{selector.origin}: '{selector.text}' cannot be found: {source.absent}.")
            if source.root is None:
                skipped = source.absent
                continue
            found = self._matching_files(selector, source)
            if not found and selector.file != DEFAULT_SELECTION:
                self._unmatched(group, selector, "test file", (file.removesuffix(".py") for file in source.files))
            for file in found:
                if not file.startswith(self._excluded_prefixes) and not self._excludes_file(group, file):
                    files.setdefault(file, []).append(selector)
        return SelectedGroup(group, files, skipped, bool(group.commands))

    def _matching_files(self, selector: Selector, source: Suite) -> list[str]:
        key = (source.name, selector.file)
        if selector.file == DEFAULT_SELECTION:
            return source.default_files()
        if key not in self._files_of:
            found = list(filter(selector.matches_file, source.files))
            if not found and selector.names_one_file:
                folder = Selector.parse(selector.file + "/")
                self._files_of[key] = self._matching_files(folder, source)
            else:
                # A wildcard is not meant for the helper modules beside the tests.
                self._files_of[key] = [file for file in found if selector.names_one_file or _is_test_file(file)]
        return self._files_of[key]

    def _exclusions(self, group: Group) -> tuple[Selector, ...]:
        return self._list.exclude + group.exclude

    def _excludes_file(self, group: Group, file: str) -> bool:
        covering = [selector for selector in self._exclusions(group) if selector.covers_file(file)]
        self._used_exclusions.update(covering)
        return bool(covering)

    def _unmatched(self, group: Group, selector: Selector, what: str, choices: Iterable[str]) -> None:
        problem = f"{selector.origin}: '{selector.text}' matches no {what}."
        if group.shipped:
            self.warnings.append(f"'{selector.text}' of group {group.name} matches no {what} in this version")
        else:
            typed = selector.file if what == "test file" else selector.name
            raise InputError(f"{problem}{did_you_mean(typed, choices)} Correct or remove it.")

    def tests(self, selected: SelectedGroup, file: str, index: NameIndex) -> list[str]:
        """The group's tests in one file, in the file's order."""
        chosen = {
            name for selector in selected.files.get(file, [Selector("", file)]) for name in index.select(selector)
        }
        for exclusion, names in excluded_names(self._exclusions(selected.group), file, index).items():
            if names:
                self._used_exclusions.add(exclusion)
                chosen.difference_update(names)
        return [name for name in index.names if name in chosen]

    def names_left_out(self, selected: SelectedGroup, file: str) -> list[str]:
        """The exclusions that another runner can apply to a file."""
        exclusions = self._exclusions(selected.group)
        plain = [each for each in exclusions if each.matches_file(file) and each.last_name.isidentifier()]
        self._used_exclusions.update(plain)
        return [each.last_name for each in plain]

    def check_selectors(self, selected: SelectedGroup, listed: Mapping[str, NameIndex]) -> None:
        """Each selector must match a test, unless one of its files could not be listed."""
        files_of: dict[Selector, list[str]] = {}
        for file, selectors in selected.files.items():
            for selector in selectors:
                files_of.setdefault(selector, []).append(file)
        for selector, files in files_of.items():
            if all(file in listed and not listed[file].select(selector) for file in files):
                depth = selector.name.count("::") + 1
                names = (name.split("::") for file in files for name in listed[file].names)
                choices = {"::".join(part) for parts in names for part in (parts[:depth], parts[-depth:])}
                if selector.file != DEFAULT_SELECTION:
                    self._unmatched(selected.group, selector, "test", choices)

    def idle_exclusions(self) -> list[str]:
        """Warnings for a user's exclusions that matched nothing. Meaningful once every file is listed."""
        exclusions = {
            selector for group in self.groups if group.all_files for selector in self._exclusions(group.group)
        }
        return sorted(
            f"{selector.origin}: the exclusion '{selector.text}' matches nothing that is selected"
            for selector in exclusions - self._used_exclusions
            if not selector.origin.startswith(str(shipped.TEST_SUITES))
        )

    def known_failure(self, file: str, name: str) -> KnownFailure | None:
        return next((known for known in self.known_failures if known.test.covers(file, name)), None)


def _is_test_file(file: str) -> bool:
    name = os.path.basename(file)
    return name.startswith("test_") or name.endswith("_test.py")
