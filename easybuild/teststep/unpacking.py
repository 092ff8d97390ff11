"""Unpacks tests from a source archive."""

from __future__ import annotations

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO

from easybuild.teststep.errors import InputError

MAX_UNPACKED_BYTES = 4 * 2**30


def unpack(archive: Path, folder: Path, only: Collection[str] = ()) -> Path:
    """Unpack all files, or `only` some parts, and return the folder. Make no link that a later entry could follow."""
    room = MAX_UNPACKED_BYTES
    try:
        for name, size, mode, open_member in _list_members(archive):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{archive} has an entry outside its own folder ({name}). Use an official archive.")
            if open_member is None or (only and len(path.parts) > 1 and set(path.parts[:2]).isdisjoint(only)):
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


def _list_members(archive: Path) -> Iterator[tuple[str, int, int, Callable[[], IO[bytes]] | None]]:
    if not tarfile.is_tarfile(archive) and zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as packed:
            for entry in packed.infolist():
                opener = None if entry.is_dir() else partial(packed.open, entry)
                yield entry.filename, entry.file_size, entry.external_attr >> 16, opener
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            # A hard link gets the content of the earlier entry that it names.
            content = _follow_hard_link(tar, member)
            reader = partial(tar.extractfile, content) if content.isfile() else None
            yield member.name, content.size, content.mode, reader  # type: ignore[misc]


def _follow_hard_link(tar: tarfile.TarFile, member: tarfile.TarInfo) -> tarfile.TarInfo:
    try:
        return tar.getmember(member.linkname) if member.islnk() else member
    except KeyError:
        return member
