"""Loads one test file as unittest does, and runs its own suite of tests in step with the supervisor."""

from __future__ import annotations

import importlib
import importlib.util
import io
import os
import sys
import traceback
import unittest
from pathlib import Path
from types import ModuleType
from typing import Any

from .conversation import Conversation
from .skipping import means_skip
from .unittest_result import ReportingResult
from .unittest_suites import LOAD_TESTS, TEST_SUITE, flatten, is_suite, keep_only, load_module


def warm_up() -> None:
    """unittest has nothing more to import."""


def run(conversation: Conversation, path: str, order: dict[str, Any]) -> None:
    try:
        suite = _load(_import_file(Path(path), order), order)
    except BaseException as error:
        if isinstance(error, unittest.SkipTest) or means_skip(error, order["skip_exceptions"]):
            conversation.report_unloadable("skipped", str(error) or "the file skips itself")
        conversation.report_unloadable("error", f"{type(error).__name__}: {error}", traceback.format_exc())
    conversation.announce(((_name_test(test), test) for test in flatten(suite)), lambda _test: False)
    result = ReportingResult(conversation, order["skip_exceptions"])
    if result.ordered:
        keep_only(suite, {id(test) for test in (result.ordered, *conversation.ask_for_waiting_tests())})
        give_result: Any = lambda *_arguments, **_options: result  # noqa: E731 (it stands in for a class)
        unittest.TextTestRunner(io.StringIO(), warnings="default", resultclass=give_result).run(suite)
    result.finish()


def _import_file(path: Path, order: dict[str, Any]) -> ModuleType:
    """Import the file under its dotted name, and return the module. Prefer the installed parent packages."""
    top = path.parent
    while (top / "__init__.py").is_file() and top.name.isidentifier():
        top = top.parent
    # As `python -m unittest` has them, from the top or with `discover -s`.
    sys.path[:0] = [str(top), os.getcwd()]
    if order["root"] not in order["imports"].values():
        sys.path.append(order["root"])
    parts = path.relative_to(top).with_suffix("").parts
    names = parts[:-1] if path.name == "__init__.py" and parts[1:] else parts
    for depth in range(1, len(names)):
        name = ".".join(names[:depth])
        if importlib.util.find_spec(name):
            importlib.import_module(name)
        else:
            _import_from(top.joinpath(*names[:depth], "__init__.py"), name)
    name = ".".join(names)
    spec = importlib.util.find_spec(name)
    is_installed_package = len(names) == 1 and path.name == "__init__.py"
    if spec and spec.origin and (is_installed_package or os.path.realpath(spec.origin) == os.path.realpath(path)):
        return importlib.import_module(name)
    return _import_from(path, name)


def _import_from(path: Path, name: str) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    parent, _, own_name = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own_name, module)
    return module


def _load(module: ModuleType, order: dict[str, Any]) -> unittest.TestSuite:
    loader = unittest.TestLoader()
    # As for `unittest -k`, a pattern without a wildcard matches anywhere.
    loader.testNamePatterns = [each if "*" in each else f"*{each}*" for each in order["name_patterns"]] or None
    own: Any = None if hasattr(module, LOAD_TESTS) else getattr(module, TEST_SUITE, None)
    own = own() if callable(own) and not is_suite(own) else own
    return unittest.TestSuite([own if is_suite(own) else load_module(loader, module, order["pattern"])])


def _name_test(test: Any) -> str:
    """Return `Class::method` as under pytest, or else the test's own id."""
    kind = type(test)
    own_id = test.id() if hasattr(test, "id") else getattr(test, "__name__", kind.__name__)
    start = f"{kind.__module__}.{kind.__qualname__}."
    return f"{kind.__name__}::{own_id[len(start) :]}" if own_id.startswith(start) else own_id
