"""Finds a wheel for any Python version and architecture: in a folder if possible, or else with pip."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion

from easybuild.teststep.errors import InputError
from easybuild.teststep.reports.text import print_line
from easybuild.teststep.units import format_duration
from easybuild.torchtools.authoring.wheels import Wheel, format_size, unquote_name
from easybuild.torchtools.easyconfigs.agreement import in_range

_LEGACY_TAGS = ("manylinux2014", "manylinux2010", "manylinux1")
_PROGRESS_SECONDS = 10.0


class WheelFinder:
    def __init__(self, python: str, folders: Sequence[Path], scratch: Path) -> None:
        """A wheel in one of the `folders` is read where it is. pip would copy it, which can take gigabytes."""
        self.python, self._folders, self._scratch = python, list(folders), scratch
        # pip's error message for the last download that failed.
        self.last_error = ""

    def find(self, requirement: str, architecture: str, glibc: int) -> Wheel | None:
        return self.find_local(requirement, architecture, glibc) or self.download(requirement, architecture, glibc)

    def find_local(self, requirement: str, architecture: str, glibc: int) -> Wheel | None:
        """Return the newest wheel that fits, from the folders and from earlier downloads."""
        for path in self._list_candidates(Requirement(requirement), _list_platforms(architecture, glibc)):
            wheel = Wheel.read(path)
            # The easyconfig may be used with any patch release of this Python.
            if in_range(f"{self.python}.99", wheel.python_range) is not False:
                return wheel
        return None

    def _list_candidates(self, wanted: Requirement, platforms: list[str]) -> list[Path]:
        """Return the files whose names fit, in pip's order: the newest version, then the most specific tag."""
        python, abi = tuple(map(int, self.python.split("."))), f"cp{self.python.replace('.', '')}"
        supported = list(chain(cpython_tags(python, [abi], platforms), compatible_tags(python, abi, platforms)))
        ranks = {}
        for path in chain.from_iterable(sorted(folder.glob("*.whl")) for folder in self._folders):
            with suppress(InvalidWheelFilename, InvalidVersion):
                name, version, build, tags = parse_wheel_filename(unquote_name(path))
                if name == canonicalize_name(wanted.name) and path.is_file() and (usable := tags & set(supported)):
                    ranks[path] = (version, -min(map(supported.index, usable)), build)
        allowed = set(wanted.specifier.filter(rank[0] for rank in ranks.values()))
        return sorted((path for path in ranks if ranks[path][0] in allowed), key=ranks.__getitem__, reverse=True)

    def download(self, requirement: str, architecture: str, glibc: int, last_index: str = "") -> Wheel | None:
        """Download the best wheel, without its requirements: pip would evaluate their markers for its own Python."""
        if not find_spec("pip"):
            raise InputError(f"{sys.executable} has no pip, which must find {requirement}. Run `python -m ensurepip`.")
        print_line(f"Asking pip for {requirement} on {architecture}")
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        options = ["--no-deps", "--only-binary=:all:", f"--dest={folder}", f"--python-version={self.python}"]
        # pip's output is not shown, so a question for a password would look like a hang.
        options += ["--implementation=cp", "--disable-pip-version-check", "--no-input"]
        options += [f"--platform={each}" for each in _list_platforms(architecture, glibc)]
        error = _run_pip([*options, "--retries=2", "--", requirement], folder)
        if error:
            self.last_error = error
        if error and last_index:
            error = _run_pip([*options, "--retries=1", f"--index-url={last_index}", "--", requirement], folder)
        if error:
            return None
        self._folders.append(folder)
        wheel = Wheel.read(next(folder.glob("*.whl")))
        print_line(f"  got {wheel.file} ({format_size(wheel.path.stat().st_size)})")
        return wheel


def _list_platforms(architecture: str, glibc: int) -> list[str]:
    systems = [*(f"manylinux_2_{minor}" for minor in range(glibc, 4, -1)), *_LEGACY_TAGS, "linux"]
    return [f"{system}_{architecture}" for system in systems]


def _run_pip(arguments: list[str], folder: Path) -> str:
    """Run `pip download`, and report its progress. Return its error message, or "" if it has succeeded."""
    command, start = [sys.executable, "-m", "pip", "download", *arguments], time.monotonic()
    # A pip that is killed leaves its partial download, so that must be in a folder that we remove.
    environment = {**os.environ, "TMPDIR": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment) as pip:
        try:
            while (output := _wait_for_errors(pip)) is None:
                size = format_size(max(_list_sizes(folder), default=0))
                print_line(f"  pip has {size} after {format_duration(time.monotonic() - start)}")
        finally:
            pip.kill()
            pip.wait()
    if pip.returncode == 0:
        return ""
    errors = (line for line in output.splitlines() if line.startswith("ERROR"))
    return next(errors, output.strip())[:300] or f"pip ended with code {pip.returncode}"


def _wait_for_errors(pip: subprocess.Popen[bytes]) -> str | None:
    """Return pip's error output, or None if pip is still running when the next progress line is due."""
    try:
        return pip.communicate(timeout=_PROGRESS_SECONDS)[1].decode(errors="replace")
    except subprocess.TimeoutExpired:
        return None


def _list_sizes(folder: Path) -> Iterator[int]:
    for parent, _, files in os.walk(folder):
        for file in files:
            with suppress(OSError):  # pip has just removed it.
                yield os.path.getsize(os.path.join(parent, file))
