"""Asks pytest which files below a folder are tests, without importing them."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

from .borrowing import borrow

# In pytest's order, each with the heading that makes it pytest's.
_SETTINGS = {
    "pytest.toml": "", ".pytest.toml": "", "pytest.ini": "", ".pytest.ini": "",
    "pyproject.toml": r"^\[tool\.pytest\b", "tox.ini": r"^\[pytest\]", "setup.cfg": r"^\[tool:pytest\]",
}  # fmt: skip


def main(output: str, order_text: str) -> None:
    order = json.loads(order_text)
    borrow(order["lent"])
    root, top = Path(order["root"]), Path(order["top"])
    order["settings"] = order["settings"] or _nearest_settings(root, top)
    from .file_finder import find_files

    files, code = find_files(order)
    if code in (0, 1, 2, 5):  # Not pytest's codes for bad usage and for a fault of its own.
        Path(output).write_text(json.dumps({"settings": order["settings"], "files": files}))
    sys.stdout.flush()
    os._exit(0)


def _nearest_settings(root: Path, top: Path) -> str:
    folders = (folder for folder in (root, *root.parents) if folder == top or top in folder.parents)
    candidates = (folder / name for folder in folders for name in _SETTINGS)
    for path in filter(Path.is_file, candidates):
        if re.search(_SETTINGS[path.name], path.read_text(errors="replace"), re.MULTILINE):
            return str(path)
    return ""
