"""Starts the process for a slice: a fork of a warm server, a shell command, or an external runner."""

from __future__ import annotations

import itertools
import tempfile
from pathlib import Path
from typing import Any

from easybuild.teststep.execution.pool import Process, ServerSpec
from easybuild.teststep.execution.scheduler import Placement
from easybuild.teststep.execution.session import Session, server_spec
from easybuild.teststep.journal.run_directory import log_name
from easybuild.teststep.planning.plan import Plan, Slice
from easybuild.teststep.planning.suite import ExternalRunner, Suite
from easybuild.teststep.targets.environment import mirror

# Each waiting process holds a file's worth of test objects, and a socket of the 256 files that we can count on.
_MOST_PARKED, _MOST_PARKED_MB, _LARGE_FILE_MB = 200, 12_000, 250
_PARKED_PER_POSSIBLE_WORKER = 4


def pytest_order(suite: Suite, path: str = "", is_retry: bool = False) -> dict[str, Any]:
    """What a worker needs to start pytest on a file of the suite."""
    root, setup = Path(suite.root or ""), suite.pytest
    subfolder = path.rpartition("/")[0].partition("/")[0]
    return {
        "root": str(root),
        "top": str(setup.top or root),
        "settings": str(setup.settings or ""),
        "is_native": setup.is_native,
        # A suite may save the time of rewriting its asserts. The message of a failure is worth it.
        "pytest_options": (*setup.options, *["--assert=rewrite"] * (is_retry and setup.is_native)),
        "optional_plugins": setup.optional_plugins,
        "conftest_root": str(setup.top or root) if setup.uses_top_conftest else subfolder and str(root / subfolder),
    }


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
        root, path, setup = Path(suite.root or ""), work.file.removeprefix(suite.prefix), suite.pytest
        return self.pool.start_file(
            self._spec(work, suite),
            path=path,
            **pytest_order(suite, path, work.is_retry),
            imports=suite.imports,
            alone_marker=setup.alone_marker,
            folder=str(suite.folder or mirror(root, self.session.scratch / "cwd" / suite.name)),
            environment=self._own_environment(suite, placement),
            as_script=suite.script_arguments is not None,
            starters=setup.starters,
            list_tests=work.is_listing,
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
        if len(self._parked) < self._most_parked and used_mb <= self._room_mb and not is_on_gpu:
            self._parked[self._spec(work, suite), work.file] = process
        else:
            self.pool.stop(process)

    def unpark(self, work: Slice, suite: Suite) -> Process | None:
        return self._parked.pop((self._spec(work, suite), work.file), None)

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
        return server_spec(suite, self.plan.threads(work.group), self.plan.rules(work.group, work.file).warm)

    def _narrowing(self, work: Slice) -> tuple[list[str], list[str]]:
        """The names that an external runner keeps to, and leaves out. It takes no wildcard, and then runs more."""
        selected = self.plan.groups[work.group]
        only = [selector.last_name for selector in selected.selectors_of(work.file)]
        without = [exclusion.last_name for exclusion in selected.plain_exclusions(work.file)]
        return only if all(map(str.isidentifier, only)) else [], without

    def _own_environment(self, suite: Suite, placement: Placement) -> dict[str, str]:
        folders = {name: str(self.session.scratch / "own" / str(next(self._numbers))) for name in suite.own_folders}
        return {**folders, **self._gpu_environment(placement)}

    def _gpu_environment(self, placement: Placement) -> dict[str, str]:
        if not placement.gpus:
            return {}
        variable = self.plan.installation.gpu_variable
        given = self.pool.environment.get(variable)
        return {variable: ",".join(given.split(",")[gpu] if given else str(gpu) for gpu in placement.gpus)}
