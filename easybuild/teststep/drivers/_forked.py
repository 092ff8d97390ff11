"""The base of the drivers for pytest and unittest: each file runs in a fork of a server in the target."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from easybuild.teststep.driver import Driver
from easybuild.teststep.events import Events, Exited, Loaded, NotLoaded, PassedOn, TestEnded
from easybuild.teststep.job import Job
from easybuild.teststep.lists.model import FOLDER_OF_FILE
from easybuild.teststep.processes.pool import Process, ServerSpec
from easybuild.teststep.processes.session import Session
from easybuild.teststep.targets.environment import add_thread_limit, make_private_folders, name_private_folders


@dataclass(frozen=True)
class ServerSetup:
    """What a server does before it forks. Suites with the same setup share their server."""

    preload: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    # Pure-Python packages that we provide, beside pytest, if the target lacks them.
    provided: tuple[str, ...] = ()
    # The arguments that test files find in sys.argv.
    arguments: tuple[str, ...] = ()

    def make_spec(self, runner: str, threads: int | None) -> ServerSpec:
        variables = tuple(sorted(add_thread_limit(self.variables, threads).items()))
        return ServerSpec(self.preload, variables, self.arguments, self.provided, runner)


@dataclass(frozen=True)
class WorkingFolder:
    """Where tests run. The folder has links to the entries of `source`, so that new files stay out of `source`."""

    # None for an empty folder.
    source: Path | None
    # From `source`, or FOLDER_OF_FILE.
    path: str = ""
    # The entries of `source` that get no link.
    without: tuple[str, ...] = ()


@dataclass(frozen=True)
class WarmSpawn:
    """How children of multiprocessing's `spawn` become forks. worker/warm_spawn.py has the rules."""

    # A regular expression for the variables that no compiled library reads while it is loaded.
    late_variables: str
    # The path of a script that renews, in each child, what a new interpreter would have for itself.
    after_fork: str


@dataclass(frozen=True)
class Shortcuts:
    """What makes the tests of one file faster. A failure is confirmed without it."""

    warm_spawn: WarmSpawn | None = None
    # The path of a script that runs in the file's process, before the file.
    script: str = ""


