"""The folders that a failed build has left. They are recorded where they are, and may also be saved as archives."""

from __future__ import annotations

import gzip
import json
import math
import os
import stat
import subprocess
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from easybuild.teststep.drivers._build_folders import is_record_of_tests
from easybuild.teststep.eb.resume.manifest import COMPILE_AGAIN
from easybuild.teststep.errors import InputError, check_format
from easybuild.teststep.paths import digest_file
from easybuild.teststep.reports.text import shorten_list
from easybuild.tools.filetools import remove_dir

FORMAT = 1
_NAMES_SHOWN = 5
# As `eb --fetch` leaves them in the build folder.
_LOGS = "easybuild"
_COMPILED = (b"\x7fELF", b"!<ar")
# The test programs of a large project have gigabytes, and reading them would delay the end of a job.
_MOST_DIGESTED = 256 * 2**20

# For a file: its mode, size, and the times of its content and of its last change. For a link: its target.
Stamp = Sequence[Any]


@dataclass(frozen=True)
class Folder:
    """The names of the fields are those of the stored format."""

    path: str
    stamps: Mapping[str, Stamp]
    # What the tests have written, such as logs. Someone who runs a test by hand writes these again.
    outputs: Sequence[str] = ()
    # The name and the digest of the archive, if the folder is saved.
    archive: str = ""
    digest: str = ""
    # The digests of the programs that the tests have written. These may be written again with the same content.
    programs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def record(cls, path: str, tests_started: float = math.inf, earlier_outputs: Iterable[str] = ()) -> Folder:
        stamps = dict(_read_stamps(path))
        written = {name for name, stamp in stamps.items() if len(stamp) > 1 and stamp[3] >= tests_started}
        outputs = {name for name in written.union(earlier_outputs) if _is_plain_data(Path(path, name))}
        programs = _digest_smallest(path, {name: stamps[name][1] for name in written - outputs})
        return cls(path, stamps, sorted(outputs), programs=programs)

    def has_changed_since(self, start: int) -> bool:
        is_new = os.path.isdir(self.path) and os.stat(self.path).st_ctime_ns >= start
        return is_new or any(len(stamp) > 1 and stamp[3] >= start for stamp in self.stamps.values())

    def save(self, archive: Path) -> Folder:
        write_archive(archive, self.path, ["."])
        return replace(self, archive=archive.name, digest=digest_file(archive))

    def check(self, kept: Path, host: str) -> bool:
        """Return True if the folder has to be restored. Refuse one that is edited, or gone without an archive."""
        now = dict(_read_stamps(self.path))
        if not now and self.stamps:
            self._check_archive(kept, host)
            return True
        if differences := list(self._describe_differences(now)):
            other = "Remove that folder to use the saved one" if self.archive else "Remove what was added"
            advice = f"{other}, or" if self.archive or all("added" in each for each in differences) else "So"
            raise InputError(
                f"{self.path} is not as the failed test step has left it:\n  " + "\n  ".join(differences)
                + f"\n{advice} {COMPILE_AGAIN} A test step that is killed also leaves such changes."
            )  # fmt: skip
        if now and not os.access(self.path, os.W_OK):
            raise InputError(f"you may not write to {self.path}. Let its owner resume the build, or {COMPILE_AGAIN}")
        return False

    def _check_archive(self, kept: Path, host: str) -> None:
        if not self.archive:
            raise InputError(
                f"{self.path} is gone, and was not saved. The build was on {host}: resume it there if the folder still "
                f"exists, or {COMPILE_AGAIN} With --test-step-keep-path, a failed test step saves its folders."
            )
        with suppress(OSError):
            if digest_file(kept / self.archive) == self.digest:
                return
        raise InputError(f"{kept / self.archive} is missing, damaged or not readable, so {COMPILE_AGAIN}")

    def _describe_differences(self, now: Mapping[str, Stamp]) -> Iterator[str]:
        outputs, then = self._list_outputs(now), self.stamps
        shared = [name for name in then if name in now and name not in outputs]
        # The time of the last change cannot be forged, but no copy of the folder preserves it.
        is_copy = all(then[name][3] != now[name][3] for name in shared if len(then[name]) == len(now[name]) > 1)
        length = 3 if is_copy else 4
        restamped = (name for name in shared if then[name][:length] != now[name][:length])
        kinds = {
            "changed": [name for name in restamped if not self._is_same_program(name, now[name])],
            "added": [name for name in now if name not in then and name not in outputs],
            "removed": [name for name in then if name not in now and name not in outputs],
        }
        for kind, names in kinds.items():
            if names:
                yield f"{kind}: {', '.join(shorten_list(sorted(names), _NAMES_SHOWN, 'and {} more'))}"

    def _list_outputs(self, now: Iterable[str]) -> set[str]:
        """Return what may change. The command that reproduces a failure writes other logs than our runner does."""
        return {*self.outputs, *filter(is_record_of_tests, {*now, *self.stamps})}

    def _is_same_program(self, name: str, stamp: Stamp) -> bool:
        is_alike = name in self.programs and stamp[:2] == self.stamps[name][:2]
        return is_alike and digest_file(Path(self.path, name)) == self.programs[name]

    def list_disturbed(self) -> list[str]:
        """Return some files that were added, removed or resized. Writing the same text again does no harm."""
        now = list_files(self.path)
        outputs = self._list_outputs(now)
        then = {name: stamp for name, stamp in self.stamps.items() if stamp != ["folder"]}
        names = (name for name in {*now, *then} - outputs if now.get(name, [])[:2] != then.get(name, [])[:2])
        return shorten_list(sorted(names), _NAMES_SHOWN, "and {} more")

    def restore(self, kept: Path) -> None:
        """Unpack the archive. The folder appears only when it is complete."""
        folder = Path(self.path)
        unfinished = folder.with_name(f".{folder.name}.restoring")
        try:
            remove_dir(str(unfinished))
            unfinished.mkdir(parents=True)
            unpack_archive(kept / self.archive, unfinished)
            remove_dir(self.path)
            unfinished.rename(folder)
        except OSError as error:
            remove_dir(str(unfinished))
            raise InputError(
                f"the build cannot be restored to {folder} ({error}). Its files name that path, so no other will do. "
                f"Make room there or get permission to write, or {COMPILE_AGAIN}"
            ) from None


