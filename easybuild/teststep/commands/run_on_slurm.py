"""`run-test-suite --slurm N`: the same command as N shards, merged."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.attempt import find_history, merge_runs
from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.sbatch import complete_options
from easybuild.teststep.execution.slurm import JobArray, ShardWatch, check_slurm
from easybuild.teststep.history import locate_default_history, write_snapshot
from easybuild.teststep.journal.merge import read_runs
from easybuild.teststep.journal.rejudging import rejudge_run
from easybuild.teststep.journal.run_directory import SHARDS, RunDirectory
from easybuild.teststep.packages.examine import Examined, Request
from easybuild.teststep.packages.software import Software
from easybuild.teststep.planning.options import NEW, RERUN_FAILED, RESUME, Options
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.sharding import MAX_SHARDS
from easybuild.teststep.processes.signals import SIGNALS
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.run import examining
from easybuild.teststep.targets.local import Target


def check_submission(arguments: argparse.Namespace, output_dir: Path) -> None:
    if arguments.slurm > MAX_SHARDS:
        raise InputError(f"--slurm {arguments.slurm} is more than {MAX_SHARDS} jobs. Ask for fewer.")
    check_slurm()
    build_sbatch_options(arguments)
    if "\\" in str(output_dir):
        raise InputError(f"Slurm cannot write to {output_dir}. Choose an --output-dir without a backslash.")
    RunDirectory(output_dir).check_writable()


def _check_arguments(arguments: argparse.Namespace, options: Options) -> None:
    check_submission(arguments, options.output_dir)
    if options.attempt != NEW and not _locate_timings(options, arguments.slurm).is_file():
        raise InputError(
            f"{options.output_dir} has no run with --slurm {arguments.slurm} to continue. "
            f"Repeat that run's options, or drop --{options.attempt}."
        )


def run(arguments: argparse.Namespace, request: Request, progress: Progress) -> FinishedRun | None:
    """Run the shards, and return the merged run. Return None if interrupted before any shard had started."""
    _check_arguments(arguments, request.options)
    with examining(replace(request, max_time=None, checks_machine=False)) as examined:
        return _run_shards(arguments, request, examined, progress)


def _run_shards(
    arguments: argparse.Namespace, request: Request, examined: Examined, progress: Progress
) -> FinishedRun | None:
    software, target, options, installation = request.software, request.target, examined.options, examined.installation
    directory = RunDirectory(options.output_dir)
    Plan(options, installation, {})  # Refuses a bad list here, and not after hours in the queue.
    if SIGNALS.received is not None:
        return None
    frozen = _locate_timings(options, arguments.slurm)
    with directory.locked():
        if options.attempt == NEW:
            directory.set_earlier_run_aside([], SHARDS)
            # Every shard must assign tests by the same figures, whenever it starts.
            write_snapshot(frozen, find_history(options, installation).load_any_hardware())
        array = JobArray(
            command=[*_build_shard_command(arguments, software, target, options), "--timings", str(frozen)],
            attempt=RERUN_FAILED if options.attempt == RERUN_FAILED else RESUME,
            job_name=f"{software.program}-tests",
            count=arguments.slurm,
            folder=frozen.parent,
            sbatch_options=build_sbatch_options(arguments),
            progress=progress,
        )
        shards = array.run(lambda: SIGNALS.received is not None)
        begun = [shard.directory.path for shard in shards if shard.outcomes or shard.is_finished]
        if not begun and SIGNALS.received is not None:
            return None
        if not begun:
            raise InputError(f"No shard could start: {quote_last_output(shards)}")
        runs = read_runs(begun)
        for state in runs.values():  # A shard that was complete has not run again with the present known failures.
            rejudge_run(state, options.site_failures)
        return merge_runs(runs, directory, options.timings or locate_default_history())


def _locate_timings(options: Options, count: int) -> Path:
    return options.output_dir / SHARDS / f"timings-for-{count}.json.gz"


def _build_shard_command(
    arguments: argparse.Namespace, software: Software, target: Target, options: Options
) -> list[str]:
    values = {
        "--software": [not arguments.is_software_fixed and arguments.software],
        "--mode": [arguments.mode],
        "--input": [arguments.input and (options.test_list.path or os.path.abspath(arguments.input))],
        "--known-failures": [options.site_failures.path],
        "--only": arguments.only or [],
        "--test-dir": [arguments.test_dir],
        "--waive": arguments.waive,
        "--max-time": [arguments.max_time and f"{arguments.max_time:f}"],
        "--jobs": [arguments.jobs],
        "--threads": [arguments.threads],
    }
    words = [f"{option}={value}" for option, given in values.items() for value in given if value]
    if arguments.fail_fast:
        words.append("--fail-fast")
    if arguments.no_experiments:
        words.append("--no-experiments")
    program = software.entry_module if arguments.is_software_fixed else Software.entry_module
    return [sys.executable, "-m", program, "run-test-suite", *target.options, *words]


def build_sbatch_options(arguments: argparse.Namespace) -> list[str]:
    try:
        given = [word for text in arguments.sbatch_options for word in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"--sbatch-options cannot be split into words ({error}). Check its quotes.") from None
    return complete_options(given, arguments.jobs and arguments.jobs * arguments.threads, os.environ)


def quote_last_output(shards: Sequence[ShardWatch]) -> str:
    for shard in shards:
        if shard.output.is_file() and (lines := shard.output.read_text(errors="replace").strip().splitlines()):
            return f"{shard.output} ends with: {lines[-1]}"
    return "they left no output. Choose an --output-dir on a file system that the nodes share."
