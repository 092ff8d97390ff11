"""What a journal says first: which run this is. identity.py holds other runs against it.

The names of the fields are those of the stored format.
"""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from easybuild.teststep.lists.model import TestList
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.selection import COMMANDS, SelectedGroup
from easybuild.teststep.request import Installation, Options
from easybuild.teststep.targets.hardware import Hardware
from easybuild.teststep.targets.local import Target
from easybuild.teststep.worker.redaction import find_secrets, redact

T = TypeVar("T")
# The group that holds the failure of an installation too broken to run any test.
BROKEN_INSTALLATION = "<installation>"
UNKNOWN_HARDWARE = Hardware("unknown", "unknown", 0, 0, 0)
# Runs are compared by these entries, which must not depend on the environment.
_COMPARED = ("digest", "version", "expectations", "waived")


@dataclass(frozen=True)
class GroupEntry:
    name: str
    required: bool = False
    skipped: str = ""
    threads: int = 1
    timeout: float | None = None
    # File: the name of its suite.
    files: dict[str, str] = field(default_factory=dict)
    # The name of a command: shell text that runs it again.
    commands: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ListEntry:
    path: str = ""
    digest: str = ""
    shipped: bool = False
    excluded_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class ShardEntry:
    number: int = 0
    count: int = 0
    digest: str = ""
    # Those of the whole run, so that a merge can tell what a missing shard took with it.
    groups: tuple[GroupEntry, ...] = ()
    shards_of: Mapping[str, Sequence[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    """The first start of a run, a --resume or a --rerun-failed."""

    kind: str = ""
    started: str = ""
    fingerprint: str = ""
    max_time: float | None = None
    host: str = ""

    @classmethod
    def starting(cls, kind: str, fingerprint: str, max_time: float | None) -> Attempt:
        started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        return cls(kind, started, fingerprint, max_time, os.uname().nodename)


@dataclass(frozen=True)
class Header:
    mode: str = ""
    # What ran, for people: "mode basic", or the name of a list.
    title: str = ""
    software: str = ""
    list: ListEntry = ListEntry()
    installation: Mapping[str, Any] = field(default_factory=dict)
    fingerprint: str = ""
    fine_fingerprint: str = ""
    test_files: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    hardware: Hardware = UNKNOWN_HARDWARE
    versions: Mapping[str, str] = field(default_factory=dict)
    allowed_failures: int = 0
    # Another runner ran the tests, and judged their flakiness by its own rules.
    is_foreign: bool = False
    reproduce: tuple[str, ...] = ()
    reserved_reports: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    workers: int = 1
    min_tests: Mapping[str, int] = field(default_factory=dict)
    shard: ShardEntry | None = None
    groups: tuple[GroupEntry, ...] = ()

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Header:
        header = with_stored(cls(), stored)
        shard = with_stored(ShardEntry(), stored["shard"]) if stored.get("shard") else None
        listed = with_stored(ListEntry(), stored.get("list"))
        return replace(
            header,
            title=header.title or _title_in_format_1(header.mode, listed),
            list=listed,
            hardware=with_stored(UNKNOWN_HARDWARE, stored.get("hardware")),
            shard=shard and replace(shard, groups=_stored_groups(stored["shard"])),
            groups=_stored_groups(stored),
        )

    @property
    def version(self) -> str:
        return self.installation.get("version", "")


def with_stored(record: T, stored: Mapping[str, Any] | None) -> T:
    """Copy a dataclass, with the values that a stored object has for its fields. Other keys are for later releases."""
    known = {name: value for name, value in (stored or {}).items() if name in vars(record) and value is not None}
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in known.items()}
    return replace(record, **values)  # type: ignore[type-var]


def _title_in_format_1(mode: str, listed: ListEntry) -> str:
    if listed.digest and not listed.path:
        return "chosen tests"
    return TestList((), path=Path(listed.path) if listed.path else None, shipped=listed.shipped).title(mode)


def _stored_groups(stored: Mapping[str, Any]) -> tuple[GroupEntry, ...]:
    return tuple(with_stored(GroupEntry(group["name"]), group) for group in stored.get("groups", ()))


def unplanned_header(options: Options, installation: Installation) -> Header:
    test_list, secrets = options.test_list, options.secrets
    list_path = redact(str(test_list.path or ""), secrets)
    return Header(
        mode=options.mode,
        title=redact(test_list.title(options.mode), secrets),
        software=installation.software,
        list=ListEntry(list_path, test_list.digest, test_list.shipped, tuple(options.excluded_files)),
        installation=_without_secrets(installation.description, secrets),
        fingerprint=installation.fingerprint,
        fine_fingerprint=installation.fine_fingerprint,
        test_files=installation.test_files,
        hardware=installation.facts.hardware,
        versions=_package_versions(),
        allowed_failures=options.allowed_failures,
        reproduce=_without_secrets(tuple(installation.reproduce), secrets),
        reserved_reports=tuple(installation.reserved_reports),
        details=_without_secrets({**options.details, **installation.details}, secrets),
    )


def _without_secrets(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        return redact(value, secrets)
    if isinstance(value, Mapping):
        return {key: item if key in _COMPARED else _without_secrets(item, secrets) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_without_secrets(item, secrets) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def planned_header(plan: Plan, target: Target) -> Header:
    options, assignment = plan.options, plan.assignment
    absent = {suite.name for suite in plan.installation.suites if suite.root is None}
    shard = None
    if options.shard and assignment:
        shards_of = {file: sorted(set(shards)) for file, shards in assignment.shards_of.items()}
        whole = _groups(plan, lambda selected: selected.all_files)
        shard = ShardEntry(options.shard.number, options.shard.count, assignment.digest, whole, shards_of)
    return replace(
        unplanned_header(options, plan.installation),
        workers=plan.capacity.slots,
        min_tests={suite: floor for suite, floor in options.test_list.min_tests.items() if suite not in absent},
        shard=shard,
        groups=tuple(replace(each, commands=_commands(plan, each, target)) for each in _groups(plan, plan.files)),
    )


def _commands(plan: Plan, group: GroupEntry, target: Target) -> dict[str, str]:
    """Write each command as it runs. One that holds a secret is left out: with that hidden, it would be another."""
    if COMMANDS not in group.files.values():
        return {}
    variables = [f"{name}={value}" for name, value in plan.command_variables(group.name).items()]
    start = ["env", *variables] if variables else []
    folder, secrets = plan.options.command_folder, plan.options.secrets + find_secrets(target.environment)
    names = plan.groups[group.name].commands
    lines = {name: target.shell_line([*start, *plan.command_line(group.name, name)], folder) for name in names}
    return {name: line for name, line in lines.items() if redact(line, secrets) == line}


def _groups(plan: Plan, files_of: Callable[[SelectedGroup], Sequence[str]]) -> tuple[GroupEntry, ...]:
    groups = [GroupEntry(BROKEN_INSTALLATION)] if plan.installation.broken else []
    for name, selected in plan.groups.items():
        files = {file: suite.name if (suite := plan.suite(name, file)) else COMMANDS for file in files_of(selected)}
        group = selected.group
        groups.append(GroupEntry(name, group.required, selected.skipped, plan.threads(name), group.timeout, files))
    return tuple(groups)


def _package_versions() -> dict[str, str]:
    versions = {}
    for name in ("easybuild-teststep", "easybuild-framework", "easybuild-easyblocks"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
