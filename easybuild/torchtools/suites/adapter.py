"""What testing PyTorch takes beyond testing any package: expected features, GPUs, and its run_test.py."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.processes.session import Session
from easybuild.teststep.lists.model import SuiteSpec, TestList
from easybuild.teststep.lists.suite_keys import shipped_suite
from easybuild.teststep.modes import FULL
from easybuild.teststep.packages.package import CHECKS, Package, is_selected
from easybuild.teststep.packages.probe import Probe
from easybuild.teststep.planning.installation import Facts
from easybuild.teststep.planning.selection import due_selectors
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.reports.json_report import Report
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.options import Options
from easybuild.teststep.targets.local import Target
from easybuild.teststep.units import release_of
from easybuild.torchtools.builds.probe import CONFIGURATION, DEVICES, PROBE_SCRIPT, SCRIPTS
from easybuild.torchtools.suites import archive, expectations, upstream
from easybuild.torchtools.suites.checks import SHIPPED, SOFTWARE, checks_suite
from easybuild.torchtools.suites.environment import KERNEL_CHOICES, SETTINGS, test_environment, without_ranks
from easybuild.torchtools.suites.stock_results import read_run

_LOST_GPU = ("CUDA error: ", "HIP error: ")


class PyTorch(Package):
    program, entry_module = "eb-pytorch", "easybuild.torchtools"
    settings, kernel_choices = SETTINGS, KERNEL_CHOICES
    questions, probe_script = (CONFIGURATION, DEVICES), PROBE_SCRIPT

    def __init__(self, spec: SuiteSpec | None = None, absent: str = upstream.NO_TESTS) -> None:
        """`absent` explains it if PyTorch's own tests are not found."""
        shipped = shipped_suite(SHIPPED) or SuiteSpec("torch")
        if spec and replace(spec, declared_in=None) != shipped:
            raise InputError(
                f"{spec.declared_in}: PyTorch's suite is fixed, and this list has another. Remove its 'suite'"
                + (" but for 'package'." if spec.package == shipped.package else ", or run it with eb-test.")
            )
        super().__init__(shipped)
        self.name, self.own_suite, self._absent = SOFTWARE, upstream.UPSTREAM, absent

    def choosing(self, test_list: TestList) -> list[str]:
        return []

    def without_launcher(self, target: Target) -> Target:
        return without_ranks(target)

    def details(self, waived: Sequence[str] = ()) -> dict[str, Any]:
        return {"expectations": expectations.waive(expectations.for_any_build(), waived), "waived": list(waived)}

    def suites(self, session: Session, options: Options, test_dir: Path | None) -> list[Suite]:
        return [checks_suite(session.scratch, options.details["expectations"]), self._own(session, test_dir)]

    def _own(self, session: Session, tests: Path | None) -> Suite:
        root = tests and archive.locate_tests(tests, session.scratch)
        return upstream.upstream_suite(session.scratch, root, self._absent)

    def devices(self, session: Session, found: Probe, test_list: TestList) -> tuple[str, tuple[str, ...]]:
        return found.accelerator, found.gpus

    def completed(
        self, session: Session, options: Options, suites: Sequence[Suite], found: Probe, facts: Facts
    ) -> list[Suite]:
        (checks, own), test_list = suites, options.test_list
        is_used = is_selected(own, suites, test_list)
        if own.root is None and is_used and found.answers:
            own = self._own(session, archive.find_kept_tests(Path(found.answers["location"]), session.readable))
        if own.root is None and is_used and options.mode == FULL and found.version:
            raise InputError(f"Mode full cannot run: {self._absent}.")
        selectors = [each for each in due_selectors(test_list, facts) if not each.file.startswith(f"{CHECKS}/")]
        own = upstream.with_files(own, selectors, None if found.problem else session, bool(found.gpus))
        return [replace(suite, lasting_errors=_LOST_GPU) for suite in (checks, own)]

    def warnings(self, session: Session, options: Options, suites: Sequence[Suite], found: Probe) -> list[str]:
        is_unseen = found.accelerator != "none" and not found.gpus and not found.problem
        unseen = f"THIS IS A {found.accelerator.upper()} BUILD, BUT NO GPU IS VISIBLE: NONE OF ITS GPU CODE WAS TESTED"
        return [
            *[unseen] * is_unseen,
            *super().warnings(session, options, suites, found),
            *_other_version(suites[-1], found.version),
            *_idle_exclusions(options.excluded_files, *suites),
        ]

    def on_its_own_terms(self, options: Options, session: Session, found: Probe, facts: Facts) -> Options:
        # It imports EasyBuild, which takes a while.
        from easybuild.torchtools.easyconfigs.installed import under_installed_easyconfig

        return under_installed_easyconfig(options, session, found, facts)

    def described(self, installation: Installation, options: Options, scratch: Path) -> Installation:
        unread = options.details.get("easyconfig", {}).get("unread")
        warning = f"the easyconfig of {unread} cannot be read, so the build is not held to all that it declares"
        return replace(
            installation,
            warnings=[*installation.warnings, *[warning] * bool(unread)],
            suites=[checks_suite(scratch, options.details["expectations"]), installation.suites[-1]],
            command_environment=test_environment(scratch),
            reserved_reports=(upstream.RUNNER,),
            watcher=SCRIPTS / "watcher.py",
        )

    def read_run(self, path: Path) -> Report:
        return read_run(path)

    def tests_of_run(self, path: Path) -> Path | None:
        return next((each for each in (path, path.parent) if (each / upstream.RUNNER).is_file()), None)

    def shared_tests(self, suites: Sequence[Suite], test_dir: Path | None) -> Path | None:
        return suites[-1].root


def _other_version(own: Suite, version: str) -> list[str]:
    # A patch release often leaves version.txt as it was.
    tests, tested = (release_of(each) for each in (upstream.version_of_tests(own.root) if own.root else "", version))
    if tests and tested and tests.split(".")[:2] != tested.split(".")[:2]:
        return [f"the tests are those of PyTorch {tests}, and the installation is {version}; they may not fit it"]
    return []


def _idle_exclusions(excluded: Sequence[str], checks: Suite, own: Suite) -> list[str]:
    if own.root is None or not excluded:
        return []
    names = [file.removesuffix(".py") for file in (*checks.files, *own.files)]
    return [
        f"'{name}' in excluded_tests matches no test file.{did_you_mean(name, names)}"
        for name in excluded
        if not any(known.startswith(name) for known in names)
    ]
