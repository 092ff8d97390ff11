"""How pytest is started on one path, with no settings from above a suite."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import pytest

_BUILT_IN_EXTRAS = ("cacheprovider", "faulthandler", "stepwise", "junitxml", "doctest", "pastebin")
# Options for what the runner does itself, or has no use for. Their plugins are seldom installed on a cluster.
_FOR_DEVELOPERS = re.compile(
    r"-n(auto|logical|\d*)$|--(numprocesses|maxprocesses|dist|cov|no-cov|junit-?xml|html|self-contained-html"
    r"|lf|last-failed|sw|stepwise|pdb)(?![a-z])"
)


def pytest_arguments(order: dict[str, Any]) -> list[str]:
    settings = order["settings"] if order["settings"] and os.path.isfile(order["settings"]) else os.devnull
    arguments = ["-c", settings, f"--rootdir={order['top']}", "-qq", "--no-summary", "--capture=no", "--tb=short"]
    if order["is_native"]:
        arguments += ["-o", f"cache_dir={os.environ['TMPDIR']}/pytest-cache"]
        arguments += ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # The server has imported the package.
    else:
        arguments += [word for plugin in _BUILT_IN_EXTRAS for word in ("-p", f"no:{plugin}")]
    arguments += ["-o", "console_output_style=classic", "-W", "ignore::pytest.PytestUnknownMarkWarning"]
    arguments.append(f"--confcutdir={order['conftest_root']}" if order["conftest_root"] else "--noconftest")
    arguments += [word for name in order["optional_plugins"] if find_spec(f"pytest_{name}") for word in ("-p", name)]
    return [*arguments, *order["pytest_options"]]


class Confinement:
    """A plugin that keeps pytest to one path and one process, whatever `addopts` say."""

    def __init__(self, path: str) -> None:
        self.path = path

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Iterator[None]:
        # A value that is left behind reads as a path, and goes with the other paths.
        args[:] = [word for word in args if not _FOR_DEVELOPERS.match(word)]
        early_config.known_args_namespace.cov_source = []
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        config.args = [self.path]
