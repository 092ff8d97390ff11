"""Keeps commands from writing to the tree, with Linux's Landlock. It needs no privileges."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _PR_SET_NO_NEW_PRIVS = 1, 1, 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
# From removing a folder (bit 4) to moving a file between folders (bit 13).
_CHANGE_FOLDER = (1 << 14) - (1 << 4)
_LIBC = ctypes.CDLL(None, use_errno=True)


class WriteGuard:
    """Landlock only has rules that allow, so everything beside the protected folders gets one."""

    def __init__(self, folders: Iterable[str]) -> None:
        version = _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
        self._file_rights = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
        # The first version refuses to move any file to another folder.
        self._ruleset = -1
        if version >= 2:
            self._ruleset = _call(_CREATE_RULESET, struct.pack("=Q", self._file_rights | _CHANGE_FOLDER), 8, 0)
        if not self.is_active:
            return
        protected = {Path(os.path.realpath(each)) for each in folders}
        above = {parent for each in protected for parent in each.parents}
        for folder in above:
            if protected.isdisjoint([folder, *folder.parents]):
                with suppress(OSError):
                    for path in folder.iterdir():
                        if path not in protected and path not in above:
                            self.allow(path)

    @property
    def is_active(self) -> bool:
        return self._ruleset >= 0

    def allow(self, path: Path) -> None:
        if not self.is_active or path.is_symlink():
            return
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            rights = self._file_rights | (_CHANGE_FOLDER if os.path.isdir(path) else 0)
            _call(_ADD_RULE, self._ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)

    def restrict_thread(self) -> bool:
        """Apply the rules to the calling thread and to the processes that it starts. Return True on success."""
        if not self.is_active or _LIBC.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))):
            return False
        return _call(_RESTRICT_SELF, self._ruleset, 0) == 0

    def close(self) -> None:
        if self.is_active:
            os.close(self._ruleset)


def _call(*arguments: int | bytes | None) -> int:
    return _LIBC.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
