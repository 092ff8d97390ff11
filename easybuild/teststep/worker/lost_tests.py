"""The pytest plugin that runs the tests which only a module's `load_tests` or `test_suite` defines.

pytest never calls `load_tests`, and counts `test_suite` as a test that passes whatever it returns.
"""

from __future__ import annotations

import fnmatch
import functools
import inspect
import os
import sys
import unittest
from typing import Any

import pytest

from .unittest_suites import DEFAULT_PATTERN, LOAD_TESTS, TEST_SUITE, flatten, is_suite, keep_only, load_module

_MOST_SHOWN = 5


class LostTests:
    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: Any) -> Any:
        if not isinstance(collector, pytest.Module):
            return None
        if name == LOAD_TESTS and _takes_arguments(obj, 3):
            suite = _keep_lost(load_module(unittest.TestLoader(), collector.obj, DEFAULT_PATTERN), collector)
        elif name == TEST_SUITE and is_suite(obj):
            suite = _keep_lost(obj, collector)
        elif name != TEST_SUITE and not _is_test_file(collector.obj, collector):
            return []  # An __init__.py is collected only for those two.
        else:
            return None
        if not suite.countTestCases():
            return []
        return pytest.Function.from_parent(collector, name=name, callobj=lambda: _run(suite, name))

    def pytest_itemcollected(self, item: Any) -> None:
        is_in_module = item.name == TEST_SUITE and isinstance(item, pytest.Function) and item.cls is None
        if not is_in_module or inspect.iscoroutinefunction(function := item.obj):
            return

        @functools.wraps(function)
        def run_returned_suite(*arguments: Any, **fixtures: Any) -> Any:
            returned = function(*arguments, **fixtures)
            return _run(_keep_lost(returned, item.parent), TEST_SUITE) if is_suite(returned) else returned

        item.obj = run_returned_suite


def _takes_arguments(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return True


def _keep_lost(tests: Any, collector: Any) -> unittest.TestSuite:
    suite = unittest.TestSuite([tests])
    keep_only(suite, {id(test) for test in flatten(suite) if not _is_collected(test, collector)})
    return suite


def _is_collected(test: Any, collector: Any) -> bool:
    """Return True if pytest runs the same test by itself."""
    kind, method = type(test), getattr(test, "_testMethodName", "")
    modules = [collector.obj, sys.modules.get(kind.__module__)]
    homes = [each for each in modules if getattr(each, kind.__name__, None) is kind and _is_test_file(each, collector)]
    if not homes or not method.startswith("test") or not getattr(kind, "__test__", True):
        return False
    try:
        return bool(_get_state(test) == _get_state(kind(method)))
    except Exception:  # Its class takes parameters, or they cannot be compared.
        return False


def _get_state(test: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(test).items() if name != "_subtest"}


def _is_test_file(module: Any, collector: Any) -> bool:
    name = os.path.basename(getattr(module, "__file__", None) or "")
    is_named = module is collector.obj and name != "__init__.py"
    return is_named or any(fnmatch.fnmatch(name, pattern) for pattern in collector.config.getini("python_files"))


def _run(suite: unittest.TestSuite, function: str) -> None:
    result = unittest.TestResult()
    suite.run(result)
    unexpected = [(test, "unexpected success") for test in result.unexpectedSuccesses]
    if failures := [*result.errors, *result.failures, *unexpected]:
        details = "\n".join(f"{test}\n{text}" for test, text in failures[:_MOST_SHOWN])
        pytest.fail(
            f"{len(failures)} of the tests that {function}() adds failed, first {failures[0][0]}. "
            f"To see each by its name, give the suite 'runner: unittest'.\n{details}",
            pytrace=False,
        )
