"""Finds test files as `unittest discover` does, without importing them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from .unittest_suites import is_package_with_suite


def find_files(order: dict[str, Any]) -> tuple[list[Path], str]:
    """Return the test files, and no file of settings."""
    root, pattern = Path(order["root"]), order["pattern"]
    # unittest looks only into packages. If they have no tests, search the other folders too.
    files = list(_walk(root, pattern, True)) or list(_walk(root, pattern, False))
    # unittest also imports the packages without tests, and fails if one cannot be imported.
    imported = {folder for file in files for folder in file.parents}
    others = [each / "__init__.py" for each in _walk_packages(root) if each not in imported] if files else []
    return [*files, *(each for each in others if each.read_bytes().strip())], ""


def _walk_packages(folder: Path) -> Iterator[Path]:
    if not is_package_with_suite(folder / "__init__.py"):
        for package in (each for each in folder.iterdir() if (each / "__init__.py").is_file()):
            yield package
            yield from _walk_packages(package)


def _walk(folder: Path, pattern: str, only_packages: bool) -> Iterator[Path]:
    start = folder / "__init__.py"
    if is_package_with_suite(start):
        yield start  # This file selects all tests below it.
        return
    if start.is_file() and re.search(rb"\bTestCase\b", start.read_bytes()) and not fnmatch(start.name, pattern):
        yield start
    for entry in folder.iterdir():
        if entry.suffix == ".py" and entry.stem.isidentifier() and fnmatch(entry.name, pattern):
            yield entry
        elif (entry / "__init__.py").is_file() or (not only_packages and _may_have_tests(entry)):
            yield from _walk(entry, pattern, only_packages)


def _may_have_tests(entry: Path) -> bool:
    is_environment = (entry / "pyvenv.cfg").exists()
    return entry.is_dir() and entry.name.isidentifier() and not entry.is_symlink() and not is_environment
