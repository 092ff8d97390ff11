"""Has pip find wheels for another Python or processor, and reads what an easyconfig needs to know of them."""

from __future__ import annotations

import email
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import VERSION_PATTERN

from easybuild.teststep.errors import InputError

ARCHITECTURES = ("x86_64", "aarch64")
# That of RHEL 8, which PyTorch's own wheels are for.
OLDEST_GLIBC = 28
_LEGACY_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
# What the packaging standards allow. EasyBuild would expand anything else as a template, or pass it to a shell.
_VALID = {
    "Name": re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*"),
    "Version": re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE),
    "file name": re.compile(r"[\w.+!-]+"),
}


@dataclass(frozen=True)
class Wheel:
    path: Path
    # As its makers spell it.
    name: str
    version: str
    requirements: tuple[Requirement, ...]
    # What it lets Python import.
    modules: tuple[str, ...]
    has_programs: bool

    @classmethod
    def read(cls, path: Path) -> Wheel:
        try:
            with zipfile.ZipFile(path) as packed:
                names = packed.namelist()
                about = next(name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
                fields = email.message_from_bytes(packed.read(about))
            requirements = tuple(map(Requirement, fields.get_all("Requires-Dist", [])))
        except (OSError, zipfile.BadZipFile, StopIteration, ValueError) as error:
            raise InputError(f"{path} is not a whole wheel ({error}). Download it again.") from None
        modules = (re.fullmatch(r"([A-Za-z]\w*)(/__init__)?\.py", name) for name in names)
        has_programs = any(".data/scripts/" in name for name in names)
        name, version = (_validated(path, key, str(fields.get(key, "")).strip()) for key in ("Name", "Version"))
        _validated(path, "file name", plain_name(path))
        return cls(path, name, version, requirements, tuple(m[1] for m in modules if m), has_programs)

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @property
    def file(self) -> str:
        return plain_name(self.path)

    @property
    def is_pure(self) -> bool:
        return self.file.endswith("-any.whl")


def _validated(path: Path, field: str, text: str) -> str:
    if not _VALID[field].fullmatch(text):
        raise InputError(f"{path} has the invalid {field} {text!r}. Download it again, or rebuild it with a valid one.")
    return text


def plain_name(path: Path) -> str:
    """A browser, and EasyBuild's own easyconfigs, keep the `+` of a version as it is in the URL."""
    return path.name.replace("%2B", "+")


def python_and_architecture(path: Path) -> tuple[str, str]:
    """What a wheel with compiled code is for, by its name."""
    try:
        tags = sorted(map(str, parse_wheel_filename(plain_name(path))[3]))
    except InvalidWheelFilename:
        raise InputError(f"{path.name} is not the name of a wheel, and pip needs that. Give it its own back.") from None
    if not (found := re.fullmatch(rf"cp3(\d+)-cp3\1-(?:many)?linux\w*?_({'|'.join(ARCHITECTURES)})", tags[0])):
        raise InputError(f"{path.name} is not for CPython on Linux, on x86-64 or Arm. Name a wheel that is.")
    return f"3.{found[1]}", found[2]


def glibc_of(file: str) -> int:
    return max([OLDEST_GLIBC, *map(int, re.findall(r"manylinux_2_(\d+)", file)[:1])])


def own_glibc() -> int:
    return max(OLDEST_GLIBC, int(platform.libc_ver()[1].partition(".")[2].partition(".")[0] or 0))


class Pip:
    """pip, with the site's own settings. The `folders` are looked into first, which needs no network."""

    def __init__(self, python: str, folders: Sequence[Path], scratch: Path) -> None:
        self.python, self._scratch = python, scratch
        self._links = [f"--find-links={folder}" for folder in folders if folder.is_dir()]
        # The last thing that it said against a download.
        self.complaint = ""
        if subprocess.run([sys.executable, "-m", "pip", "--version"], capture_output=True).returncode:
            raise InputError(f"{sys.executable} has no pip, which has to find the wheels. Run `python -m ensurepip`.")

    def download(self, requirement: str, architecture: str, glibc: int, last_index: str = "") -> Wheel | None:
        """Fetch the best wheel, without what it requires: pip would hold their markers against its own Python."""
        tags = [f"manylinux_2_{minor}" for minor in range(glibc, 4, -1)] + [*_LEGACY_TAGS.values(), "linux"]
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", f"--dest={folder}"]
        command += [f"--python-version={self.python}", "--implementation=cp", "--disable-pip-version-check"]
        command += [f"--platform={tag}_{architecture}" for tag in tags]
        places = [["--no-index", *self._links]] if self._links else []
        last_resort = ["--retries=1", f"--index-url={last_index}"]
        places += [["--retries=2"], last_resort] if last_index else [["--retries=2"]]
        for place in places:
            done = subprocess.run([*command, *place, "--", requirement], capture_output=True, text=True)
            if done.returncode == 0:
                return Wheel.read(next(folder.glob("*.whl")))
            errors = (line for line in done.stderr.splitlines() if line.startswith("ERROR"))
            if place is not last_resort:
                self.complaint = next(errors, done.stderr.strip())[:300]
        return None