def _read_stamps(folder: str, prefix: str = "") -> Iterator[tuple[str, Stamp]]:
    """Yield the stamp of each entry. Omit byte code, which any import may write, and the logs of other `eb` runs."""
    try:
        entries = list(os.scandir(folder))
    except OSError:  # A test may leave a folder that cannot be read.
        return
    for entry in entries:
        if entry.is_symlink():
            yield prefix + entry.name, [f"link to {os.readlink(entry)}"]
        elif entry.is_dir() and entry.name != "__pycache__" and prefix + entry.name != _LOGS:
            yield prefix + entry.name, ["folder"]
            yield from _read_stamps(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file():
            status = entry.stat()
            yield prefix + entry.name, [status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _digest_smallest(folder: str, sizes: Mapping[str, int]) -> dict[str, str]:
    digests, total = {}, 0
    for name in sorted(sizes, key=sizes.__getitem__):
        total += sizes[name]
        if total > _MOST_DIGESTED:
            break
        with suppress(OSError):
            digests[name] = digest_file(Path(folder, name))
    return digests


def list_files(folder: str) -> dict[str, Stamp]:
    return {name: stamp for name, stamp in _read_stamps(folder) if stamp != ["folder"]}


def is_compiled(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4) in _COMPILED
    return False


def _is_plain_data(path: Path) -> bool:
    return path.is_file() and not os.access(path, os.X_OK) and not is_compiled(path)


def find_private_mode(folder: Path, mode: int) -> int:
    """Return the mode for something in `folder` that may contain secrets. Only those who may write there get it."""
    return mode & (0o770 if folder.stat().st_mode & stat.S_IWGRP else 0o700)


def write_archive(archive: Path, folder: str, names: Sequence[str]) -> None:
    archive.touch(find_private_mode(archive.parent, 0o666))
    # Only this format has the exact times, which make needs.
    _run_tar("--create", "--format=posix", "--sparse", f"--file={archive}", f"--directory={folder}", "--", *names)


def unpack_archive(archive: Path, folder: Path) -> None:
    _run_tar("--extract", "--preserve-permissions", "--no-same-owner", f"--file={archive}", f"--directory={folder}")


def _run_tar(*arguments: str) -> None:
    # The build's own variables may select another tar, or other libraries.
    done = subprocess.run(["tar", *arguments], capture_output=True, env={"PATH": os.defpath}, cwd="/")
    if done.returncode:
        raise OSError(os.fsdecode(done.stderr).partition("\n")[0] or f"tar has ended with {done.returncode}")


def write_folders(path: Path, folders: Sequence[Folder]) -> None:
    text = json.dumps({"format": FORMAT, "folders": list(map(vars, folders))})
    path.write_bytes(gzip.compress(text.encode(), compresslevel=1))


def read_folders(path: Path) -> list[Folder]:
    try:
        stored = json.loads(gzip.decompress(path.read_bytes()))
        check_format(path, "format", stored["format"], FORMAT)
        return [Folder(**each) for each in stored["folders"]]
    except (OSError, EOFError, ValueError, KeyError, TypeError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}), so {COMPILE_AGAIN}") from None
