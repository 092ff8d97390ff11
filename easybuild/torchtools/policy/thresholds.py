"""Reads and checks the policy file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep import modes
from easybuild.teststep.lists import fields, yaml_nodes
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.torchtools.suites.environment import SHIPPED

FORMAT = 1
SHIPPED_POLICY = SHIPPED / "policy.yml"
NOT_YET, EXPERIMENTAL, MATURE = ANSWERS = ("not yet", "experimental", "mature")

# The numeric keys of a level, each with its minimum.
_NUMBERS = {
    "cpu_systems": 1,
    "gpu_generations": 1,
    "min_pytorch_tests": 0,
    "max_excluded_files": 0,
    "max_failures": 0,
    "tolerated_failures": 0,
}
_FOR_WHEELS = "min_checks_of_wheel"


@dataclass(frozen=True)
class Level:
    name: str
    mode: str
    cpu_systems: int
    gpu_generations: int
    min_pytorch_tests: int
    max_excluded_files: int
    max_failures: int
    tolerated_failures: int
    # The number of checks that an official wheel may run instead of `min_pytorch_tests`. None for no exception.
    min_checks_of_wheel: int | None = None


@dataclass(frozen=True)
class Policy:
    path: Path
    # From the lowest to the highest.
    levels: tuple[Level, ...]
    # The mode of each known list, by the list's digest.
    mode_of_list: dict[str, str]


def load_policy(path: Path) -> Policy:
    root = yaml_nodes.parse(yaml_nodes.read_text(path), path)
    keys = fields.read_mapping(root, ("format", EXPERIMENTAL, MATURE, "other_lists"), "a policy")
    if fields.read_count(keys.get("format"), 1) > FORMAT:
        raise keys["format"].error(f"this format is newer than {FORMAT}. Upgrade easybuild-teststep.")
    levels = tuple(_read_level(name, _require(keys, name, root, "the policy")) for name in (EXPERIMENTAL, MATURE))
    if path == SHIPPED_POLICY:
        known = {load_list(SHIPPED / f"{mode}.yml").digest: mode for mode in modes.TESTING_MODES}
    else:
        # A site's policy may be older than this release, and then lacks the digests of the lists shipped since.
        known = load_policy(SHIPPED_POLICY).mode_of_list
    for mode, digests in fields.read_mapping(keys.get("other_lists"), modes.TESTING_MODES, "other_lists").items():
        known.update(dict.fromkeys(map(_read_digest, fields.read_items(digests)), mode))
    return Policy(path, levels, known)


def _require(keys: dict[str, Value], name: str, parent: Value, what: str) -> Value:
    if name not in keys:
        raise parent.error(f"{what} lacks '{name}'. Add it; {SHIPPED_POLICY} shows how.")
    return keys[name]


def _read_level(name: str, value: Value) -> Level:
    keys = fields.read_mapping(value, ("mode", *_NUMBERS, _FOR_WHEELS), f"'{name}'")
    mode = fields.convert_text(
        _require(keys, "mode", value, f"'{name}'"), lambda typed: modes.parse_mode(typed, modes.TESTING_MODES)
    )
    numbers = {
        key: fields.read_count(_require(keys, key, value, f"'{name}'"), least) for key, least in _NUMBERS.items()
    }
    if numbers["tolerated_failures"] < numbers["max_failures"]:
        raise keys["tolerated_failures"].error("tolerated_failures is below max_failures. Raise it to that or more.")
    if _FOR_WHEELS in keys:
        numbers[_FOR_WHEELS] = fields.read_count(keys[_FOR_WHEELS], 1)
    return Level(name, mode, **numbers)


def _read_digest(value: Value) -> str:
    if not re.fullmatch("[0-9a-f]{64}", fields.read_text(value)):
        raise value.error(f"'{fields.read_text(value)}' is not a list's digest. Copy list.digest from a report.json.")
    return fields.read_text(value)
