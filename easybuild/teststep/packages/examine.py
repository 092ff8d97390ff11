"""Finds out all that the engine needs to know about an installation, in one pass.

manifest -> probe -> facts -> final options -> suites
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._commands import CommandHooks, build_command_suite
from easybuild.teststep.drivers._general import build_general_suite
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.identity import EarlierPass
from easybuild.teststep.lists.manifest import SuiteManifest
from easybuild.teststep.lists.model import Group, TestList
from easybuild.teststep.packages.contents import digest_test_files
from easybuild.teststep.packages.ownership import check_ownership
from easybuild.teststep.packages.probe import Probe
from easybuild.teststep.packages.software import Software
from easybuild.teststep.paths import TEST_SUITES
from easybuild.teststep.planning.installation import Contents, Facts, Installation
from easybuild.teststep.planning.known_failures import KnownFailures
from easybuild.teststep.planning.options import Options
from easybuild.teststep.planning.selection import check_min_tests
from easybuild.teststep.planning.suite import Suite, find_suite_of
from easybuild.teststep.processes.gpu_memory import measure_gpu_memory
from easybuild.teststep.processes.session import Session
from easybuild.teststep.targets.callers_shell import name_module_variable
from easybuild.teststep.targets.hardware import detect_hardware, find_gpus
from easybuild.teststep.targets.local import Target
from easybuild.teststep.targets.machine import Machine, check_machine
from easybuild.teststep.targets.variables import join_patterns


class NoTests(Exception):
    """The suite of a request that `may_be_empty` has no test."""


@dataclass(frozen=True)
class Request:
    """All that a caller specifies for a run."""

    software: Software
    target: Target
    options: Options
    # The sources, if the tests are not installed.
    test_dir: Path | None = None
    max_time: float | None = None
    # True to apply the easyconfig that lies in the installation. Inside `eb`, the options already have it.
    uses_installed_easyconfig: bool = False
    # False if no test file will run on this machine, so that what it lacks does not matter.
    checks_machine: bool = True
    # False to leave the tests the target's own home, temporary folder and variables.
    is_private: bool = True
    # By file: passes that need not be repeated.
    earlier_passes: dict[str, EarlierPass] = field(default_factory=dict)
    command_hooks: CommandHooks = field(default_factory=CommandHooks)
    # True to raise NoTests instead of failing a run that has none.
    may_be_empty: bool = False


class Examined(NamedTuple):
    session: Session
    # The request's, in their final form.
    options: Options
    installation: Installation


def examine(request: Request, session: Session) -> Examined:
    request = _add_site_failures(request)
    software, test_list, target = request.software, request.options.test_list, session.target
    check_min_tests(test_list, software.suite_names)
    if request.test_dir and not request.test_dir.exists():
        raise InputError(
            f"--test-dir {request.test_dir} does not exist. Name the source tree or archive of {software.name}."
        )
    knowledge = software.load_knowledge()
    machine = check_machine(session.scratch, target.limits) if request.checks_machine else Machine()
    # A container has to wait for the run directory: only a folder that exists can be bound.
    is_early = request.checks_machine and not target.isolated
    if is_early:
        for threads, file in _find_first_files(request.options).items():
            software.start_servers(session, threads, file, request.test_dir)
    found = software.probe(session, test_list, knowledge)
    location = found.answers.get("location")
    warnings = []
    if location and software.package:
        warnings = check_ownership(session, software.name, software.package, location)
    if found.problem and machine.memory_limits:
        raise InputError(f"{found.problem_on_one_line}, perhaps due to this machine: {machine.memory_limits[0]}.")
    facts = _collect_facts(request, session, found, machine)
    options = request.options
    if request.uses_installed_easyconfig:
        options = software.apply_easyconfig(options, session, found, facts)
    suites = list(_build_suites(request, session, options, found, facts))
    if request.may_be_empty and not any(suite.files for suite in suites):
        raise NoTests
    test_files = {}
    for suite, group in _find_used(test_list, suites):
        if is_early and not options.fail_fast:  # With --fail-fast, the first group may be the last.
            suite.driver.warm_up(session, group.threads or options.threads)
        if suite.stamp:
            found = replace(found, answers={**found.answers, "built_tests": suite.stamp})
        elif suite.root and not suite.is_installed:  # Tests that are installed are part of the fingerprint.
            test_files[suite.name] = digest_test_files(suite)
    kernel_variables = join_patterns("kernel_variables", software.patterns("kernel_variables"))
    choices = {name: value for name, value in found.settings.items() if re.fullmatch(kernel_variables, name)}
    subject = software.describe_subject(session, found, knowledge)
    installation = Installation(
        software=software.name,
        facts=facts,
        suites=suites,
        commands=build_command_suite(options, software.build_command_variables(session.scratch), request.command_hooks),
        general=build_general_suite(subject, dict(software.spec.variables) if software.spec else {}),
        description={**found.description, "variables": choices},
        contents=Contents(found.fingerprint, () if target.isolated else found.stamps, test_files),
        broken=found.problem,
        warnings=[*warnings, *_list_warnings(software.manifest, options, suites, facts, target)],
        reproduce=software.build_command(options),
        reserved_reports=software.reserved_reports,
        knowledge=knowledge,
    )
    return Examined(session, options, installation)


def _find_first_files(options: Options) -> dict[int, str]:
    """Return a file for each number of threads whose server has to be up before any test starts."""
    groups = [group for group in options.test_list.groups if group.tests]
    awaited = [] if options.fail_fast else [group for group in groups if group.required]
    files: dict[int, str] = {}
    for group in (*groups[:1], *awaited):
        files.setdefault(group.threads or options.threads, group.tests[0].file)
    return files


def _add_site_failures(request: Request) -> Request:
    options, software = request.options, request.software
    names = {**dict.fromkeys(filter(None, [software.package, software.name]), ""), **options.known_as}
    entries = options.site_failures.select(names, options.test_list.selector_prefix)
    test_list = options.test_list.with_known_failures(entries)
    return replace(request, options=replace(options, test_list=test_list, known_as=names))


def _collect_facts(request: Request, session: Session, found: Probe, machine: Machine) -> Facts:
    hardware, environment, answers = detect_hardware(), session.target.environment, found.answers
    cpus = min(filter(None, [hardware.cpus, len(session.target.cpus), request.options.max_cpus]))
    if found.knows_devices:
        accelerator, gpus = found.accelerator, found.gpus
    else:
        loaded = (name for name in ("cuda", "rocm") if name_module_variable("ROOT", name) in environment)
        accelerator = next(loaded, "none")
        gpus = find_gpus(environment) if any(group.needs.gpus for group in request.options.test_list.groups) else ()
    provided = session.pool.provide_tools(request.software.provided) if request.software.package else {}
    return Facts(
        found.version,
        replace(hardware, cpus=cpus, gpus=gpus),
        accelerator,
        set(answers.get("missing_modules", ())) - set(provided),
        answers.get("packages", {}),
        machine,
        answers.get("gpu_memory_mb", 0),
        measure_gpu_memory(session, accelerator, len(gpus)) if gpus and request.checks_machine else (),
    )


def _build_suites(request: Request, session: Session, options: Options, found: Probe, facts: Facts) -> Iterator[Suite]:
    """Yield the software's suites, with the manifest's rules for their files."""
    software, manifest, location = request.software, request.software.manifest, found.answers.get("location")
    if software.spec is None:
        return
    name, location = software.suite_names[-1], Path(location) if location else None
    search = SuiteSearch(name, software.spec, session, request.test_dir, location, bool(found.problem))
    launcher = options.kept_command_start[1] if options.kept_command_start else None
    search = replace(search, cores=options.jobs or facts.hardware.cpus, launcher=launcher)
    for suite in software.build_suites(search, options, found, facts):
        if suite.root and not suite.is_installed:
            # Shipped checks link to helpers that lie beside their suite.
            session.share(suite.root, *([TEST_SUITES] if TEST_SUITES in suite.root.parents else []))
        yield suite.apply_rules(manifest) if manifest and manifest.files else suite


def _find_used(test_list: TestList, suites: Sequence[Suite]) -> Iterable[tuple[Suite, Group]]:
    """Return the suites that the list selects from, each with the first group that does."""
    used: dict[str, tuple[Suite, Group]] = {}
    for group in test_list.groups:
        for suite in filter(None, (find_suite_of(selector.file, suites) for selector in group.tests)):
            used.setdefault(suite.name, (suite, group))
    return used.values()


def _list_warnings(
    manifest: SuiteManifest | None, options: Options, suites: Sequence[Suite], facts: Facts, target: Target
) -> Iterator[str]:
    if manifest and not manifest.covers(facts.version) and any(group.shipped for group in options.test_list.groups):
        yield f"the shipped lists are for {manifest.name} {manifest.since} and newer, and this is {facts.version}"
    yield from (warning for condition in options.test_list.conditions for warning in condition.warnings)
    yield from KnownFailures.select(options.test_list.known_failures, facts).warnings
    yield from (warning for suite in suites for warning in suite.warnings)
    if names := ", ".join(target.dropped):
        yield f"the tests do not get the caller's {names}; a module or a wrapper script can set them"
    yield from facts.machine.warnings
