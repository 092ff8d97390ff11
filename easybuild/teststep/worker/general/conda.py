"""What conda has installed. Its recipes move and delete files after pip has written RECORD."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from .disk import Disk
from .distributions import Distribution, read_text


def find_left_out(disk: Disk, owner: Distribution, missing: Sequence[str]) -> set[str]:
    """Return those of the missing paths of RECORD that conda has never installed."""
    if not missing or owner.read("INSTALLER").strip() != "conda":
        return set()
    prefix = os.path.normpath(os.path.join(owner.site, "../../.."))
    installed = _list_installed(disk, prefix, owner.version)
    if os.path.relpath(os.path.join(owner.folder, "RECORD"), prefix) not in installed:
        return set()

    def was_installed(path: str) -> bool:
        file = PurePosixPath(os.path.relpath(os.path.join(owner.site, path), prefix))
        # A link to a folder is one entry.
        return any(str(each) in installed for each in (file, *file.parents))

    return {path for path in missing if not was_installed(path)}


def _list_installed(disk: Disk, prefix: str, version: str) -> set[str]:
    """Return the files of all packages with this version. A recipe may split a distribution, and rename it."""
    installed: set[str] = set()
    for name, entry in disk.list_folder(os.path.join(prefix, "conda-meta")).items():
        if f"-{version}-" in name:
            with suppress(ValueError, KeyError, TypeError):
                installed.update(json.loads(read_text(entry.path))["files"])
    return installed
