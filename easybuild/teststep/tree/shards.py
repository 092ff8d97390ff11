"""Follows and joins the shards of a tree's check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.slurm import ShardWatch
from easybuild.teststep.processes.clock import INTERRUPTED
from easybuild.teststep.results import FAILED, PASSED
from easybuild.teststep.tree.journal import TreeRun, is_tree_run, read_run, writing_journal


class TreeShardWatch(ShardWatch):
    """It never calls a shard complete: a shard that is started again decides itself which results still count."""

    unit = "modules"

    def read(self) -> None:
        if not is_tree_run(self.directory.path):
            return
        run = read_run(self.directory.path)
        self.results_since_start += len(run.results.keys() - self.outcomes.keys())
        self.outcomes = {name: FAILED if result.has_failures else PASSED for name, result in run.results.items()}
        self.is_finished = run.has_ended and run.stopped != INTERRUPTED


def merge_shards(folders: Sequence[Path], destination: Path) -> TreeRun:
    """Write the journal of the whole run, and return that run. The caller must lock the destination."""
    runs = [read_run(folder) for folder in folders]
    first = runs[0].header
    for folder, run in zip(folders, runs):
        if difference := first.find_difference(run.header):
            raise InputError(f"{folders[0]} and {folder} do not belong together: {difference}. Merge one kind of run.")
    header = replace(
        first,
        selected=sorted({name for run in runs for name in run.header.selected}),
        roots={name: root for run in runs for name, root in run.header.roots.items()},
        host=", ".join(dict.fromkeys(run.header.host for run in runs)),
        shard="",
        warnings=list(dict.fromkeys(warning for run in runs for warning in run.header.warnings)),
    )
    # Of two results for one module, a failure counts.
    results = sorted((each for run in runs for each in run.results.values()), key=lambda each: each.has_failures)
    merged = TreeRun(header, {each.name: each for each in results}, max(run.seconds for run in runs))
    with writing_journal(destination, merged) as journal:
        journal.end(next((run.stopped for run in runs if run.stopped), None), merged.seconds)
    return merged
