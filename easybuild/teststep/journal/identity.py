"""What makes two runs the same. Resuming, running failures again, merging and comparing all ask here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from easybuild.teststep.journal.header import BROKEN_INSTALLATION, Header, ShardEntry

# Such a file takes effect by being there, without any other file naming it.
_FOUND_BY_NAME = ("conftest.py", "__init__.py", ".ini", ".json")


class Aspect(Enum):
    """What two runs can differ in."""

    INSTALLATION = auto()
    TEST_FILES = auto()
    EXPECTED = auto()
    TEST_LIST = auto()
    # What the list is narrowed to here, and how many failures are allowed.
    TERMS = auto()
    GPUS = auto()
    SELECTION = auto()
    SHARD_NUMBER = auto()
    SHARD_COUNT = auto()
    SHARD_ASSIGNMENT = auto()


class Difference(NamedTuple):
    aspect: Aspect
    # For TEST_FILES, one that differs.
    file: str = ""


def difference(one: Header, other: Header, aspects: Iterable[Aspect]) -> Difference | None:
    """The first of these aspects in which two runs differ. What the first release did not record is not compared."""
    for aspect in aspects:
        if aspect == Aspect.TEST_FILES:
            if file := changed_file(one.test_files, other.test_files):
                return Difference(aspect, file)
        elif any(a != b and None not in (a, b) for a, b in zip(_values(one, aspect), _values(other, aspect))):
            return Difference(aspect)
    return None


def changed_file(one: Mapping[str, Mapping[str, str]], other: Mapping[str, Mapping[str, str]]) -> str:
    """Name a file that differs in a suite that both have. Tests write files too, so a new one seldom counts."""
    for suite in one.keys() & other.keys():
        first, second = one[suite], other[suite]
        for file in sorted(first.keys() | second.keys()):
            is_in_both = file in first and file in second
            if first.get(file) != second.get(file) and (is_in_both or file.endswith(_FOUND_BY_NAME)):
                return file
    return ""


def _values(header: Header, aspect: Aspect) -> tuple[object, ...]:
    shard, groups = header.shard or ShardEntry(), header.groups
    values: dict[Aspect, tuple[object, ...]] = {
        Aspect.INSTALLATION: (header.fingerprint, header.fine_fingerprint or None),
        Aspect.EXPECTED: (header.details.get("expectations"), set(header.details.get("waived") or ())),
        Aspect.TEST_LIST: (header.list.digest,),
        Aspect.TERMS: (header.list.excluded_files, header.allowed_failures),
        # Many tests exist only where there is a GPU.
        Aspect.GPUS: (bool(header.hardware.gpus),),
        Aspect.SELECTION: ([(group.name, group.files) for group in groups if group.name != BROKEN_INSTALLATION],),
        Aspect.SHARD_NUMBER: (shard.number,),
        Aspect.SHARD_COUNT: (shard.count,),
        Aspect.SHARD_ASSIGNMENT: (shard.digest, [replace(group, commands={}) for group in shard.groups]),
    }
    return values[aspect]
