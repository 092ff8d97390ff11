"""The driver for test files that unittest runs."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import Any

from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._forked import ForkedDriver
from easybuild.teststep.drivers._package_tests import build_package_suite
from easybuild.teststep.errors import InputError
from easybuild.teststep.planning.suite import Suite


@dataclass(frozen=True)
class UnittestDriver(ForkedDriver):
    runner = "unittest"
    # As the options -p and -k of `unittest discover`.
    pattern: str = "test*.py"
    name_patterns: tuple[str, ...] = ()

    def describe_runner(self, path: str = "", is_plain: bool = False) -> dict[str, Any]:
        return {**super().describe_runner(), "pattern": self.pattern, "name_patterns": self.name_patterns}


def find_suite(search: SuiteSearch) -> Suite:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-p", "--pattern", default=UnittestDriver.pattern)
    parser.add_argument("-k", action="append", default=[])
    # These change no outcome.
    parser.add_argument("-v", "--verbose", "-q", "--quiet", "-b", "--buffer", "--locals", action="store_true")
    try:
        given, unknown = parser.parse_known_args(search.spec.options)
    except argparse.ArgumentError as error:
        raise InputError(f"The suite's 'options' cannot be read: {error}. Correct them.") from None
    if unknown:
        raise InputError(f"The runner unittest has no use for '{unknown[0]}'. In 'options', it takes -p and -k.")
    own = {"pattern": given.pattern, "name_patterns": tuple(given.k)}
    return build_package_suite(search, lambda _place, **common: UnittestDriver(**common, **own))
