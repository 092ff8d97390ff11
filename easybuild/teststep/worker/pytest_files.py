"""Asks pytest for its test files: a plugin records each file instead of collecting its tests."""

from __future__ import annotations

import importlib
import re
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from .newer_settings import read_toml_table
from .settings import Confinement, build_pytest_arguments
from .unittest_suites import is_package_with_suite

# In pytest's order. The first four are always pytest's, and the others if they have a part for it.
_SETTINGS = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_HEADINGS = {"tox.ini": r"^\[pytest\]", "setup.cfg": r"^\[tool:pytest\]"}


def find_files(order: dict[str, Any]) -> tuple[set[Path], str] | None:
    """Return the test files and the file of settings, or None if pytest cannot start."""
    root = order["root"]
    order["settings"] = order["settings"] or _find_nearest_settings(Path(root), Path(order["top"]))
    with suppress(Exception):  # Each file that needs the package reports the error.
        importlib.import_module(order["package"])
    finder = _Finder()
    # The exit status says nothing here: hooks may set it, or fail, because no test is collected.
    try:
        arguments = [root, "--collect-only", *build_pytest_arguments(order)]
        pytest.main(arguments, plugins=[Confinement(root, order), finder])
    except Exception:
        traceback.print_exc()
    return (finder.paths, order["settings"]) if finder.has_walked else None


def _find_nearest_settings(root: Path, top: Path) -> str:
    folders = (folder for folder in (root, *root.parents) if folder == top or top in folder.parents)
    candidates = (folder / name for folder in folders for name in _SETTINGS)
    return next((str(path) for path in candidates if path.is_file() and _is_for_pytest(path)), "")


def _is_for_pytest(path: Path) -> bool:
    if path.name != "pyproject.toml":
        return re.search(_HEADINGS.get(path.name, ""), path.read_text(errors="replace"), re.MULTILINE) is not None
    try:
        return read_toml_table(path) is not None
    except ValueError:
        return True  # pytest says what is wrong with it.


class _Finder:
    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self.has_walked = False

    def pytest_sessionstart(self, session: Any) -> None:
        self._top, self._root = session.config.rootpath, Path(session.config.args[0])
        self._patterns = session.config.getini("python_files")

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if isinstance(collector, pytest.Package):
            start = collector.path if collector.path.name == "__init__.py" else collector.path / "__init__.py"
            if self._root in start.parents and is_package_with_suite(start):
                self.paths.add(start)
        elif isinstance(collector, pytest.File):
            self.paths.add(collector.path)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    def pytest_itemcollected(self, item: Any) -> None:
        """Record an item that comes from some other kind of collector than a file."""
        self.paths.add(item.path)

    def pytest_exception_interact(self, node: Any) -> None:
        if not self._add_all_below(node.path):
            self.paths.add(node.path if self._root in node.path.parents else self._root)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._add_all_below(self._top / report.fspath)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Any:
        self.has_walked = True
        yield

    def _add_all_below(self, folder: Path) -> bool:
        """Add the files below a conftest.py that fails or skips, so that each reports it. Return True if any."""
        found = {path for pattern in self._patterns for path in folder.rglob(pattern) if self._root in path.parents}
        self.paths |= found
        return bool(found)
