"""Reads a test list and the lists that it includes."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.lists import fields, yaml_nodes
from easybuild.teststep.lists.conditions import read_condition, read_known_failure
from easybuild.teststep.lists.manifest import SUITE_KEYS, SuiteManifest, find_manifest_of_package, read_manifest
from easybuild.teststep.lists.model import (
    BUILD_TOOLS,
    OWN_GPU,
    OWN_MACHINE,
    SHARED,
    Group,
    KnownFailure,
    Needs,
    SuiteSpec,
    TestList,
)
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION, Selector
from easybuild.teststep.lists.suite_spec import read_package, read_suite_spec
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.paths import is_shipped
from easybuild.teststep.results import GENERAL
from easybuild.teststep.units import parse_duration, parse_megabytes

FORMAT = 1
MAX_FILES = 100
MAX_INCLUDE_DEPTH = 20

_LIST_KEYS = ("format", "suite", "include", "general_checks", "groups", "known_failures", "exclude", "min_tests")
_GROUP_KEYS = ("name", "tests", "commands", "exclude", "when", "needs", "timeout", "required", "threads", "exclusive")


def find_list(name: str, folders: Iterable[Path], or_flat_in: Path | None = None) -> Path:
    """Return the path of `name` in the first folder that has it.

    EasyBuild keeps an easyconfig's files side by side, so in `or_flat_in` the name also counts without its folders.
    """
    folders = list(dict.fromkeys(folders))
    for folder in folders:
        if os.path.exists(path := folder / os.path.expanduser(name)):
            return Path(os.path.abspath(path))
    if os.path.isabs(name):
        raise InputError(f"There is no test list {name}. Correct the path.")
    if or_flat_in and (path := or_flat_in / os.path.basename(name)).is_file():
        return Path(os.path.abspath(path))
    existing = [folder for folder in folders if folder.is_dir()]
    hint = did_you_mean(name, (path.name for folder in existing for path in folder.glob("*.y*ml")))
    raise InputError(
        f"There is no test list '{name}' in {', '.join(map(str, existing))}.{hint} Correct the name or path."
    )


def load_list(path: Path, manifest: SuiteManifest | None = None, search_path: Sequence[Path] = ()) -> TestList:
    """Read a list. Its includes are looked for beside it, then beside the manifest, then on `search_path`."""
    loader = _Loader(read_manifest(path.parent) if is_shipped(path) else manifest, search_path)
    loader.read(path, ())
    if not loader.groups and loader.suite and loader.suite.runner in BUILD_TOOLS:
        loader.groups["tests"] = Group("tests", (Selector.parse(DEFAULT_SELECTION),), origin=str(path))
    if not loader.groups and not loader.general:
        raise InputError(f"{path}: lists no tests. Add test names, like '- test_nn', or 'groups:'.")
    return TestList(
        groups=loader.list_groups(),
        known_failures=tuple(loader.known_failures),
        exclude=tuple(loader.exclude),
        min_tests=loader.min_tests,
        path=path,
        shipped=is_shipped(path),
        digest=loader.digest.hexdigest(),
        files=tuple(loader.seen.values()),
        includes=tuple(loader.includes),
        suite=loader.suite,
        manifest=loader.manifest,
    )


def build_list(
    names: Sequence[str], origin: str, manifest: SuiteManifest | None = None, suite: SuiteSpec | None = None
) -> TestList:
    """Return a list with just these selectors."""
    selectors = tuple(Selector.parse(name, origin, suite.prefix if suite else "") for name in names)
    name = f"{origin} {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
    digest = hashlib.sha256(ascii([*names, suite] if suite and suite.declared_in else list(names)).encode())
    groups = (Group("tests", tests=selectors, origin=origin).separate_general_checks(),)
    return TestList(groups, digest=digest.hexdigest(), name=name, suite=suite, manifest=manifest)


def build_list_of_build_folder(suite: SuiteSpec) -> TestList:
    """Return the list of all tests of CTest, Automake or Meson."""
    tool = BUILD_TOOLS[suite.runner]
    return replace(build_list([DEFAULT_SELECTION], tool, suite=suite), name=tool)


class _Loader:
    def __init__(self, manifest: SuiteManifest | None, search_path: Sequence[Path]) -> None:
        self.manifest = manifest
        self.search_path = search_path
        self.suite_keys: dict[str, Value] = {}
        self.suite = read_suite_spec(manifest, {})
        # Each file as it was named, by its real path.
        self.seen: dict[Path, Path] = {}
        self.includes: list[tuple[Value, Path]] = []
        self.digest = hashlib.sha256()
        self.alias_allowance = yaml_nodes.AliasAllowance()
        self.groups: dict[str, Group] = {}
        self.general: Group | None = None
        self.known_failures: list[KnownFailure] = []
        self.exclude: list[Selector] = []
        self.min_tests: dict[str, int] = {}

    @property
    def folder(self) -> str:
        return self.suite.prefix if self.suite else ""

    def read(self, path: Path, including: tuple[Path, ...]) -> None:
        self.seen[path.resolve()] = path
        text = yaml_nodes.read_text(path)
        self.digest.update(text.encode() + b"\0")
        root = yaml_nodes.parse(text, path, self.alias_allowance)
        if not root.is_mapping:
            if tests := _read_tests(root, self.folder):
                name = self.find_unused_name(path.stem)
                self.add(Group(name, tests, shipped=is_shipped(path), origin=root.origin), root)
            return
        _check_format(root)
        keys = fields.read_mapping(root, _LIST_KEYS, "a test list")
        # Read `suite` before the includes, to find the package's shipped lists, and again to overrule theirs.
        self.read_suite(keys.get("suite"))
        for entry in fields.read_items(keys.get("include")):
            self.include(entry, (*including, path))
        self.read_suite(keys.get("suite"))
        if "suite" in keys and not self.suite:
            raise keys["suite"].error("this suite has no 'package'. Add 'package: NAME', with the name to import.")
        if switch := keys.get("general_checks"):
            everything = (Selector.parse(GENERAL, switch.origin),)
            group = Group(GENERAL, required=True, shipped=is_shipped(path), origin=switch.origin, general=everything)
            self.general = group if fields.read_boolean(switch) else None
        folder = os.path.abspath(path.parent)
        for entry in fields.read_items(keys.get("groups")):
            self.add(replace(_read_group(entry, self.folder), shipped=is_shipped(path), list_folder=folder), entry)
        for entry in fields.read_items(keys.get("known_failures")):
            self.known_failures.append(read_known_failure(entry, self.folder))
        self.exclude += _read_selectors(keys.get("exclude"), self.folder)
        for source, value in fields.read_mapping(keys.get("min_tests"), None, "'min_tests'").items():
            self.min_tests[source] = fields.read_count(value)

    def list_groups(self) -> tuple[Group, ...]:
        if self.general and GENERAL in self.groups:
            raise InputError(f"{self.groups[GENERAL].origin}: 'general_checks' adds a group of this name. Rename it.")
        return (*filter(None, [self.general]), *self.groups.values())

    def read_suite(self, value: Value | None) -> None:
        given = fields.read_mapping(value, SUITE_KEYS, "'suite'")
        package, earlier = read_package(given), read_package(self.suite_keys)
        if package and earlier and package != earlier:
            raise given["package"].error(f"a list tests one package, and this one has {earlier} too. Write two lists.")
        if package and package != (self.suite and self.suite.package):
            self.manifest = find_manifest_of_package(package)
        if given:
            self.suite_keys.update(given)
            self.suite = read_suite_spec(self.manifest, self.suite_keys)

    def include(self, entry: Value, including: tuple[Path, ...]) -> None:
        here = including[-1]
        # A site's basic.yml may build on the shipped list of the same name.
        shipped = [self.manifest.folder] if self.manifest else []
        extends_shipped = fields.read_text(entry) == here.name and any((each / here.name).is_file() for each in shipped)
        folders = [*([] if extends_shipped else [here.parent]), *shipped, *self.search_path]
        flat_in = None if os.path.basename(fields.read_text(entry)) == here.name else here.parent
        path = fields.convert_text(entry, lambda name: find_list(name, folders, flat_in))
        if path.resolve() in [earlier.resolve() for earlier in including]:
            chain = " -> ".join(link.name for link in (*including, path))
            raise entry.error(f"the includes form a loop ({chain}). Remove this one.")
        self.includes.append((entry, path))
        if path.resolve() in self.seen:
            return
        if len(self.seen) >= MAX_FILES or len(including) > MAX_INCLUDE_DEPTH:
            raise entry.error(f"includes may span {MAX_FILES} files, {MAX_INCLUDE_DEPTH} deep. Join some of the lists.")
        self.read(path, including)

    def find_unused_name(self, name: str) -> str:
        return self.find_unused_name(name + "+") if name in self.groups else name

    def add(self, group: Group, entry: Value) -> None:
        if group.name in self.groups:
            raise entry.error(
                f"there is a group '{group.name}' already ({self.groups[group.name].origin}). Rename one."
            )
        self.groups[group.name] = group.separate_general_checks()


def _check_format(root: Value) -> None:
    value = fields.read_mapping(root, None, "a test list").get("format")
    if value is not None and (number := fields.read_count(value, 1)) > FORMAT:
        raise value.error(f"test list format {number} is newer than {FORMAT}. Upgrade easybuild-teststep.")


def _read_selector(value: Value, folder: str) -> Selector:
    return fields.convert_text(value, lambda typed: Selector.parse(typed, value.origin, folder))


def _read_selectors(value: Value | None, folder: str) -> tuple[Selector, ...]:
    return tuple(_read_selector(entry, folder) for entry in fields.read_items(value))


def _read_tests(value: Value | None, folder: str) -> tuple[Selector, ...]:
    for entry in fields.read_items(value):
        if entry.is_mapping:
            raise entry.error("a test name is expected here. Groups go under a top-level 'groups:' key.")
    selectors = _read_selectors(value, folder)
    for selector in selectors:
        if re.search(r"[\s,;]", selector.file):
            raise InputError(f"{selector.origin}: '{selector.text}' is not one test name. Give each its own entry.")
    return selectors


def _read_group(value: Value, folder: str) -> Group:
    keys = fields.read_mapping(value, _GROUP_KEYS, "a group")
    name = fields.read_text(keys["name"]) if "name" in keys else ""
    if not name:
        raise value.error("this group has no name. Add one, like 'name: linalg'.")
    if "::" in name or len(name) > 100:
        raise value.error("a group's name cannot have '::' or more than 100 characters. Rename it.")
    group = Group(
        name=name,
        tests=_read_tests(keys.get("tests"), folder),
        commands=tuple(map(fields.read_text, fields.read_items(keys.get("commands")))),
        exclude=_read_selectors(keys.get("exclude"), folder),
        when=read_condition(keys.get("when")),
        needs=_read_needs(keys.get("needs")),
        timeout=fields.convert_text(keys["timeout"], parse_duration) if "timeout" in keys else None,
        required=fields.read_boolean(keys.get("required")),
        threads=fields.read_count(keys.get("threads"), 1) or None,
        exclusive=_read_exclusive(keys.get("exclusive")),
        origin=value.origin,
    )
    if not group.tests and not group.commands:
        raise value.error(f"group '{name}' is empty. Give it 'tests' or 'commands', or remove it.")
    return group


def _read_exclusive(value: Value | None) -> str:
    if value is not None and fields.read_text(value).lower() == OWN_GPU:
        return OWN_GPU
    return OWN_MACHINE if fields.read_boolean(value) else SHARED


def _read_needs(value: Value | None) -> Needs:
    keys = fields.read_mapping(value, ("gpus", "cpus", "memory", "modules"), "'needs'")
    return Needs(
        gpus=fields.read_count(keys.get("gpus")),
        cpus=fields.read_count(keys.get("cpus")),
        memory_mb=fields.convert_text(keys["memory"], parse_megabytes) if "memory" in keys else 0,
        modules=tuple(map(fields.read_text, fields.read_items(keys.get("modules")))),
    )
