"""How pytest is started on one path, with no settings from above a suite."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from . import newer_settings
from .provided_tools import provided_names
from .unittest_suites import is_package_with_suite

_BUILT_IN_EXTRAS = ("cacheprovider", "faulthandler", "stepwise", "junitxml", "doctest", "pastebin")
# Options for what our runner does itself or does not need. Their plugins are seldom installed on a cluster.
_FOR_DEVELOPERS = re.compile(
    r"-n(auto|logical|\d*)$|--(numprocesses|maxprocesses|dist|cov|no-cov|junit-?xml|html|self-contained-html"
    r"|lf|last-failed|sw|stepwise|pdb)(?![a-z])"
)


def list_provided_plugins() -> list[str]:
    """Return the plugins that we provide. Without this one, pytest before 9 ends a test when a subtest skips."""
    return ["pytest_subtests.plugin"] if "pytest_subtests" in provided_names and newer_settings.IS_OLD_PYTEST else []


def build_pytest_arguments(order: dict[str, Any]) -> list[str]:
    settings = order["settings"] if order["settings"] and os.path.isfile(order["settings"]) else os.devnull
    top = order["top"]
    if "$" in top:
        # pytest expands the variables in this option, though not again in their values.
        os.environ["TESTSTEP_ROOTDIR"], top = top, "$TESTSTEP_ROOTDIR"
    arguments = ["-c", newer_settings.translate(settings), f"--rootdir={top}", "-qq", "--capture=no", "--tb=short"]
    if order["is_native"]:
        # Keep pytest's summary, because a hook there may fail the session.
        arguments += ["-o", f"cache_dir={os.environ['TMPDIR']}/pytest-cache", "-rN", "--disable-warnings"]
    else:
        arguments += [word for plugin in _BUILT_IN_EXTRAS for word in ("-p", f"no:{plugin}")]
        arguments += ["--no-summary", "-W", "ignore::pytest.PytestUnknownMarkWarning"]
    # The server may have imported the package or a plugin.
    arguments += ["-W", "ignore::pytest.PytestAssertRewriteWarning", "-o", "console_output_style=classic"]
    arguments.append(f"--confcutdir={order['conftest_root']}" if order["conftest_root"] else "--noconftest")
    optional = [name for name in order["optional_plugins"] if _has_own(f"pytest_{name}")]
    arguments += [word for name in (*optional, *list_provided_plugins()) for word in ("-p", name)]
    return [*arguments, *order["options"]]


def _has_own(module: str) -> bool:
    return module not in provided_names and find_spec(module) is not None


class Confinement:
    """A plugin that keeps pytest to one path and one process, whatever `addopts` say."""

    def __init__(self, path: str, order: dict[str, Any]) -> None:
        self.path = path
        self.is_discovered = order["is_discovered"] and not is_package_with_suite(Path(path))
        # A folder stands for what its own collector yields. The files below it have their own processes.
        self.skips_files = order["is_discovered"] and os.path.isdir(path)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, parser: Any, args: list[str]) -> Iterator[None]:
        # The value of a removed option is read as a path, and is dropped with the other paths.
        args[:] = [word for word in args if not _FOR_DEVELOPERS.match(word)]
        early_config.known_args_namespace.cov_source = []
        newer_settings.apply_strictness(early_config, parser, args)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        config.args = [self.path]
        patterns = config.getini("python_files")
        if patterns == ["test_*.py", "*_test.py"]:
            patterns.append("tests.py")  # As unittest suites often call their only file.

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        """Keep pytest from reading a `[` in the path as the start of parameters."""
        main: Any = importlib.import_module("_pytest.main")
        resolve = main.resolve_collection_argument
        if "[" in self.path:
            main.resolve_collection_argument = lambda _folder, _path, *more, **options: resolve(
                Path(self.path), ".", *more, **options
            )
        yield
        main.resolve_collection_argument = resolve

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collect_file(self, parent: Any) -> Iterator[None]:
        """Collect a file as if pytest had found it. In a named file, pytest would look for other kinds of tests."""
        if self.is_discovered:
            parent.session.isinitpath = lambda *_arguments, **_options: False
        yield
        vars(parent.session).pop("isinitpath", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if self.skips_files and Path(self.path) in collector.path.parents:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None
