"""Test an existing installation."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from easybuild.teststep import modes
from easybuild.teststep.attempt import preview_run
from easybuild.teststep.commands import run_on_slurm, several_runs
from easybuild.teststep.commands.arguments import (
    add_known_failures_option,
    add_shard_options,
    add_target_options,
    choose_target,
    claim_output_folder,
    parse_count,
    parse_path,
    read_site_failures,
    wrap_parser,
)
from easybuild.teststep.commands.choice import choose_software_of_list
from easybuild.teststep.commands.module_lists import ChosenList, choose_lists
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.verdict import EXIT_CODES, FAILED, INCOMPLETE, PASSED
from easybuild.teststep.lists.site_failures import SiteFailures
from easybuild.teststep.packages.examine import Request
from easybuild.teststep.planning.options import NEW, Options, Provenance
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.reports.plan import describe_preview
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.reports.summary import summarise
from easybuild.teststep.run import examining, run_tests
from easybuild.teststep.targets.local import Target
from easybuild.teststep.units import parse_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    tests = parser.add_argument_group("what to run")
    tests.add_argument(
        "--mode",
        type=wrap_parser(lambda typed: modes.parse_mode(typed, modes.TESTING_MODES)),
        metavar="minimal|basic|full",
        help="which list: the one installed with the module, or else the shipped one (default: basic)",
    )
    tests.add_argument("--input", metavar="FILE", help="a test list to run instead")
    tests.add_argument(
        "--only", action="append", metavar="TEST", help="a file, class or test to run instead; repeatable"
    )
    tests.add_argument(
        "--test-dir", type=parse_path, metavar="DIR", help="the folder of tests, or a source tree or archive"
    )
    tests.add_argument(
        "--waive", action="append", default=[], metavar="FEATURE", help="a feature that the build lacks on purpose"
    )
    add_known_failures_option(tests)
    tests.add_argument("--list", action="store_true", help="print the plan and its estimated time, and run nothing")
    how = parser.add_argument_group("how to run it")
    how.add_argument("--output-dir", type=parse_path, metavar="DIR", help="default: ./NAME-tests-DATE-TIME")
    how.add_argument(
        "--max-time", type=wrap_parser(parse_duration), metavar="TIME", help="a time budget, like 90s or 1h30m"
    )
    how.add_argument("--jobs", type=parse_count, metavar="N", help="workers (default: the usable cores)")
    how.add_argument("--threads", type=parse_count, default=1, metavar="N", help="threads per worker (default: 1)")
    how.add_argument("--fail-fast", action="store_true", help="stop at the first failure")
    how.add_argument("--no-experiments", action="store_true", help="run no failed test again to find its cause")
    how.add_argument(
        "--timings", type=parse_path, metavar="PATH", help="the timing history's folder, or one file of it"
    )
    add_shard_options(parser, how, "tests")


def run(arguments: argparse.Namespace) -> int:
    progress = Progress()
    each_arguments, requests = zip(*read_requests(arguments, progress))
    if arguments.list:
        codes = [_print_plan(request, progress, is_named=len(requests) > 1) for request in requests]
        return min(filter(None, codes), default=0)

    def run_one(index: int, request: Request) -> FinishedRun | None:
        return _run_request(each_arguments[index], request, progress)

    name = (requests[0].software.owner if requests[1:] else requests[0].software.name).lower()
    with claim_output_folder(arguments.output_dir, f"{name}-tests") as folder:
        if requests[1:]:
            return several_runs.run_each(requests, run_one, folder, not arguments.slurm, progress)
        finished = run_one(0, replace(requests[0], options=replace(requests[0].options, output_dir=folder)))
    return EXIT_CODES[finished.verdict.name if finished else INCOMPLETE]


def _run_request(arguments: argparse.Namespace, request: Request, progress: Progress) -> FinishedRun | None:
    """Run the tests, and print the summary."""
    if request.options.test_list.is_installed:
        progress.say(f"Using the list that was installed with the module: {request.options.test_list.path}")
    finished = run_on_slurm.run(arguments, request, progress) if arguments.slurm else run_tests(request, progress)
    if finished is None:
        progress.say("Interrupted before any shard had begun; there is no report")
        return None
    progress.say(summarise(finished))
    if finished.write_error and finished.verdict.name == PASSED:
        raise InputError(f"The tests passed, but {finished.storage_problem}. Free some space, and use --resume.")
    return finished


def _print_plan(request: Request, progress: Progress, is_named: bool) -> int:
    if is_named:
        progress.say(f"\n== {request.software.name}")
    with examining(replace(request, max_time=None, checks_machine=False)) as examined:
        preview = preview_run(*examined, progress)
        for line in describe_preview(preview, request.max_time):
            progress.say(line)
        if preview.state.failures():
            return EXIT_CODES[FAILED]
        return EXIT_CODES[INCOMPLETE] if examined.session.stop_reason else 0


def read_requests(
    arguments: argparse.Namespace, progress: Progress, target: Target | None = None
) -> list[tuple[argparse.Namespace, Request]]:
    """Return a request for each package to test, after the arguments that would choose only that package."""
    if arguments.attempt and not arguments.output_dir:
        raise InputError(f"--{arguments.attempt} needs the earlier run. Name it with --output-dir DIR.")
    if arguments.sbatch_options and not arguments.slurm:
        raise InputError("--sbatch-options is for --slurm N. Add that, or leave it out.")
    site, target = read_site_failures(arguments), target or choose_target(arguments)
    chosen = choose_lists(arguments, target.environment, progress)
    for option in ("only", "test_dir", "waive"):
        if chosen[1:] and getattr(arguments, option):
            raise InputError(
                f"--{option.replace('_', '-')} is for one package, and this module has several. "
                f"Add --software with one of: {', '.join(str(each.software) for each in chosen)}."
            )
    requests = []
    for each in chosen:
        own = argparse.Namespace(**{**vars(arguments), "software": each.software, "mode": each.mode})
        requests.append((own, _build_request(own, each, target, site)))
    return requests


def _build_request(arguments: argparse.Namespace, chosen: ChosenList, target: Target, site: SiteFailures) -> Request:
    test_list = chosen.test_list
    software = choose_software_of_list(arguments, test_list)
    software.owner, software.version = chosen.owner, chosen.known_as.get(software.name, software.version)
    expectations = software.build_expectations(arguments.waive)
    target, test_dir = software.prepare_target(target), arguments.test_dir
    options = Options(
        mode=test_list.resolve_mode(arguments.mode or modes.BASIC),
        test_list=test_list,
        output_dir=arguments.output_dir or Path.cwd(),
        attempt=arguments.attempt or NEW,
        jobs=arguments.jobs,
        threads=arguments.threads,
        fail_fast=arguments.fail_fast,
        experiments=not arguments.no_experiments,
        shard=arguments.shard,
        timings=arguments.timings,
        expectations=expectations,
        waived=arguments.waive,
        site_failures=site,
        known_as=chosen.known_as,
        provenance=Provenance(target.name, test_dir and str(test_dir)),
    )
    return Request(software, target, options, test_dir, arguments.max_time, uses_installed_easyconfig=True)
