"""A Python package with a pytest or unittest suite, as a list's `suite` describes it."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.session import Session
from easybuild.teststep.lists.model import SuiteSpec, TestList
from easybuild.teststep.modes import FULL
from easybuild.teststep.packages import own_tests
from easybuild.teststep.packages.probe import Probe, Question, probe
from easybuild.teststep.packages.software import Software
from easybuild.teststep.paths import TEST_SUITES, python_files
from easybuild.teststep.planning.installation import Facts
from easybuild.teststep.planning.selection import matching_files
from easybuild.teststep.planning.suite import Suite, suite_of
from easybuild.teststep.planning.options import Options

CHECKS = "checks"
_KNOWLEDGE = "causes.yml"


def software_for(spec: SuiteSpec | None, name: str = "") -> Software:
    """What tests a list with this `suite`. `name` is only for software that is no Python package."""
    if spec is None:
        return Software(name)
    module, _, class_name = spec.adapter.partition(":")
    return getattr(importlib.import_module(module), class_name)(spec) if spec.adapter else Package(spec)


def is_covered(spec: SuiteSpec, version: str) -> bool:
    """Whether the shipped lists are for this version. One that cannot be read is taken to be new."""
    try:
        return Version(version).release >= Version(spec.since or "0").release
    except InvalidVersion:
        return True


def is_selected(suite: Suite, suites: Sequence[Suite], test_list: TestList) -> bool:
    return any(suite_of(each.file, suites) is suite for group in test_list.groups for each in group.tests)


def _lacks_listed_files(own: Suite, suites: Sequence[Suite], test_list: TestList) -> bool:
    """Whether it has none of the files that shipped lists name. Where tests are left out, a stray file may remain."""
    chosen = [(group, each.file) for group in test_list.groups for each in group.tests]
    parts = {part: group.shipped for group, part in chosen if suite_of(part, suites) is suites[-1]}
    return all(parts.values()) and not any(matching_files(parts, own).values())


class Package(Software):
    # Further steps of the probe, and the script that has them.
    questions: Sequence[Question] = ()
    probe_script: Path | None = None

    def __init__(self, spec: SuiteSpec) -> None:
        super().__init__(spec.package)
        self.spec, self.package = spec, spec.package
        own = spec.shipped_folder and spec.shipped_folder / _KNOWLEDGE
        self.knowledge = own if own and own.is_file() else TEST_SUITES / _KNOWLEDGE
        # The name of the suite of its own tests.
        self.own_suite = spec.package.lower()
        checks = spec.shipped_folder and spec.shipped_folder / CHECKS
        self._checks = checks if checks and checks.is_dir() else None

    def choosing(self, test_list: TestList) -> list[str]:
        if self.spec.declared_in:
            return ["--input", str(test_list.path or self.spec.declared_in)]
        return super().choosing(test_list)

    def suite_names(self) -> list[str]:
        return [*([CHECKS] if self._checks else []), self.own_suite]

    def suites(self, session: Session, options: Options, test_dir: Path | None) -> list[Suite]:
        own = own_tests.located(self.own_suite, self.spec, test_dir, session.scratch)
        if not self._checks:
            return [own]
        checks = Suite(
            CHECKS,
            self._checks,
            prefix=f"{CHECKS}/",
            files=python_files(self._checks, f"{CHECKS}/"),
            # As for its own tests, so that one server does for both.
            preload=own.preload,
            environment=own.environment,
            pytest=replace(own_tests.PLAIN_PYTEST, lent=own.pytest.lent),
        )
        return [checks, own]

    def probe(self, session: Session, test_list: TestList) -> Probe:
        questions = [
            Question("settings", f"{self.kernel_choices}|{self.settings}"),
            Question("identity", self.package),
            Question("look_up", test_list.python_names),
            Question("load", self.package),
        ]
        return probe(session, self.package, [*questions, *self.questions], self.probe_script, self.spec.variables)

    def completed(
        self, session: Session, options: Options, suites: Sequence[Suite], found: Probe, facts: Facts
    ) -> list[Suite]:
        *others, own = suites
        if not is_selected(own, suites, options.test_list):
            return [*others, replace(own, root=None)]
        own = own_tests.with_files(own, self.spec, session, found)
        if own.root and own.is_installed and not found.problem and _lacks_listed_files(own, suites, options.test_list):
            own = replace(own, root=None, absent=own_tests.describe_absence(self.spec, own.root))
        if own.root is None and options.mode == FULL:
            raise InputError(f"Mode full cannot run: {own.absent}.")
        return [*others, own]

    def warnings(self, session: Session, options: Options, suites: Sequence[Suite], found: Probe) -> list[str]:
        if is_covered(self.spec, found.version) or not any(group.shipped for group in options.test_list.groups):
            return []
        return [f"the shipped lists are for {self.name} {self.spec.since} and newer, and this is {found.version}"]
