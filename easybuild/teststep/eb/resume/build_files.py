"""Finds the files in the build folder that a compile changes and that later commands may need.

The whole folder has many gigabytes, so only the files that those commands name are examined.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from easybuild.teststep.paths import walk_files

_WORD = re.compile(r"""[^\s'"`;&|()<>=:,]+""")
_BRACES = re.compile(r"\{([^{}\s]*,[^{}\s]*)\}")


class BuildFiles:
    """Records the state of the named files. Create it before the compile."""

    def __init__(self, build_folder: Path, start_folder: Path, commands: Iterable[str]) -> None:
        self.folder = build_folder.resolve()
        self._start = start_folder.resolve()
        self._words = {word for text in commands for each in _expand_braces(text) for word in _WORD.findall(each)}
        self._before = self._read_stamps()
        self._changed: set[str] = set()

    def note_changes(self) -> None:
        before, self._before = self._before, self._read_stamps()
        self._changed.update(name for name, _ in before.items() ^ self._before.items())

    def ignore_changes(self) -> None:
        """Ignore the changes since the last call, such as the work of hooks, which a resume repeats."""
        self._before = self._read_stamps()

    def changes(self) -> tuple[list[str], list[str]]:
        """Return the files that were written, and those that were removed, by their paths in the folder."""
        self.note_changes()
        return sorted(self._changed & self._before.keys()), sorted(self._changed - self._before.keys())

    def _read_stamps(self) -> dict[str, tuple[int, int, int]]:
        stamps = {}
        for path in self._find_named_files():
            status = path.lstat()
            stamps[str(path.relative_to(self.folder))] = (status.st_size, status.st_mtime_ns, status.st_mode)
        return stamps

    def _find_named_files(self) -> Iterator[Path]:
        for word in self._words:
            pattern = re.sub(r"^\$\{?PWD\}?/", "", word)
            for found in map(Path, glob.glob(os.path.join(glob.escape(str(self._start)), pattern))):
                # Both a link and its target are needed.
                link = os.path.normpath(os.path.join(os.path.realpath(found.parent), found.name))
                for path in map(Path, {link, os.path.realpath(found)}):
                    # A `cd` into the source tree does not mean that the whole tree is needed.
                    if self.folder in path.parents and path not in (self._start, *self._start.parents):
                        yield from _list_files(path)


def _list_files(path: Path) -> Iterator[Path]:
    """Yield a file, or all files in a folder. Skip unreadable files: they must not stop a build."""
    with suppress(OSError):
        is_folder = path.is_dir() and not path.is_symlink()
        files = walk_files(path) if is_folder else [path]
        for file in files:
            if os.path.lexists(file) and file.parent.name != "__pycache__":
                yield file


def _expand_braces(command: str) -> Iterator[str]:
    for word in command.split():
        if braces := _BRACES.search(word):
            for choice in braces[1].split(","):
                yield from _expand_braces(word[: braces.start()] + choice + word[braces.end() :])
        else:
            yield word
