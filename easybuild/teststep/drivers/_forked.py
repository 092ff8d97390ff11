"""Starts the process for a slice: a fork of a warm server, a shell command, or an external runner."""

from __future__ import annotations

import hashlib
import itertools
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.teststep.processes.pool import Process, ServerSpec
from easybuild.teststep.execution.scheduler import Placement
from easybuild.teststep.processes.session import Session, server_spec
from easybuild.teststep.journal.run_directory import log_name
from easybuild.teststep.lists.model import FOLDER_OF_FILE
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.slices import Slice
from easybuild.teststep.planning.suite import ExternalRunner, Suite, WorkingFolder
from easybuild.teststep.targets.environment import TEMPORARY_VARIABLES

# Each waiting process holds a file's worth of test objects, and a socket of the 256 files that we can count on.
_MOST_PARKED, _MOST_PARKED_MB, _LARGE_FILE_MB = 200, 12_000, 250
_PARKED_PER_POSSIBLE_WORKER = 4


def runner_order(suite: Suite, path: str = "", is_retry: bool = False) -> dict[str, Any]:
    """What a worker needs to start the suite's runner on a file, or on the root."""
    root, setup = Path(suite.root or ""), suite.pytest
    subfolder = path.rpartition("/")[0].partition("/")[0]
    # A suite may save the time of rewriting its asserts. The message of a failure is worth it.
    rewriting = ["--assert=rewrite"] if is_retry and setup.is_native else []
    return {
        "runner": suite.runner,
        "package": next(iter([*suite.imports, *suite.preload]), ""),
        "root": str(root),
        "top": str(setup.top or root),
        "settings": str(setup.settings or ""),
        "is_native": setup.is_native,
        "is_discovered": suite.prefix + path in (suite.collected or ()),
        "options": (*setup.options, *rewriting),
        "optional_plugins": setup.optional_plugins,
        "conftest_root": str(setup.top or root) if setup.uses_top_conftest else subfolder and str(root / subfolder),
        "pattern": suite.unittest.pattern,
        "name_patterns": suite.unittest.name_patterns,
        "skip_exceptions": suite.skip_exceptions,
    }


def _working_folder_order(suite: Suite, path: str, parent: Path) -> dict[str, Any]:
    folder = suite.working_folder or WorkingFolder(suite.root)
    inside = folder.path
    if inside == FOLDER_OF_FILE:
        inside = os.path.relpath(Path(suite.root or "", path).parent, folder.source)
    inside = "" if inside == "." else inside
    # Where one path has a real folder, another has a link, so each path gets a tree of its own.
    place = parent / hashlib.sha256(os.fsencode(inside)).hexdigest()[:8]
    return {"place": str(place), "source": str(folder.source or ""), "path": inside, "without": folder.without}


