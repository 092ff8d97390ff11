"""Finds out all that the engine needs to know about a PyTorch installation."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.execution.session import Session, server_spec
from easybuild.teststep.modes import FULL
from easybuild.teststep.planning.selection import Facts, check_floors, due_selectors
from easybuild.teststep.planning.suite import Suite, suite_of
from easybuild.teststep.request import Installation, Options
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.teststep.targets.local import Target
from easybuild.teststep.targets.machine import Machine, check_machine
from easybuild.torchtools.builds.build import release_of
from easybuild.torchtools.builds.probe import SCRIPTS, Probe, probe
from easybuild.torchtools.suites import archive, contents
from easybuild.torchtools.suites.checks import CHECKS, KNOWLEDGE, SHIPPED, SOFTWARE, check_files, checks_suite
from easybuild.torchtools.suites.environment import KERNEL_CHOICES, PYTEST, SETTINGS, test_environment
from easybuild.torchtools.suites.ownership import check_own_torch
from easybuild.torchtools.suites.reproduction import REPRODUCE_OPTIONS, Reproduction
from easybuild.torchtools.suites.upstream import NO_TESTS, UPSTREAM, upstream_suite, version_of_tests, with_files

OLDEST_SUPPORTED = "2.1"


def is_supported(version: str) -> bool:
    """Whether the shipped lists are for this version. One that cannot be read is taken to be new."""
    try:
        return Version(version).release >= Version(OLDEST_SUPPORTED).release
    except InvalidVersion:
        return True


@dataclass(frozen=True)
class Examination:
    """What a look into the target has shown."""

    found: Probe
    facts: Facts
    upstream: Suite
    warnings: Sequence[str]
    scratch: Path
    # For each suite that the list uses, the digests of its files.
    test_files: Mapping[str, Mapping[str, str]]
    # True if we cannot see the installation's files.
    is_isolated: bool

    def installation(self, options: Options, reproduction: Reproduction) -> Installation:
        """Describe it to the engine, to be held to the expectations in the options' details."""
        settings = self.found.answers.get("settings", {})
        choices = {name: value for name, value in settings.items() if re.fullmatch(KERNEL_CHOICES, name)}
        return Installation(
            software=SOFTWARE,
            facts=self.facts,
            suites=[checks_suite(self.scratch, options.details["expectations"]), self.upstream],
            description={**self.found.description, "variables": choices},
            fingerprint=self.found.fingerprint,
            fine_fingerprint=self.found.fine_fingerprint,
            test_files=self.test_files,
            find_change=self._find_change,
            broken=self.found.problem,
            warnings=self.warnings,
            command_environment=test_environment(self.scratch),
            gpu_variable="HIP_VISIBLE_DEVICES" if self.found.accelerator == "rocm" else "CUDA_VISIBLE_DEVICES",
            reproduce=reproduction.command,
            reproduce_options=REPRODUCE_OPTIONS,
            reserved_reports=("run_test.py",),
            knowledge=KNOWLEDGE,
            watcher=SCRIPTS / "watcher.py",
            details=reproduction.details,
        )

    def _find_change(self) -> str:
        suites = (suite for suite in (check_files(), self.upstream) if suite.name in self.test_files)
        changes = (contents.changed_file(suite, self.test_files[suite.name]) for suite in suites)
        return next(filter(None, changes), "" if self.is_isolated else self.found.changed_file())


