"""The manifest of a folder of lists for one piece of software: its suite.yml. docs/suites.md describes the keys."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from easybuild.teststep.errors import InputError
from easybuild.teststep.lists import fields, yaml_nodes
from easybuild.teststep.lists.selectors import FileParts
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.paths import MODULE_SUITES, SUITES_VARIABLE, TEST_SUITES, list_suite_folders
from easybuild.teststep.targets.machine import LOOPBACK, PROGRAMS, SHARED_MEMORY

# These can also stand in the `suite` of a list.
SUITE_KEYS = (
    "package", "runner", "folder", "working_folder", "settings", "options", "plugins", "skip_exceptions", "split",
    "preload", "lend", "variables",
)  # fmt: skip
_PATTERN_KEYS = ("kernel_variables", "dropped_variables", "launcher_variables")
_OWN_KEYS = ("name", "aliases", "since", "adapter", "files", *_PATTERN_KEYS)
_NEEDS = {"loopback": LOOPBACK, "shared-memory": SHARED_MEMORY, "programs": PROGRAMS}


@dataclass(frozen=True)
class SuiteManifest:
    folder: Path
    name: str
    aliases: Sequence[str] = ()
    # The oldest version that its lists are for.
    since: str = ""
    # MODULE:CLASS, a subclass of `Software`.
    adapter: str = ""
    # By a pattern of test files: values for the fields of their `FileRules`. Later ones win.
    files: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # By key: regular expressions for names of variables, beside those in variables.yml.
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    suite_keys: Mapping[str, Value] = field(default_factory=dict)

    @property
    def package(self) -> str:
        return fields.read_text(self.suite_keys["package"]) if "package" in self.suite_keys else ""

    def covers(self, version: str) -> bool:
        """Return True if the lists are for this version. A version that cannot be parsed counts as new."""
        try:
            return Version(version).release >= Version(self.since or "0").release
        except InvalidVersion:
            return True

    def find_rules(self, file: str) -> dict[str, Any]:
        matching = self._file_parts.matching(file)
        return {key: value for part, rules in self.files.items() if part in matching for key, value in rules.items()}

    @functools.cached_property
    def _file_parts(self) -> FileParts:
        return FileParts(self.files)


@functools.cache
def read_manifest(folder: Path) -> SuiteManifest:
    """Return the manifest in a folder's suite.yml. A folder without that file gets the defaults."""
    path = folder / "suite.yml"
    root = yaml_nodes.parse(yaml_nodes.read_text(path), path) if path.is_file() else None
    keys = fields.read_mapping(root, (*SUITE_KEYS, *_OWN_KEYS), "a suite")
    texts = {key: fields.read_text(keys[key]) for key in ("name", "since", "adapter") if key in keys}
    by_pattern = fields.read_pairs(keys.get("files"), "'files'")
    return SuiteManifest(
        folder,
        texts.get("name") or folder.name,
        tuple(map(fields.read_text, fields.read_items(keys.get("aliases")))),
        texts.get("since", ""),
        texts.get("adapter", ""),
        {fields.read_text(pattern).removesuffix(".py"): _read_rules(rules) for pattern, rules in by_pattern},
        {key: tuple(map(fields.read_pattern, fields.read_items(keys.get(key)))) for key in _PATTERN_KEYS},
        {key: value for key, value in keys.items() if key in SUITE_KEYS},
    )


def _read_rules(value: Value) -> dict[str, Any]:
    keys = fields.read_mapping(value, ("needs", "gpu", "split"), "the rules of a file")
    rules = {
        "needs": ("needs", fields.read_choices(keys.get("needs"), _NEEDS, "need")),
        "gpu": ("uses_gpu", fields.read_boolean(keys.get("gpu"))),
        "split": ("divisible", fields.read_boolean(keys.get("split"))),
    }
    return dict(rules[key] for key in keys)


def list_manifests() -> Iterator[SuiteManifest]:
    """Yield the manifests in the site's folders, and then the shipped ones."""
    for parent in list_suite_folders():
        folders = sorted({path.parent for path in parent.glob("*/*.yml")})
        is_still_empty = parent.is_dir() and not any(parent.glob("*"))
        if not folders and not is_still_empty:
            raise InputError(f"{parent} in ${SUITES_VARIABLE} has no suite. Name the folder above NAME/minimal.yml.")
        for folder in folders:
            shipped = TEST_SUITES / folder.name.lower()
            if parent != TEST_SUITES and shipped.is_dir() and read_manifest(shipped).adapter:
                raise InputError(f"{folder} in ${SUITES_VARIABLE} cannot replace the shipped suite. Rename it.")
            yield read_manifest(folder)


def find_manifest(software: str) -> SuiteManifest | None:
    """Return the manifest with this name, alias or folder, in any letter case, or None."""
    return _find_named(software, list_manifests())


def find_manifest_for_modules(software: str) -> SuiteManifest | None:
    """Return the manifest of shipped lists that need the finished module, and so are never used in a build."""
    return _find_named(software, (read_manifest(path.parent) for path in sorted(MODULE_SUITES.glob("*/suite.yml"))))


def _find_named(software: str, manifests: Iterable[SuiteManifest]) -> SuiteManifest | None:
    wanted = software.lower()
    for manifest in manifests:
        if wanted in map(str.lower, (manifest.name, manifest.folder.name, *manifest.aliases)):
            return manifest
    return None


def find_manifest_of_package(package: str) -> SuiteManifest | None:
    return next((each for each in list_manifests() if each.package == package), None)


def find_list_folders(software: str) -> list[Path]:
    """Return the folder with the software's shipped lists, or nothing."""
    return [manifest.folder] if (manifest := find_manifest(software)) else []
