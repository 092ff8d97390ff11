"""Finding PyTorch's tests: in a folder, in an archive, or packed away inside an installation."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO

from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import replacing

# Relative to the installation prefix.
KEPT_TESTS = Path("share", "pytorch-tests", "tests.tar.gz")
MAX_UNPACKED_BYTES = 4 * 2**30
_MARKER = "run_test.py"
# run_test.py imports from tools/ and reads these files beside it.
_KEPT = ("test", "tools", "pytest.ini", "version.txt")
_LEFTOVERS = ("__pycache__", "test-reports", ".pytest_cache")


def locate_tests(given: Path, scratch: Path) -> Path:
    """The test/ folder for `--test-dir`. An archive is unpacked below `scratch`."""
    if not given.exists():
        raise InputError(
            f"--test-dir {given} does not exist. Name PyTorch's test folder, source tree or source archive."
        )
    root = given if given.is_dir() else unpack(given, scratch / "tests")
    for marker in (_MARKER, "test_*.py"):
        for pattern in (f"test/{marker}", marker, f"*/test/{marker}"):
            if found := sorted(root.glob(pattern)):
                return found[0].parent.resolve()
    raise InputError(f"--test-dir {given} holds no tests. Name PyTorch's test folder, source tree or source archive.")


def find_kept_tests(torch_folder: Path, readable: Callable[[Path], Path | None] | None = None) -> Path | None:
    """The archive of a from-source build, from PREFIX/lib/pythonX.Y/site-packages/torch."""
    candidates = (prefix / KEPT_TESTS for prefix in list(torch_folder.parents)[3:5])
    return next(filter(None, map(readable, candidates)) if readable else filter(Path.is_file, candidates), None)


def keep_tests(source_tree: Path, archive: Path) -> None:
    def without_leftovers(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if os.path.basename(member.name) in _LEFTOVERS else member

    with replacing(archive) as temporary, tarfile.open(temporary, "w:gz", compresslevel=6) as tar:
        for name in _KEPT:
            if (source_tree / name).exists():
                tar.add(source_tree / name, name, filter=without_leftovers)


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack the tests and their tools as plain files. No link is made that a later entry could follow."""
    room = MAX_UNPACKED_BYTES
    try:
        for name, size, mode, open_member in _members(archive):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{archive} has an entry outside its own folder ({name}). Use an official archive.")
            if open_member is None or not (set(path.parts[:2]) & set(_KEPT) or len(path.parts) == 1):
                continue
            room -= size
            if room < 0:
                raise InputError(
                    f"{archive} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Unpack it yourself, and name the folder."
                )
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with open_member() as packed, open(folder / path, "wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            (folder / path).chmod(0o755 if mode & 0o100 else 0o644)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, LZMAError, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"{archive} cannot be unpacked ({cause}). Name a whole tar or zip archive, or a folder."
        ) from None
    return folder


def _members(archive: Path) -> Iterator[tuple[str, int, int, Callable[[], IO[bytes]] | None]]:
    if not tarfile.is_tarfile(archive) and zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as packed:
            for entry in packed.infolist():
                opener = None if entry.is_dir() else partial(packed.open, entry)
                yield entry.filename, entry.file_size, entry.external_attr >> 16, opener
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            # A hard link reads as the earlier entry that it names.
            content = _linked(tar, member)
            yield (
                member.name,
                content.size,
                content.mode,
                partial(tar.extractfile, content) if content.isfile() else None,
            )  # type: ignore[misc]


def _linked(tar: tarfile.TarFile, member: tarfile.TarInfo) -> tarfile.TarInfo:
    try:
        return tar.getmember(member.linkname) if member.islnk() else member
    except KeyError:
        return member
