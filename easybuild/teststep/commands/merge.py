"""Join the shards of a run, or several runs on one installation, into one run directory."""

from __future__ import annotations

import argparse

from easybuild.teststep.attempt import merge_runs
from easybuild.teststep.commands import check_tree
from easybuild.teststep.commands.arguments import add_known_failures_option, parse_path, read_site_failures
from easybuild.teststep.errors import InputError
from easybuild.teststep.history import locate_default_history
from easybuild.teststep.journal.merge import read_runs
from easybuild.teststep.journal.rejudging import rejudge_run
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import EXIT_CODES
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.reports.summary import summarise
from easybuild.teststep.tree.journal import is_tree_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=parse_path, metavar="RUN", help="a run directory")
    parser.add_argument("--output-dir", required=True, type=parse_path, metavar="DIR", help="for the joined run")
    parser.add_argument("--timings", type=parse_path, metavar="PATH", help="the timing history to add shards to")
    add_known_failures_option(parser)
    check_tree.add_baseline_option(parser)


def run(arguments: argparse.Namespace) -> int:
    paths = list(dict.fromkeys(path.resolve() for path in arguments.runs))
    if arguments.output_dir.resolve() in paths:
        raise InputError(f"--output-dir {arguments.output_dir} is one of the runs to merge. Choose another.")
    directory = RunDirectory(arguments.output_dir)
    directory.check_writable()
    if is_tree_run(paths[0]):
        return check_tree.merge(arguments, paths)
    if arguments.baseline or any(map(is_tree_run, paths)):
        raise InputError(f"{paths[0]} is no run of check-tree. Leave out --baseline, and merge only one kind of run.")
    site, runs = read_site_failures(arguments), read_runs(paths)
    if site.path:  # Without a file, each run's own known failures stay.
        for state in runs.values():
            rejudge_run(state, site)
    with directory.locked():
        finished = merge_runs(runs, directory, arguments.timings or locate_default_history())
    Progress().say(summarise(finished))
    return EXIT_CODES[finished.verdict.name]
