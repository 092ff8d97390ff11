"""Check every module of an EasyBuild prefix, and name the causes of what is broken."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from easybuild.teststep.commands import run_on_slurm
from easybuild.teststep.commands.arguments import (
    add_known_failures_option,
    add_shard_options,
    parse_count,
    parse_path,
    read_site_failures,
    wrap_parser,
)
from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.slurm import JobArray
from easybuild.teststep.journal.run_directory import SHARDS, RunDirectory
from easybuild.teststep.journal.verdict import EXIT_CODES
from easybuild.teststep.planning.options import NEW, RERUN_FAILED, RESUME
from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.processes.signals import SIGNALS
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.teststep.tree.baseline import Baseline, read_baseline
from easybuild.teststep.tree.discovery import read_tree, select_modules
from easybuild.teststep.tree.journal import TreeRun, is_tree_run
from easybuild.teststep.tree.judging import Judgement
from easybuild.teststep.tree.loading import find_modules_tool
from easybuild.teststep.tree.reports import write_reports
from easybuild.teststep.tree.running import TreeRequest, check_modules, check_output_folder, set_earlier_run_aside
from easybuild.teststep.tree.shards import TreeShardWatch, merge_shards
from easybuild.teststep.units import parse_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to check")
    what.add_argument("prefix", type=parse_path, metavar="PREFIX", help="the folder with modules/ and software/")
    what.add_argument("patterns", nargs="*", metavar="PATTERN", help="only these modules, like GSL or '*-2025a'")
    what.add_argument("--exclude", action="append", default=[], metavar="PATTERN", help="not these; repeatable")
    what.add_argument(
        "--module-path",
        action="append",
        default=[],
        type=parse_path,
        metavar="DIR",
        help="the folder of the modules, if it is not PREFIX/modules; repeatable",
    )
    what.add_argument("--no-lists", action="store_true", help="run no installed or shipped test list")
    add_known_failures_option(what)
    add_baseline_option(what)
    what.add_argument("--list", action="store_true", help="print the modules, and check nothing")
    how = parser.add_argument_group("how to run it")
    how.add_argument("--output-dir", type=parse_path, metavar="DIR", help="default: ./tree-check")
    duration = wrap_parser(parse_duration)
    how.add_argument("--max-time", type=duration, metavar="TIME", help="a time budget, like 90s or 1h30m")
    how.add_argument("--timeout", type=duration, default=120.0, metavar="TIME", help="for one command (default: 2m)")
    how.add_argument("--jobs", type=parse_count, metavar="N", help="workers (default: the usable cores)")
    add_shard_options(parser, how, "modules")
    parser.set_defaults(threads=1)


def add_baseline_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--baseline", type=parse_path, metavar="DIR", help="an earlier check of the tree; fail only on what is new"
    )


def run(arguments: argparse.Namespace) -> int:
    clock, progress = Clock(arguments.max_time), Progress()
    baseline = read_baseline(arguments.baseline) if arguments.baseline else None
    request = _read_request(arguments)
    if arguments.list:
        progress.say("\n".join(module.name for module in request.modules))
        return 0
    check_output_folder(request)
    _check_continuation(arguments, request.folder)
    if arguments.slurm:
        run_on_slurm.check_submission(arguments, request.folder)
    with SIGNALS.caught(), RunDirectory(request.folder).locked():
        if arguments.slurm:
            finished = _run_on_slurm(arguments, request, progress)
        else:
            finished = check_modules(request, clock, progress)
        return _report(finished, baseline, request.folder, progress)


def merge(arguments: argparse.Namespace, folders: list[Path]) -> int:
    """Do the work of the command `merge` for checks of a tree."""
    baseline, progress = read_baseline(arguments.baseline) if arguments.baseline else None, Progress()
    with RunDirectory(arguments.output_dir).locked():
        set_earlier_run_aside(arguments.output_dir, progress, keeps_shards=True)
        return _report(merge_shards(folders, arguments.output_dir), baseline, arguments.output_dir, progress)


def _report(finished: TreeRun, baseline: Baseline | None, folder: Path, progress: Progress) -> int:
    judgement = Judgement(finished, baseline)
    progress.say(write_reports(judgement, folder))
    return EXIT_CODES[judgement.verdict]


def _read_request(arguments: argparse.Namespace) -> TreeRequest:
    if arguments.sbatch_options and not arguments.slurm:
        raise InputError("--sbatch-options is for --slurm N. Add that, or leave it out.")
    site_failures, tool, hardware = read_site_failures(arguments), find_modules_tool(), detect_hardware()
    tree = read_tree(arguments.prefix, arguments.module_path, tool.is_lmod)
    return TreeRequest(
        tree=tree,
        modules=select_modules(tree, arguments.patterns, arguments.exclude),
        tool=tool,
        hardware=hardware,
        folder=arguments.output_dir or Path.cwd() / "tree-check",
        attempt=arguments.attempt or NEW,
        jobs=arguments.jobs or hardware.cpus,
        timeout=arguments.timeout,
        site_failures=site_failures,
        runs_lists=not arguments.no_lists,
        shard=f"{arguments.shard.number}/{arguments.shard.count}" if arguments.shard else "",
    )


def _check_continuation(arguments: argparse.Namespace, folder: Path) -> None:
    if not arguments.attempt:
        return
    if not ((folder / SHARDS).is_dir() if arguments.slurm else is_tree_run(folder)):
        kind = "with --slurm" if arguments.slurm else "of check-tree"
        raise InputError(
            f"{folder} has no run {kind} to continue. Give that run's --output-dir, or drop --{arguments.attempt}."
        )
    if arguments.baseline and folder.resolve() in (arguments.baseline.resolve(), arguments.baseline.resolve().parent):
        raise InputError(f"--baseline is the run to continue. Name an earlier one, such as {folder / 'earlier/1'}.")


def _run_on_slurm(arguments: argparse.Namespace, request: TreeRequest, progress: Progress) -> TreeRun:
    if request.attempt == NEW:
        set_earlier_run_aside(request.folder, progress)
    array = JobArray(
        command=_build_shard_command(arguments, request),
        attempt=RERUN_FAILED if request.attempt == RERUN_FAILED else RESUME,
        job_name="check-tree",
        count=arguments.slurm,
        folder=request.folder / SHARDS,
        sbatch_options=run_on_slurm.build_sbatch_options(arguments),
        progress=progress,
        watch=TreeShardWatch,
    )
    shards = array.run(lambda: SIGNALS.received is not None)
    begun = [shard.directory.path for shard in shards if is_tree_run(shard.directory.path)]
    if not begun and SIGNALS.received is not None:
        raise KeyboardInterrupt
    if not begun:
        raise InputError(f"No shard could start: {run_on_slurm.quote_last_output(shards)}")
    return merge_shards(begun, request.folder)


def _build_shard_command(arguments: argparse.Namespace, request: TreeRequest) -> list[str]:
    values = {
        "--module-path": request.tree.tops,
        "--exclude": arguments.exclude,
        "--known-failures": [request.site_failures.path],
        "--max-time": [arguments.max_time and f"{arguments.max_time:f}"],
        "--timeout": [f"{arguments.timeout:f}"],
        "--jobs": [arguments.jobs],
    }
    words = [f"{option}={value}" for option, given in values.items() for value in given if value]
    start = [sys.executable, "-m", "easybuild.teststep", "check-tree", request.tree.prefix, *arguments.patterns]
    return [*start, *words, *(["--no-lists"] if arguments.no_lists else [])]
