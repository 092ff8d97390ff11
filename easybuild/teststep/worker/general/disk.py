"""Remembers what was read from the file system, where each access can take long."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping

from .elf import DamagedFile, Elf, read_elf

# These keep the memory bounded on a tree of thousands of installations.
_MOST_FOLDERS, _MOST_PATHS = 2**13, 2**16


class Disk:
    """Reads each library once. One instance can serve any number of installations."""

    def __init__(self) -> None:
        self.list_folder = functools.lru_cache(_MOST_FOLDERS)(self._list_folder)
        self.resolve = functools.lru_cache(_MOST_PATHS)(self._resolve)
        self._elves: dict[str, Elf | None] = {}
        # Why an ELF file cannot be used, by its real path.
        self.damage: dict[str, str] = {}
        # Why a folder that exists cannot be listed.
        self.unlisted: dict[str, str] = {}

    def _list_folder(self, folder: str) -> Mapping[str, os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return {entry.name: entry for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            self.unlisted[folder] = str(error.strerror)
            return {}

    def _resolve(self, path: str) -> str:
        """Return the real path."""
        folder, name = os.path.split(path)
        if not name or not folder or name in (".", ".."):
            return os.path.realpath(path)
        path = os.path.join(self.resolve(folder), name)
        return os.path.realpath(path) if os.path.islink(path) else path

    def has(self, path: str) -> bool:
        """Return True if the folder has an entry of this name, which may be a link to nothing."""
        folder, name = os.path.split(path)
        # A folder that may not be listed can still be searched.
        return name in entries if (entries := self.list_folder(folder)) else os.path.lexists(path)

    def walk(self, folder: str, skipped: frozenset[str] = frozenset()) -> Iterator[os.DirEntry[str]]:
        """Yield the files and links below a folder, except those in folders with a `skipped` name."""
        for name, entry in sorted(self.list_folder(folder).items()):
            if not entry.is_dir(follow_symlinks=False):
                yield entry
            elif name not in skipped:
                yield from self.walk(entry.path, skipped)

    def forget(self, real_path: str) -> None:
        """Free the memory for a file that will not be needed again."""
        self._elves.pop(real_path, None)

    def read_elf(self, path: str) -> Elf | None:
        real = self.resolve(path)
        if real not in self._elves:
            self._elves[real] = None
            try:
                self._elves[real] = read_elf(real)
            except DamagedFile as error:
                self.damage[real] = str(error)
            except PermissionError:
                self.damage[real] = "it may not be read"
            except OSError:
                pass  # A link to nothing, which another check reports.
        return self._elves[real]
