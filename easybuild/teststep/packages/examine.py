"""Finds out all that the engine needs to know about an installation."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.session import Session, server_spec
from easybuild.teststep.packages import contents
from easybuild.teststep.packages.ownership import check_ownership
from easybuild.teststep.packages.probe import Probe
from easybuild.teststep.packages.reproduction import REPRODUCE_OPTIONS, Reproduction
from easybuild.teststep.packages.software import Software
from easybuild.teststep.planning.installation import Facts
from easybuild.teststep.planning.selection import check_floors
from easybuild.teststep.planning.suite import Suite, suite_of
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.options import Options
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.teststep.targets.local import Target
from easybuild.teststep.targets.machine import Machine, check_machine


@dataclass(frozen=True)
class Examination:
    """What a look into the target has shown."""

    software: Software
    found: Probe
    facts: Facts
    suites: Sequence[Suite]
    warnings: Sequence[str]
    scratch: Path
    # For each suite that the list uses, the digests of its files.
    test_files: Mapping[str, Mapping[str, str]]
    # True if we cannot see the installation's files.
    is_isolated: bool

    def installation(self, options: Options, reproduction: Reproduction) -> Installation:
        """Describe it to the engine, to be held to the expectations in the options' details."""
        software, found = self.software, self.found
        settings = found.answers.get("settings", {})
        choices = {name: value for name, value in settings.items() if re.fullmatch(software.kernel_choices, name)}
        installation = Installation(
            software=software.name,
            facts=self.facts,
            suites=self.suites,
            description={**found.description, "variables": choices},
            fingerprint=found.fingerprint,
            fine_fingerprint=found.fine_fingerprint,
            test_files=self.test_files,
            find_change=self._find_change,
            broken=found.problem,
            warnings=self.warnings,
            gpu_variable="HIP_VISIBLE_DEVICES" if self.facts.accelerator == "rocm" else "CUDA_VISIBLE_DEVICES",
            reproduce=reproduction.command(software.command(options.test_list)),
            reproduce_options=REPRODUCE_OPTIONS,
            package=software.package.partition(".")[0],
            knowledge=software.knowledge,
            details=reproduction.details,
            gpu_memory_mb=found.answers.get("gpu_memory_mb", 0),
        )
        return software.described(installation, options, self.scratch)

    def _find_change(self) -> str:
        suites = (suite for suite in self.suites if suite.name in self.test_files)
        changes = (contents.changed_file(suite, self.test_files[suite.name]) for suite in suites)
        return next(filter(None, changes), "" if self.is_isolated else self.found.changed_file())


def examine(
    software: Software, session: Session, options: Options, test_dir: Path | None, runs_here: bool = True
) -> Examination:
    """Probe the target, and find the software's tests for it."""
    scratch, test_list, target = session.scratch, options.test_list, session.target
    check_floors(test_list, software.suite_names())
    machine = check_machine(scratch, target.limits) if runs_here else Machine()
    suites = software.suites(session, options, test_dir)
    session.share(*(folder for suite in suites for folder in suite.folders))
    used = _warm_up(session, options, suites)
    found = software.probe(session, test_list)
    location = found.answers.get("location")
    warnings = check_ownership(session, software.name, software.package, location) if location and suites else []
    if found.problem and machine.memory_limits:
        raise InputError(f"{found.problem_on_one_line}, which may be for this machine: {machine.memory_limits[0]}.")
    facts = replace(_facts(software, session, options, suites, found), machine=machine)
    suites = software.completed(session, options, suites, found, facts)
    warnings += [*software.warnings(session, options, suites, found), *_dropped(target), *machine.warnings]
    # Tests that are installed are part of the fingerprint.
    apart = (each for each in suites if each.root and each.name in used and not each.is_installed)
    test_files = {each.name: contents.digests_of(each) for each in apart}
    return Examination(software, found, facts, suites, warnings, scratch, test_files, target.isolated)


def _facts(software: Software, session: Session, options: Options, suites: Sequence[Suite], found: Probe) -> Facts:
    hardware = detect_hardware()
    cpus = min(filter(None, [hardware.cpus, len(session.target.cpus), options.max_cpus]))
    lent = {tool for suite in suites for tool in session.pool.lend(suite.pytest.lent)}
    missing = set(found.answers.get("missing_modules", ())) - lent
    accelerator, gpus = software.devices(session, found, options.test_list)
    hardware = replace(hardware, cpus=cpus, gpus=gpus)
    return Facts(found.version, hardware, accelerator, missing, found.answers.get("packages", {}))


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


def _dropped(target: Target) -> list[str]:
    names = ", ".join(target.dropped)
    return [f"the tests do not get the caller's {names}; a module or a wrapper script can set them"] if names else []