@dataclass(frozen=True)
class ForkedDriver(Driver):
    # The worker's modules for this runner are RUNNER_runner.py and RUNNER_files.py.
    runner: ClassVar[str]
    root: Path
    server: ServerSetup = ServerSetup()
    # The prefix of the file names, as in the suite.
    prefix: str = ""
    options: tuple[str, ...] = ()
    # By default, the working folder has links to the entries of the root.
    working_folder: WorkingFolder | None = None
    # The files that must be the first to import the preloaded modules.
    cold_files: Collection[str] = ()
    # The modules that must be imported before a file is, also where nothing is preloaded.
    imported_first: tuple[str, ...] = ()
    # Where a package must come from, if the tests import it.
    imports: Mapping[str, str] = field(default_factory=dict)
    skip_exceptions: tuple[str, ...] = ()
    # Variables that are set after the fork, and variables that name a new folder in each process.
    file_variables: Mapping[str, str] = field(default_factory=dict)
    folder_variables: tuple[str, ...] = ()
    # The files that the runner finds by itself, by their paths from the root.
    discovered: Collection[str] = ()
    # By file.
    shortcuts: Mapping[str, Shortcuts] = field(default_factory=dict)

    def describe_runner(self, path: str = "", is_plain: bool = False) -> dict[str, Any]:
        """Return what a worker needs to start the runner on a file, or on the root."""
        return {
            "runner": self.runner,
            "package": next(iter([*self.imports, *self.server.preload]), ""),
            "root": str(self.root),
            "skip_exceptions": self.skip_exceptions,
        }

    def warm_up(self, session: Session, threads: int, file: str = "") -> None:
        session.pool.warm(self._make_spec(file, threads))

    def with_changes(self, variables: Mapping[str, str], options: Sequence[str]) -> Driver:
        server = replace(self.server, variables={**self.server.variables, **variables})
        return replace(self, server=server, options=(*self.options, *options))

    def run(self, job: Job) -> Events:
        pool, spec, error = job.session.pool, self._make_spec(job.choice.file, job.threads, job.is_plain), ""
        if job.process:
            job.begin_loading()
            path = job.choice.file.removeprefix(self.prefix)
            pool.send(job.process, path=path, list_tests=job.is_listing, log=str(job.log))
        is_loaded = not job.process and job.unpark((spec, job.choice.file))
        process = job.process = job.process or self._start(job, spec)
        # The runner keeps fixtures for a test that it was told would follow, even if another job takes that test.
        expects_more = is_loaded and self._order_next(job, process)
        while (event := (message := (yield from job.receive())).pop("event")) != "exit":
            size_mb = message.pop("size_mb", 0)
            if event == "hello":
                job.begin_loading()
            elif event == "unloadable":
                yield NotLoaded(**message)
                return
            elif event == "collected":
                yield Loaded(message["tests"], message["alone"], size_mb)
                if job.is_listing:
                    if job.may_pass_on(size_mb):
                        yield PassedOn()
                    else:
                        job.park((spec, job.choice.file), size_mb)
                    return
                expects_more = self._order_next(job, process)
            elif event == "result":
                yield TestEnded(**message)
                if not (job.queue.waiting or expects_more or error) and job.may_pass_on(size_mb):
                    yield PassedOn()
                    return
                expects_more = self._order_next(job, process)
            elif event == "question":
                pool.send(process, planned=job.planned, waiting=list(job.queue.waiting))
            elif event == "session_error":
                error = error or message["message"]
        yield Exited(message["code"], message["output"], error=error)

    def collect_variables(self, job: Job) -> dict[str, str]:
        """Return the variables of one process. A choice of GPUs in the suite's own variables stays."""
        folders = {name: tempfile.mkdtemp(dir=job.session.scratch) for name in self.folder_variables}
        gpus = {name: value for name, value in job.gpu_variables.items() if name not in self.server.variables}
        return {**self.file_variables, **folders, **gpus}

    def _make_spec(self, file: str, threads: int | None, is_plain: bool = False) -> ServerSpec:
        spec = self.server.make_spec(self.runner, threads)
        return replace(spec, preload=self.imported_first) if is_plain or file in self.cold_files else spec

    def _start(self, job: Job, spec: ServerSpec) -> Process:
        path, place = job.choice.file.removeprefix(self.prefix), job.session.scratch
        if job.is_retry or job.is_plain:
            # The process must not find the files that the first run of its tests has left.
            place = Path(tempfile.mkdtemp(prefix="", dir=place))
        if job.is_plain:
            variables = {**name_private_folders(make_private_folders(place)), **dict(spec.environment)}
            spec = replace(spec, environment=tuple(variables.items()), is_plain=True)
        return job.session.pool.start_file(
            spec,
            **self.describe_runner(path, job.is_plain),
            path=path,
            imports=self.imports,
            working_folder=self._describe_working_folder(path, place / "cwd"),
            environment=self.collect_variables(job),
            list_tests=job.is_listing,
            secrets=job.secrets,
            shortcuts=asdict(Shortcuts() if job.is_plain else self.shortcuts.get(job.choice.file, Shortcuts())),
            log=str(job.log),
        )

    def _describe_working_folder(self, path: str, parent: Path) -> dict[str, Any]:
        folder = self.working_folder or WorkingFolder(self.root)
        inside = folder.path
        if inside == FOLDER_OF_FILE:
            inside = os.path.relpath((self.root / path).parent, folder.source)
        inside, source = "" if inside == "." else inside, str(folder.source or "")
        # Where one path has a real folder, another has a link, so each path gets a tree of its own.
        place = parent / hashlib.sha256(os.fsencode(f"{source}\0{inside}")).hexdigest()[:8]
        return {"place": str(place), "source": source, "path": inside, "without": folder.without}

    def _order_next(self, job: Job, process: Process) -> bool:
        """Order the next test or the exit. Return True if another test is to follow."""
        if waiting := job.queue.waiting:
            job.session.pool.send(process, test=job.begin_test(), next=waiting[0] if waiting else None)
        else:
            job.begin_exit()
            job.session.pool.send(process, test=None)
        return bool(waiting)
