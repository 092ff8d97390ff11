"""One attempt at checking a tree, in its output folder."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.run_directory import SHARDS, RunDirectory
from easybuild.teststep.lists.site_failures import SiteFailures
from easybuild.teststep.paths import digest_file
from easybuild.teststep.planning.options import NEW, RERUN_FAILED
from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.environment import scratch_folder
from easybuild.teststep.targets.hardware import Hardware
from easybuild.teststep.tree.checking import ModuleChecker, stamp_module
from easybuild.teststep.tree.environment import clean_environment
from easybuild.teststep.tree.journal import JOURNAL, TreeHeader, TreeRun, read_run, writing_journal
from easybuild.teststep.tree.layout import Module, Tree
from easybuild.teststep.tree.lists import ListSettings
from easybuild.teststep.tree.loading import ModuleLoader, ModulesTool, check_modules_tool
from easybuild.teststep.tree.read_only import WriteGuard
from easybuild.teststep.tree.reports import REPORTS
from easybuild.teststep.tree.shared_disk import SharedDisk
from easybuild.teststep.tree.workers import Workers, order_modules
from easybuild.teststep.worker.general.model import join_some

_LIST_RUNS = "list-runs"


@dataclass(frozen=True)
class TreeRequest:
    tree: Tree
    modules: Sequence[Module]
    tool: ModulesTool
    hardware: Hardware
    folder: Path
    attempt: str
    jobs: int
    timeout: float
    site_failures: SiteFailures
    runs_lists: bool
    # Like "2/4", or "".
    shard: str

    @property
    def protected_folders(self) -> list[str]:
        roots = (module.root for module in self.tree.modules.values() if self.tree.find_owner(module.root))
        return [*self.tree.tops, *roots]


def check_output_folder(request: TreeRequest) -> None:
    real = os.path.realpath(request.folder)
    if request.tree.find_owner(real) or any(
        Path(real).is_relative_to(os.path.realpath(top)) for top in request.tree.tops
    ):
        raise InputError(
            f"{request.folder} is inside the tree, to which nothing is written. Choose another --output-dir."
        )
    RunDirectory(request.folder).check_writable()


def build_header(request: TreeRequest) -> TreeHeader:
    tree, path = request.tree, request.site_failures.path
    warnings = list(tree.warnings)
    if dropped := clean_environment(os.environ, tree)[1]:
        warnings.append(f"the checks do not get the caller's {', '.join(dropped)}; a module can set them")
    if len(request.modules) == len(tree.modules) and (orphans := tree.list_orphans()):
        warnings.append(f"{len(orphans)} installation(s) have no module, and are not checked: {join_some(orphans)}")
    return TreeHeader(
        prefix=tree.prefix,
        selected=[module.name for module in request.modules],
        roots={name: module.root for name, module in tree.modules.items()},
        runs_lists=request.runs_lists,
        known_failures=digest_file(path) if path else "",
        processor=request.hardware.microarchitecture,
        host=os.uname().nodename,
        date=time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        shard=request.shard,
        warnings=warnings,
    )


def set_earlier_run_aside(folder: Path, progress: Progress, keeps_shards: bool = False) -> None:
    """Move to earlier/N what this run would overwrite."""
    names = (JOURNAL, *REPORTS, _LIST_RUNS, *(() if keeps_shards else (SHARDS,)))
    present = [name for name in names if os.path.lexists(folder / name)]
    if not present:
        return
    folders = (folder / "earlier" / str(number) for number in itertools.count(1))
    aside = next(each for each in folders if not os.path.lexists(each))
    aside.mkdir(parents=True)
    for name in present:
        os.rename(folder / name, aside / name)
    progress.say(f"The files of an earlier run were moved to {aside}")


def _begin_run(request: TreeRequest, progress: Progress) -> TreeRun:
    """Return the run with those results of an earlier attempt that still count."""
    run = TreeRun(build_header(request))
    if request.attempt == NEW:
        set_earlier_run_aside(request.folder, progress)
        return run
    earlier = read_run(request.folder)
    if difference := run.header.find_difference(earlier.header):
        raise InputError(f"This run cannot continue that in {request.folder}: {difference}. Drop --{request.attempt}.")
    repeats_failures = request.attempt == RERUN_FAILED or earlier.header.known_failures != run.header.known_failures
    current = {
        name: result
        for name, result in earlier.results.items()
        if name in request.tree.modules and result.stamp == stamp_module(request.tree.modules[name])
    }
    for name in run.header.share:
        result = current.get(name)
        if result and not result.is_unfinished and not (repeats_failures and (result.has_failures or result.findings)):
            run.results[name] = result
    if not request.shard:
        # Narrower patterns must not discard the results of the other modules.
        others = current.keys() - set(run.header.selected)
        run.results.update({name: current[name] for name in others})
        run.header = replace(run.header, selected=sorted({*run.header.selected, *others}))
    run.seconds = earlier.seconds
    return run


def check_modules(request: TreeRequest, clock: Clock, progress: Progress) -> TreeRun:
    """Check the modules that have no result yet. The caller must lock the folder."""
    environment = clean_environment(os.environ, request.tree)[0]
    check_modules_tool(request.tool, environment, request.timeout)
    tree, run = request.tree, _begin_run(request, progress)
    clock.earlier_seconds = run.seconds
    due = order_modules(tree, [tree.modules[name] for name in run.header.share if name not in run.results])
    earlier = f"; {len(run.results):,} are already checked" if run.results else ""
    progress.say(f"Checking {len(due):,} module(s) of {tree.prefix} with {request.jobs} worker(s){earlier}")
    with ExitStack() as stack:
        journal = stack.enter_context(writing_journal(request.folder, run))
        scratch = stack.enter_context(scratch_folder())
        guard = stack.enter_context(closing(WriteGuard(request.protected_folders)))
        for folder in (scratch, request.folder):
            guard.allow(folder)
        checker = ModuleChecker(
            tree=tree,
            loader=ModuleLoader(tree, request.tool),
            disk=SharedDisk(tree, due),
            environment=environment,
            scratch=scratch,
            timeout=request.timeout,
            stop=threading.Event(),
            site_failures=request.site_failures,
            hardware=request.hardware,
            lists=ListSettings(request.folder / _LIST_RUNS, request.site_failures.path) if request.runs_lists else None,
        )
        Workers(checker, guard, clock, progress).run(due, request.jobs, lambda result: journal.add(result, clock.now))
        journal.end(clock.stop_reason if len(run.results) < len(run.header.share) else None, clock.now)
    return run
