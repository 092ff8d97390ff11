"""What a journal says first: which run this is. Resuming and merging hold other runs against it.

The names of the fields are those of the stored format.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from importlib import metadata
from typing import Any, TypeVar

from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.selection import COMMANDS, SelectedGroup
from easybuild.teststep.request import Installation, Options
from easybuild.teststep.targets.hardware import Hardware

T = TypeVar("T")
# The group that holds the failure of an installation too broken to run any test.
BROKEN_INSTALLATION = "<installation>"
UNKNOWN_HARDWARE = Hardware("unknown", "unknown", 0, 0, 0)


class Aspect(Enum):
    """What two runs can differ in."""

    INSTALLATION = auto()
    TEST_LIST = auto()
    FILES = auto()
    SHARD_NUMBER = auto()
    SHARD_COUNT = auto()
    SHARD_ASSIGNMENT = auto()


@dataclass(frozen=True)
class GroupEntry:
    name: str
    required: bool = False
    skipped: str = ""
    threads: int = 1
    timeout: float | None = None
    # File: the name of its suite.
    files: dict[str, str] = field(default_factory=dict)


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

    @classmethod
    def starting(cls, kind: str, fingerprint: str, max_time: float | None) -> Attempt:
        return cls(kind, datetime.datetime.now().astimezone().isoformat(timespec="seconds"), fingerprint, max_time)


@dataclass(frozen=True)
class Header:
    mode: str = ""
    software: str = ""
    list: ListEntry = ListEntry()
    installation: Mapping[str, Any] = field(default_factory=dict)
    fingerprint: str = ""
    hardware: Hardware = UNKNOWN_HARDWARE
    versions: Mapping[str, str] = field(default_factory=dict)
    allowed_failures: int = 0
    reproduce: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    workers: int = 1
    min_tests: Mapping[str, int] = field(default_factory=dict)
    shard: ShardEntry | None = None
    groups: tuple[GroupEntry, ...] = ()

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Header:
        header = with_stored(cls(), stored)
        shard = with_stored(ShardEntry(), stored["shard"]) if stored.get("shard") else None
        return replace(
            header,
            list=with_stored(ListEntry(), stored.get("list")),
            hardware=with_stored(UNKNOWN_HARDWARE, stored.get("hardware")),
            shard=shard and replace(shard, groups=_stored_groups(stored["shard"])),
            groups=_stored_groups(stored),
        )

    @property
    def version(self) -> str:
        return self.installation.get("version", "")

    def mismatch(self, other: Header, aspects: Iterable[Aspect]) -> Aspect | None:
        """The first of these aspects in which two runs differ."""
        return next((aspect for aspect in aspects if self._identity(aspect) != other._identity(aspect)), None)

    def _identity(self, aspect: Aspect) -> object:
        shard = self.shard or ShardEntry()
        return {
            Aspect.INSTALLATION: self.fingerprint,
            Aspect.TEST_LIST: (self.list.digest, self.list.excluded_files),
            Aspect.FILES: [(group.name, group.files) for group in self.groups if group.name != BROKEN_INSTALLATION],
            Aspect.SHARD_NUMBER: shard.number,
            Aspect.SHARD_COUNT: shard.count,
            Aspect.SHARD_ASSIGNMENT: (shard.digest, shard.groups),
        }[aspect]


def with_stored(record: T, stored: Mapping[str, Any] | None) -> T:
    """Copy a dataclass, with the values that a stored object has for its fields. Other keys are for later releases."""
    known = {name: value for name, value in (stored or {}).items() if name in vars(record) and value is not None}
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in known.items()}
    return replace(record, **values)  # type: ignore[type-var]


def _stored_groups(stored: Mapping[str, Any]) -> tuple[GroupEntry, ...]:
    return tuple(with_stored(GroupEntry(group["name"]), group) for group in stored.get("groups", ()))


def unplanned_header(options: Options, installation: Installation) -> Header:
    test_list = options.test_list
    return Header(
        mode=options.mode,
        software=installation.software,
        list=ListEntry(str(test_list.path or ""), test_list.digest, test_list.shipped, tuple(options.excluded_files)),
        installation=dict(installation.description),
        fingerprint=installation.fingerprint,
        hardware=installation.facts.hardware,
        versions=_package_versions(),
        allowed_failures=options.allowed_failures,
        reproduce=tuple(installation.reproduce),
        details={**options.details, **installation.details},
    )


def planned_header(plan: Plan) -> Header:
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
        groups=_groups(plan, plan.files),
    )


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
