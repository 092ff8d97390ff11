"""Run each failure of a run again, on the tested and on a reference installation, and sort them by fault."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from easybuild.teststep import modes
from easybuild.teststep.analysis import triage
from easybuild.teststep.attempt import run_attempt
from easybuild.teststep.causes.diagnosis import diagnose_messages
from easybuild.teststep.commands.arguments import (
    REPEATABLE,
    JoinModules,
    add_known_failures_option,
    add_target_options,
    build_target,
    choose_target,
    claim_output_folder,
    names_target,
    parse_count,
    parse_path,
    read_site_failures,
    wrap_parser,
)
from easybuild.teststep.commands.choice import choose_software_by_name, choose_software_of_run
from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.rerun import build_failure_list, find_rerun_result
from easybuild.teststep.journal.entries import Cause
from easybuild.teststep.journal.header import Header
from easybuild.teststep.journal.rejudging import select_for_run
from easybuild.teststep.journal.verdict import EXIT_CODES, FAILED, INCOMPLETE
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.packages.examine import Request
from easybuild.teststep.packages.software import Software
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.options import Options, Provenance
from easybuild.teststep.planning.suite import find_suite_of
from easybuild.teststep.reports.causes import complete_causes, describe_causes, is_of_build_tool
from easybuild.teststep.reports.json_report import Report
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.run import check_output_dir, examining
from easybuild.teststep.targets.local import Target
from easybuild.teststep.units import extract_release, parse_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=parse_path, metavar="RUN", help="a run directory, or a test-reports folder")
    add_target_options(parser, "the reference: another build, or this one in another environment", default="none")
    tested = parser.add_argument_group("the tested installation (default: the run's own, else python on $PATH)")
    either = tested.add_mutually_exclusive_group()
    either.add_argument("--tested-python", metavar="PATH", help="its Python interpreter")
    either.add_argument("--tested-module", action=JoinModules, metavar="NAME", help=f"its module; {REPEATABLE}")
    either.add_argument("--tested-container", metavar="IMAGE", help="its Apptainer or Singularity image")
    parser.add_argument("--test-dir", type=parse_path, metavar="DIR", help="the tests (default: the run's)")
    parser.add_argument("--input", metavar="FILE", help="a list with the run's suite (default: the run's)")
    parser.add_argument("--output-dir", type=parse_path, metavar="DIR", help="default: ./NAME-triage-DATE-TIME")
    parser.add_argument("--max-time", type=wrap_parser(parse_duration), metavar="TIME", help="a budget for both reruns")
    add_known_failures_option(parser)
    parser.add_argument("--jobs", type=parse_count, metavar="N", help="workers (default: the usable cores)")


def run(arguments: argparse.Namespace) -> int:
    past = choose_software_by_name(arguments.software).read_run(arguments.run)
    software = choose_software_of_run(arguments, past.header)
    with claim_output_folder(arguments.output_dir, f"{software.name.lower()}-triage") as folder:
        return _triage(arguments, software, past, folder)


def _triage(arguments: argparse.Namespace, software: Software, past: Report, folder: Path) -> int:
    progress = Progress()
    reference_target = software.prepare_target(choose_target(arguments)) if names_target(arguments) else None
    known = select_for_run(read_site_failures(arguments), replace(past.header, software=software.name))
    failures = [failure for failure in past.failures() if known.apply(failure).is_failure]
    if accepted := len(past.failures()) - len(failures):
        progress.say(f"{accepted} failure(s) are left out, because they are among the site's known failures.")
    if not failures:
        progress.say(f"{past.path} has no failures to triage.")
        return 0
    past_causes = past.causes or diagnose_messages(failures, software.load_knowledge())
    if reference_target is None:
        progress.say("\n".join(describe_causes(complete_causes(past_causes, failures))))
        progress.say("Nothing was run again. To learn whose fault the failures are, name a reference with --python.")
        return EXIT_CODES[INCOMPLETE]
    if any(map(is_of_build_tool, failures)):
        raise InputError("triage cannot run the tests of a build folder. Test the other build, and use `compare`.")
    test_list = replace(build_failure_list(failures, past.header.groups), manifest=software.manifest)
    promised = past.header.expectations or software.build_expectations()
    options = Options(modes.BASIC, test_list, folder / "tested", jobs=arguments.jobs, expectations=promised)
    check_output_dir(replace(options, output_dir=folder))
    # The reference was not built from this easyconfig, so the expected features do not apply.
    for_reference = replace(
        options, output_dir=folder / "reference", experiments=False, expectations=software.build_expectations()
    )
    target, max_time = software.prepare_target(_find_tested_target(arguments, past)), arguments.max_time

    def request(target: Target, options: Options, test_dir: Path | None, seconds: float | None = None) -> Request:
        provenance = Provenance(target.name, str(test_dir) if test_dir else None)
        return Request(software, target, replace(options, provenance=provenance), test_dir, seconds)

    test_dir = _find_test_dir(arguments, software, past)
    with examining(request(target, options, test_dir, max_time and max_time / 2)) as here:
        tested = here.installation
        used = (find_suite_of(each.file, tested.suites) for group in test_list.groups for each in group.tests)
        if absent := next((suite.absent for suite in used if suite and suite.root is None), ""):
            raise InputError(f"The failures cannot be run again: {absent}.")
        with examining(request(reference_target, replace(options, test_list=TestList(())), None)) as trial:
            is_same = (target.python, target.environment) == (reference_target.python, reference_target.environment)
            _check_reference(trial.installation, tested, is_same)
        again = run_attempt(*here, progress)
        # Stay inside the first session, which may have unpacked the tests into its scratch folder.
        tests = next((suite.test_dir for suite in tested.suites if suite.test_dir), None)
        time_left = max_time and max_time - here.session.clock.elapsed
        with examining(request(reference_target, for_reference, tests, time_left)) as there:
            reference, on_reference = there.installation, run_attempt(*there, progress)

    findings, is_same_build = [], _is_same_build(tested, reference)
    for failure in failures:
        reruns = find_rerun_result(failure, again.state), find_rerun_result(failure, on_reference.state)
        findings.append(triage.classify_failure(failure, *reruns, is_same_build))
    commands = {test_id: again.reproduce_command(result) for test_id, result in again.state.results.items()}
    causes, warnings = [*again.causes, *past_causes], _list_warnings(past.header, tested, reference)
    _report_findings(findings, causes, commands, warnings, tested, reference, folder, progress)
    kinds = {finding.kind for finding in findings}
    if triage.ONLY_HERE in kinds:
        return EXIT_CODES[FAILED]
    return EXIT_CODES[INCOMPLETE] if triage.UNDECIDED in kinds else 0


def _find_tested_target(arguments: argparse.Namespace, past: Report) -> Target:
    for kind in ("module", "container", "python"):
        if (typed := getattr(arguments, f"tested_{kind}")) is not None:
            return build_target(kind, typed)
    provenance, recorded = past.header.provenance, past.header.provenance.target
    if recorded is None:
        return build_target("python", shutil.which("python") or "python")
    try:
        # Once `eb` has finished, its test installation is gone and the module is there.
        if provenance.module and not os.path.exists(recorded.name):
            return build_target("module", " ".join(provenance.modules_to_load or [provenance.module]))
        return build_target(*recorded)
    except InputError as error:
        cause = str(error).split(". ")[0]
        raise InputError(
            f"The tested installation is gone: {cause}. Name it with --tested-python or --tested-module."
        ) from None


def _find_test_dir(arguments: argparse.Namespace, software: Software, past: Report) -> Path | None:
    if arguments.test_dir:
        return arguments.test_dir
    recorded = past.header.provenance.test_dir
    if recorded and os.path.exists(recorded):
        return Path(recorded)
    return software.find_tests_of_run(past.path)


def _check_reference(reference: Installation, tested: Installation, is_same_environment: bool) -> None:
    if reference.broken:
        raise InputError(f"The reference does not work ({reference.broken.splitlines()[-1]}). Name one that does.")
    if is_same_environment and _is_same_build(tested, reference):
        raise InputError(
            "The reference is the tested installation itself. Name another, such as the official wheel, "
            "or this one through a module or a wrapper script that changes its environment."
        )


def _is_same_build(one: Installation, other: Installation) -> bool:
    places = [(each.description.get("location"), each.description.get("configuration")) for each in (one, other)]
    return bool(one.contents.fingerprint) and places[0] == places[1]


def _list_warnings(past: Header, tested: Installation, reference: Installation) -> list[str]:
    warnings = []
    if tested.facts.version and extract_release(tested.facts.version) != extract_release(reference.facts.version):
        warnings.append(
            f"the versions differ: {tested.facts.version} is tested and the reference is {reference.facts.version}, "
            "so a difference may come from the version and not from the build"
        )
    if tested.facts.accelerator != reference.facts.accelerator:
        warnings.append("only one of the two is a build for GPUs")
    is_comparable = past.fingerprint and not past.provenance.module and not past.is_of_older_release
    if is_comparable and past.fingerprint != tested.contents.fingerprint:
        warnings.append("the tested installation is not the same as in the run, so what was repaired shows as flaky")
    return warnings


def _report_findings(
    findings: Sequence[triage.Finding],
    causes: Sequence[Cause],
    commands: dict[str, str],
    warnings: Sequence[str],
    tested: Installation,
    reference: Installation,
    folder: Path,
    progress: Progress,
) -> None:
    hardware = tested.facts.hardware
    facts = [
        *(
            f"{role}: {each.software} {each.facts.version}, Python {each.description.get('python')}"
            for role, each in (("Tested", tested), ("Reference", reference))
        ),
        f"Hardware: {', '.join([hardware.arch, hardware.processor, *hardware.gpus])}",
        *(f"Note that {warning}" for warning in warnings),
    ]
    texts = {
        "known-failures.yml": triage.format_known_failures(
            findings, f"the reference {reference.facts.version}", extract_release(tested.facts.version)
        ),
        "issue.md": triage.format_issue(
            findings, causes, f"Test failures of {tested.software} {tested.facts.version}", facts, commands
        ),
    }
    progress.say("\n".join(triage.describe_findings(findings, causes)))
    for name, text in texts.items():
        if text or (folder / name).exists():
            (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        if text:
            progress.say(f"\n--- {folder / name}\n{text}")
    for warning in warnings:
        progress.say(f"WARNING: {warning}")
    progress.say(triage.describe_totals(findings))
