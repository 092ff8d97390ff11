"""The pytest plugin that notes each test file, in place of collecting its tests."""

from __future__ import annotations

import importlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from .settings import Confinement, pytest_arguments


def find_files(order: dict[str, Any]) -> tuple[list[str], int]:
    """Return their paths from the root, and pytest's exit code."""
    for module in order["preload"]:
        with suppress(Exception):  # Each file that needs it reports that.
            importlib.import_module(module)
    finder, root = _Finder(), order["root"]
    code = pytest.main([root, "--collect-only", *pytest_arguments(order)], plugins=[Confinement(root), finder])
    return sorted(os.path.relpath(path, root) for path in finder.paths if path.suffix == ".py"), int(code)


class _Finder:
    def __init__(self) -> None:
        self.paths: set[Path] = set()

    def pytest_configure(self, config: Any) -> None:
        patterns = config.getini("python_files")
        if patterns == ["test_*.py", "*_test.py"]:
            patterns.append("tests.py")  # As unittest suites often call their only file.

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        self.paths.add(collector.path)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_exception_interact(self, node: Any) -> None:
        self._add_all_below(node.path)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._add_all_below(self._top / report.fspath)

    def pytest_sessionstart(self, session: Any) -> None:
        self._top, self._root = session.config.rootpath, Path(session.config.args[0])
        self._patterns = session.config.getini("python_files")

    def _add_all_below(self, folder: Path) -> None:
        """Keep the files under a conftest.py that fails or skips, so that each of them reports that."""
        found = (path for pattern in self._patterns for path in folder.rglob(pattern))
        self.paths.update(path for path in found if self._root in path.parents)
