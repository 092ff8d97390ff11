"""The folder beside the build folder. It has what a failed build had in memory and in its temporary folder.

Like the build folder, it is on the build's node and may contain secrets. Inside the build folder, an easyblock might
install it.
"""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.eb.resume.folders import find_private_mode, unpack_archive, write_archive
from easybuild.teststep.eb.resume.kept_build import KeptBuild
from easybuild.teststep.errors import InputError, check_format
from easybuild.tools.config import build_option
from easybuild.tools.filetools import remove_dir

FORMAT = 1
_VARIABLES = ("TMPDIR", "TEMP", "TMP")
# Logs, results, and what tests leave behind.
_NOT_NEEDED = re.compile(r"easybuild-.*|run-shell-cmd-output|pytest-of-.*|kept-build-.*")


class BuildProgress(NamedTuple):
    """How far a build has come. The names of the fields are those of the stored format."""

    work: Mapping[str, Any]
    # The temporary folder of `eb`, and the entries there that belong to this build.
    temporary_folder: str
    temporary_names: list[str]
    # The easyblock's attributes that named temporary files before its first step.
    temporary_attributes: Mapping[str, str]
    # The name of the part whose tests have failed.
    failed: str
    finished_tests: Sequence[Sequence[str]]


class SideFolder:
    def __init__(self, build_folder: str) -> None:
        self.path = Path(build_folder).with_name(f".{os.path.basename(build_folder)}.kept")
        self.test_installation = KeptBuild(self.path / "test-installation")
        self.results = self.path / "results"
        self._progress, self._temporary_files = self.path / "progress.json", self.path / "temporary.tar"

    def write(self, progress: BuildProgress) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(find_private_mode(self.path.parent, 0o777))
        self._temporary_files.unlink(missing_ok=True)
        if progress.temporary_names:
            write_archive(self._temporary_files, progress.temporary_folder, progress.temporary_names)
        self._progress.write_text(json.dumps({"format": FORMAT, **progress._asdict()}))

    def read(self) -> BuildProgress:
        """Return the progress, and put the temporary files back. If their folder cannot be had, use that of `eb`."""
        text = self._progress.read_text()
        progress = self._parse(text)
        old, new = progress.temporary_folder, tempfile.gettempdir()
        if problem := _make_own_folder(old):
            print_warning(
                f"The temporary folder of the failed build cannot be used ({problem}), so its files go to {new}. If "
                "the build files name a compiler wrapper there, tests that are not compiled yet will fail."
            )
            progress = self._parse(text.replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1]))
        if progress.temporary_names:
            unpack_archive(self._temporary_files, Path(progress.temporary_folder))
        return progress

    def _parse(self, text: str) -> BuildProgress:
        fields = json.loads(text)
        check_format(self._progress, "format", fields.pop("format"), FORMAT)
        return BuildProgress(**fields)

    def remove(self) -> None:
        """Also remove the folders for the name and the version, which EasyBuild has left because of this one."""
        if self.path.exists():
            remove_dir(str(self.path))
            with suppress(OSError):
                self.path.parent.rmdir()
                self.path.parents[1].rmdir()


def _make_own_folder(path: str) -> str:
    """Return what stands against using a folder as the temporary one, or ""."""
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        if os.lstat(path).st_uid != os.geteuid():
            raise InputError(f"{path} belongs to another user")
    except (OSError, InputError) as error:
        return str(error)
    return ""


class TemporaryFiles:
    """Knows which entries of the temporary folder belong to one installation. All builds of an `eb` share it."""

    def __init__(self, block: Any) -> None:
        self._block = block
        self.folder = self._own_folder = tempfile.gettempdir()
        inside = os.path.join(self.folder, "")
        texts = {name: value for name, value in vars(block).items() if isinstance(value, str) and name != "logfile"}
        self.attributes = {name: value for name, value in texts.items() if value.startswith(inside)}
        self._foreign = set(os.listdir(self.folder)) - {self._name_entry(path) for path in self.attributes.values()}
        self._names: set[str] = set()

    def _name_entry(self, path: str) -> str:
        return os.path.relpath(path, self.folder).partition(os.sep)[0]

    def note_files(self) -> None:
        self._names = set(os.listdir(self.folder)) - self._foreign

    def list_needed(self, test_installations: Iterable[str]) -> list[str]:
        names = self._names.intersection(os.listdir(self.folder)) - set(map(self._name_entry, test_installations))
        return sorted(name for name in names if not _NOT_NEEDED.fullmatch(name))

    def take_over(self, progress: BuildProgress) -> None:
        """Continue in the temporary folder of the failed build, which its files and variables name."""
        self._use(progress.temporary_folder)
        self._foreign = set(os.listdir(self.folder)) - set(progress.temporary_names)
        self.attributes = dict(progress.temporary_attributes)
        vars(self._block).update(self.attributes)
        self.note_files()

    def give_back(self, is_installed: bool) -> None:
        if self.folder == self._own_folder:
            return
        if is_installed and build_option("cleanup_tmpdir"):
            self.note_files()
            for path in (os.path.join(self.folder, name) for name in self._names):
                remove_dir(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
            with suppress(OSError):
                os.rmdir(self.folder)
        self._use(self._own_folder)

    def _use(self, folder: str) -> None:
        self.folder = tempfile.tempdir = folder
        for variables in (os.environ, self._block.initial_environ):
            variables.update(dict.fromkeys(_VARIABLES, folder))