class Launcher:
    """Starts processes. One that has listed its file is parked until the tests are due, to save a second import."""

    def __init__(self, session: Session, plan: Plan, log_root: Path) -> None:
        self.session = session
        self.pool = session.pool
        self.plan = plan
        self.log_root = log_root
        self._numbers = itertools.count()
        self._parked: dict[tuple[ServerSpec, str], Process] = {}
        self._room_mb = min(_MOST_PARKED_MB, plan.capacity.memory_mb // 4)
        self._most_parked = min(_MOST_PARKED, plan.installation.facts.machine.max_workers * _PARKED_PER_POSSIBLE_WORKER)
        self._sizes_mb: dict[Process, int] = {}

    def start_file(self, work: Slice, suite: Suite, placement: Placement) -> Process:
        path, setup = work.file.removeprefix(suite.prefix), suite.pytest
        spec, place = self._spec(work, suite), self.session.scratch / "cwd" / suite.name
        if work.is_plain:
            # It must not meet the files that the first run of its tests has left.
            temporary = Path(tempfile.mkdtemp(prefix="", dir=self.session.scratch))
            (temporary / "t").mkdir()
            variables = {**dict.fromkeys(TEMPORARY_VARIABLES, str(temporary / "t")), **dict(spec.environment)}
            spec, place = replace(spec, environment=tuple(variables.items()), is_plain=True), temporary / "cwd"
        elif work.retry and not suite.retry_alone:
            place = Path(tempfile.mkdtemp(dir=self.session.scratch))
        return self.pool.start_file(
            spec,
            path=path,
            **runner_order(suite, path, work.is_plain),
            imports=suite.imports,
            alone_marker=setup.alone_marker,
            working_folder=_working_folder_order(suite, path, place),
            environment=self._own_environment(suite, placement),
            as_script=suite.script_arguments is not None,
            starters=setup.starters,
            list_tests=work.is_listing,
            secrets=self.plan.options.secrets,
            log=str(self.log(work)),
        )

    def start_command(self, work: Slice, name: str) -> Process:
        plan = self.plan
        environment = {**plan.installation.command_environment, **plan.command_variables(work.group)}
        argv = plan.command_line(work.group, name)
        return self.pool.start_command(argv, environment, plan.options.command_folder, self.log(work))

    def start_external(
        self, work: Slice, suite: Suite, runner: ExternalRunner, placement: Placement
    ) -> tuple[Process, Path]:
        folder = Path(tempfile.mkdtemp(dir=self.session.scratch))
        part = runner.names(self.plan.groups[work.group].takes_whole(work.file))[work.tests[0]]
        argv = [self.session.target.python, *runner.arguments(*self._narrowing(work), part)]
        environment = {
            **dict(self._spec(work, suite).environment),
            **runner.environment,
            **self._own_environment(suite, placement),
        }
        return self.pool.start_command(argv, environment, folder, self.log(work)), folder

    def park(self, work: Slice, suite: Suite, process: Process, size_mb: int) -> None:
        self._sizes_mb[process] = size_mb or _LARGE_FILE_MB
        used_mb = sum(self._sizes_mb[each] for each in (*self._parked.values(), process))
        # It could hold on to a GPU, and to another one than its tests are given.
        is_on_gpu = self.plan.capacity.gpus and work.demand.uses_gpu
        has_room = len(self._parked) < self._most_parked and used_mb <= self._room_mb
        if has_room and not is_on_gpu and not work.is_plain:
            self._parked[self._spec(work, suite), work.file] = process
        else:
            self.pool.stop(process)

    def unpark(self, work: Slice, suite: Suite) -> Process | None:
        return None if work.is_plain or work.retry else self._parked.pop((self._spec(work, suite), work.file), None)

    def forget(self, process: Process) -> None:
        self._parked = {key: parked for key, parked in self._parked.items() if parked is not process}
        self._sizes_mb.pop(process, None)

    def dismiss_parked(self) -> bool:
        parked, self._parked = self._parked, {}
        for process in parked.values():
            self.pool.stop(process)
        return bool(parked)

    def log(self, work: Slice) -> Path:
        return self.log_root / log_name(work.file)

    def _spec(self, work: Slice, suite: Suite) -> ServerSpec:
        is_warm = self.plan.rules(work.group, work.file).warm and not work.is_plain
        return server_spec(suite, self.plan.thread_limit(work), is_warm)

    def _narrowing(self, work: Slice) -> tuple[list[str], list[str]]:
        """The names that an external runner keeps to, and leaves out. It takes no wildcard, and then runs more."""
        selected = self.plan.groups[work.group]
        only = [selector.last_name for selector in selected.selectors_of(work.file)]
        without = [exclusion.last_name for exclusion in selected.plain_exclusions(work.file)]
        return only if all(map(str.isidentifier, only)) else [], without

    def _own_environment(self, suite: Suite, placement: Placement) -> dict[str, str]:
        folders = {name: str(self.session.scratch / "own" / str(next(self._numbers))) for name in suite.own_folders}
        chooses_gpus = self.plan.installation.gpu_variable in suite.environment
        return {**folders, **({} if chooses_gpus else self._gpu_environment(placement))}

    def _gpu_environment(self, placement: Placement) -> dict[str, str]:
        if not placement.gpus:
            return {}
        variable = self.plan.installation.gpu_variable
        given = self.pool.environment.get(variable)
        return {variable: ",".join(given.split(",")[gpu] if given else str(gpu) for gpu in placement.gpus)}
