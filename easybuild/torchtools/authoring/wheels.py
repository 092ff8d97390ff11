"""Reads what an easyconfig needs from a wheel."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import VERSION_PATTERN

from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import digest_file
from easybuild.teststep.reports.text import print_line
from easybuild.torchtools.builds.wheel import open_wheel

ARCHITECTURES = ("x86_64", "aarch64")
# The minor version of glibc in RHEL 8, for which PyTorch's official wheels are built.
OLDEST_GLIBC = 28
# To read or copy a file of this size can take seconds.
_LARGE_BYTES = 50 * 10**6
# What the packaging standards allow. EasyBuild would expand anything else as a template, or pass it to a shell.
_VALID = {
    "Name": re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*"),
    "Version": re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE),
    "file name": re.compile(r"[\w.+!-]+"),
}
_LIBRARY = re.compile(r"(\w+/)+lib/lib[\w-]+\.so(\.\d+)+", re.ASCII)


@dataclass(frozen=True)
class Wheel:
    path: Path
    # As spelled in the wheel's metadata.
    name: str
    version: str
    requirements: tuple[Requirement, ...]
    python_range: str
    # The top-level modules that the wheel installs, and the packages that it adds to a namespace.
    modules: tuple[str, ...]
    # The paths of its shared libraries that have a version, such as nvidia/nccl/lib/libnccl.so.2.
    libraries: tuple[str, ...]
    has_programs: bool

    @classmethod
    def read(cls, path: Path) -> Wheel:
        with open_wheel(path) as (archive, distribution):
            names, fields = archive.namelist(), distribution.metadata
            requirements = tuple(map(Requirement, distribution.requires or ()))
        libraries = tuple(filter(_LIBRARY.fullmatch, names))
        has_programs = any(".data/scripts/" in name for name in names)
        name, version = (_validate(path, key, str(fields.get(key, "")).strip()) for key in ("Name", "Version"))
        _validate(path, "file name", unquote_name(path))
        python_range = str(fields.get("Requires-Python", ""))
        return cls(path, name, version, requirements, python_range, _list_modules(names), libraries, has_programs)

    @property
    def file(self) -> str:
        return unquote_name(self.path)

    @property
    def build_tag(self) -> str:
        """The optional part of the file name after the version, such as 3 in torch-2.10.0-3-cp313-..."""
        return "".join(self.file.split("-")[2:-3])

    @property
    def is_pure(self) -> bool:
        return self.file.endswith("-any.whl")

    @cached_property
    def digest(self) -> str:
        announce_if_large("Computing the checksum of", self.path)
        return digest_file(self.path)


# A package's wheel for each architecture that needs it. The first is for the architecture that the user asked for.
Wheels = Mapping[str, Wheel]


def get_first(wheels: Wheels) -> Wheel:
    return next(iter(wheels.values()))


def format_size(size: int) -> str:
    return f"{size / 10**6:.1f} MB"


def announce_if_large(action: str, file: Path) -> None:
    if (size := file.stat().st_size) >= _LARGE_BYTES:
        print_line(f"{action} {file.name} ({format_size(size)})")


def _list_modules(names: Sequence[str]) -> tuple[str, ...]:
    for pattern in (r"([A-Za-z]\w*)(/__init__)?\.py", r"([A-Za-z]\w*/[A-Za-z]\w*)/__init__\.py"):
        if found := [match[1].replace("/", ".") for name in names if (match := re.fullmatch(pattern, name))]:
            return tuple(found)
    return ()


def _validate(path: Path, field: str, text: str) -> str:
    if not _VALID[field].fullmatch(text):
        raise InputError(f"{path} has the invalid {field} {text!r}. Download it again, or rebuild it with a valid one.")
    return text


def unquote_name(path: Path) -> str:
    """Return the file name with `+` for `%2B`, which browsers and EasyBuild's easyconfigs keep from the URL."""
    return path.name.replace("%2B", "+")


def parse_wheel_tags(path: Path) -> tuple[str, str]:
    """Return the Python version and the architecture that a compiled wheel's file name states."""
    try:
        tags = sorted(map(str, parse_wheel_filename(unquote_name(path))[3]))
    except InvalidWheelFilename:
        raise InputError(f"{path.name} is not a wheel's file name, which pip needs. Restore its name.") from None
    if not (found := re.fullmatch(rf"cp3(\d+)-cp3\1-(?:many)?linux\w*?_({'|'.join(ARCHITECTURES)})", tags[0])):
        raise InputError(f"{path.name} is not for CPython on Linux, on x86-64 or Arm. Name a wheel that is.")
    return f"3.{found[1]}", found[2]


def get_wheel_glibc(file: str) -> int:
    return max([OLDEST_GLIBC, *map(int, re.findall(r"manylinux_2_(\d+)", file)[:1])])


def get_system_glibc() -> int:
    return max(OLDEST_GLIBC, int(platform.libc_ver()[1].partition(".")[2].partition(".")[0] or 0))