def examine(
    session: Session, options: Options, test_dir: Path | None, absent: str = NO_TESTS, runs_here: bool = True
) -> Examination:
    """Probe the target, and find PyTorch's tests for it. `absent` explains it if there are none."""
    scratch, test_list, target = session.scratch, options.test_list, session.target
    check_floors(test_list, (CHECKS, UPSTREAM))
    machine = check_machine(scratch, target.limits) if runs_here else Machine()
    checks = checks_suite(scratch, options.details["expectations"])
    upstream = upstream_suite(scratch, test_dir and archive.locate_tests(test_dir, scratch), absent)
    session.share(SHIPPED, *filter(None, [upstream.root]))
    used = _warm_up(session, options, [checks, upstream])
    names = {module for group in test_list.groups for module in group.needs.modules} | test_list.packages
    found = probe(session, settings=f"{KERNEL_CHOICES}|{SETTINGS}", identity=sorted(names), version=None)
    warnings = check_own_torch(session, found.answers["location"]) if found.answers else []
    if found.problem and machine.memory_limits:
        raise InputError(f"{found.problem_on_one_line}, which may be for this machine: {machine.memory_limits[0]}.")
    if upstream.root is None and UPSTREAM in used and found.answers:
        kept = archive.find_kept_tests(Path(found.answers["location"]), session.readable)
        upstream = upstream_suite(scratch, kept and archive.locate_tests(kept, scratch), absent)
    if upstream.root is None and options.mode == FULL and UPSTREAM in used and found.version:
        raise InputError(f"Mode full cannot run: {absent}.")
    facts = replace(_facts(session, found, options.max_cpus), machine=machine)
    selectors = [each for each in due_selectors(test_list, facts) if not each.file.startswith(checks.prefix)]
    upstream = with_files(upstream, selectors, None if found.problem else session, bool(found.gpus))
    warnings += [
        *_warnings(found),
        *_other_version(upstream, found.version),
        *_dropped(target),
        *machine.warnings,
        *_idle_exclusions(options.excluded_files, checks, upstream),
    ]
    test_files = {
        each.name: contents.digests_of(each) for each in (checks, upstream) if each.root and each.name in used
    }
    return Examination(found, facts, upstream, warnings, scratch, test_files, target.isolated)


def _facts(session: Session, found: Probe, max_cpus: int | None) -> Facts:
    hardware = detect_hardware()
    cpus = min(filter(None, [hardware.cpus, len(session.target.cpus), max_cpus]))
    missing = set(found.answers.get("missing_modules", ())) - set(session.pool.lend(PYTEST.lent))
    hardware = replace(hardware, cpus=cpus, gpus=found.gpus)
    return Facts(found.version, hardware, found.accelerator, missing, found.answers.get("packages", {}))


def _warm_up(session: Session, options: Options, candidates: Sequence[Suite]) -> set[str]:
    """Start the servers' imports now, beside the probe. Return the names of the suites that the list uses."""
    used: set[str] = set()
    for group in options.test_list.groups:
        for suite in filter(None, (suite_of(selector.file, candidates) for selector in group.tests)):
            # With --fail-fast, the first group may be the last.
            is_due = suite.name not in used and not (options.fail_fast and used)
            # A container has to wait for the run directory: only what exists can be bound.
            if suite.root and is_due and not session.target.isolated:
                session.pool.warm(server_spec(suite, group.threads or options.threads))
            used.add(suite.name)
    return used


def _warnings(found: Probe) -> list[str]:
    warnings = []
    if found.accelerator != "none" and not found.gpus and not found.problem:
        warnings.append(
            f"THIS IS A {found.accelerator.upper()} BUILD, BUT NO GPU IS VISIBLE: NONE OF ITS GPU CODE WAS TESTED"
        )
    if not is_supported(found.version):
        warnings.append(f"the shipped lists are for PyTorch {OLDEST_SUPPORTED} and newer, and this is {found.version}")
    return warnings


def _other_version(upstream: Suite, version: str) -> list[str]:
    # A patch release often leaves version.txt as it was.
    tests, tested = (release_of(each) for each in (version_of_tests(upstream.root) if upstream.root else "", version))
    if tests and tested and tests.split(".")[:2] != tested.split(".")[:2]:
        return [f"the tests are those of PyTorch {tests}, and the installation is {version}; they may not fit it"]
    return []


def _dropped(target: Target) -> list[str]:
    names = ", ".join(target.dropped)
    return [f"the tests do not get the caller's {names}; a module or a wrapper script can set them"] if names else []


def _idle_exclusions(excluded: Sequence[str], checks: Suite, upstream: Suite) -> list[str]:
    if upstream.root is None or not excluded:
        return []
    names = [file.removesuffix(".py") for file in (*checks.files, *upstream.files)]
    return [
        f"'{name}' in excluded_tests matches no test file.{did_you_mean(name, names)}"
        for name in excluded
        if not any(known.startswith(name) for known in names)
    ]
