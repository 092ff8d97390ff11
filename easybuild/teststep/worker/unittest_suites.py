"""The two ways in which a module builds its own unittest suite: `load_tests` and `test_suite`."""

from __future__ import annotations

import ast
import re
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LOAD_TESTS, TEST_SUITE = "load_tests", "test_suite"
DEFAULT_PATTERN = "test*.py"


def is_package_with_suite(path: Path) -> bool:
    """Return True for an `__init__.py` that defines or imports `load_tests` or `test_suite`. Do not run it."""
    if path.name != "__init__.py" or not path.is_file():
        return False
    source = path.read_bytes()
    try:
        statements = ast.parse(source).body if re.search(rb"load_tests|test_suite", source) else []
    except (SyntaxError, ValueError):
        return False
    names = set()
    for statement in statements:
        if isinstance(statement, ast.FunctionDef):
            names.add(statement.name)
        elif isinstance(statement, ast.ImportFrom):
            names.update(alias.asname or alias.name for alias in statement.names)
        elif isinstance(statement, ast.Assign):
            names.update(getattr(target, "id", "") for target in statement.targets)
    return bool(names & {LOAD_TESTS, TEST_SUITE})


def load_module(loader: unittest.TestLoader, module: Any, pattern: str) -> unittest.TestSuite:
    """Return a module's tests as `unittest discover` finds them. That calls `load_tests`."""
    path = Path(module.__file__)
    if path.name == "__init__.py" and hasattr(module, LOAD_TESTS):
        # Such a function may call `discover` itself, which has to know that it is inside another call.
        top = path.parents[module.__name__.count(".") + 1]
        return loader.discover(str(path.parent), pattern, str(top))
    return loader.loadTestsFromModule(module, pattern=pattern)


def is_suite(value: object) -> bool:
    return isinstance(value, (unittest.BaseTestSuite, unittest.TestCase))


def flatten(test: Any) -> Iterator[Any]:
    if isinstance(test, unittest.BaseTestSuite):
        for part in test:
            yield from flatten(part)
    else:
        yield test


def keep_only(suite: Any, identities: set[int]) -> None:
    """Remove the other tests. The suites stay, since one may set something up for its tests."""
    if isinstance(suite, unittest.BaseTestSuite):
        for part in suite:
            keep_only(part, identities)
        kept: Any = [part for part in suite if any(id(test) in identities for test in flatten(part))]
        suite._tests = kept
