"""What the drivers for CTest, Automake and Meson share. The tool runs and judges the tests, and we follow it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from easybuild.teststep import results
from easybuild.teststep.driver import Driver
from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._build_folders import list_build_folders, suggest_build_folder
from easybuild.teststep.errors import InputError
from easybuild.teststep.events import Event, Events, Exited, NotLoaded, Reported
from easybuild.teststep.job import Job
from easybuild.teststep.lists.choice import FileChoice
from easybuild.teststep.lists.model import OWN_MACHINE
from easybuild.teststep.planning.budget import choose_tests_that_fit
from easybuild.teststep.planning.suite import FileRules, Suite
from easybuild.teststep.processes.pool import Message
from easybuild.teststep.processes.session import Session, describe_exit
from easybuild.teststep.shell import quote_command
from easybuild.teststep.targets.environment import add_thread_limit
from easybuild.teststep.targets.variables import read_variable_lists
from easybuild.teststep.worker import change
from easybuild.teststep.worker.output import BoundedLog
from easybuild.teststep.worker.probe import digest, stamp

# CTest's own default. It applies to a test for which neither the project nor the list has a limit.
DEFAULT_TIMEOUT = 1500.0
LAUNCHER = re.compile(r"(?<![\w-])(mpiexec|mpirun|srun|orterun|aprun)\b|\bMPI(EXEC|RUN)\b")
_LIBRARY = re.compile(r"lib.*\.(a|so[.\d]*)")
_MESSAGE_LINES, _MESSAGE_LENGTH = 7, 900
# A failed case in TAP, GoogleTest, Catch2, doctest and test-drive. These continue with their other cases.
_FAILED_CASE = re.compile(r"^\s*not ok\b(?!.*#\s*(?i:TODO))|\d: (?:Failure$|FAILED:|ERROR: )|\[FAILED\]")
_CASE_LINES = 4


class ToolProblem(Exception):
    """The tests cannot be built or listed."""


@dataclass(frozen=True)
class ToolTest:
    # How the tool names or numbers it.
    key: str
    # The files that it runs, as far as they are known.
    programs: Sequence[str] = ()
    # True if it starts MPI ranks, and the tool does not know that they need cores.
    needs_machine: bool = False


class ToolRun:
    """One start of the tool. `argv` runs the tests, and `collect` is called while it does."""

    argv: Sequence[str]
    folder: Path
    variables: Mapping[str, str] = {}

    def collect(self, has_ended: bool) -> Iterable[tuple[Reported, str]]:
        """Return each test that has ended since the last call, with its output."""
        raise NotImplementedError

    def describe_rest(self) -> str:
        """Return what the tool has printed outside any result, and so what explains a missing result."""
        return ""

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class ToolDriver(Driver):
    folder: Path
    # By file, then by name, in the suite's own order.
    tests: Mapping[str, Mapping[str, ToolTest]] = field(default_factory=dict)
    # The tool's program, and the user's options that every start gets.
    start: Sequence[str] = ()
    problem: str = ""
    # The most tests at once, if the user's options have a limit.
    most_jobs: int | None = None
    # None removes a variable.
    variables: Mapping[str, str | None] = field(default_factory=dict)
    # A script that runs its arguments in the tests' environment, even after `eb` has ended.
    launcher: Path | None = None

    def start_tool(self, job: Job, names: Sequence[str], jobs: int) -> ToolRun:
        raise NotImplementedError

    def format_single(self, choice: FileChoice, name: str) -> tuple[Sequence[str], Path]:
        """Return the command that runs one test and shows its output, and the folder for that command."""
        raise NotImplementedError

    def list_tests(self, choice: FileChoice) -> Sequence[str] | None:
        return None if self.problem else list(self.tests[choice.file])

    def list_programs(self, file: str, name: str) -> Sequence[str]:
        test = self.tests.get(file, {}).get(name)
        return test.programs if test else ()

    def run(self, job: Job) -> Events:
        if self.problem:
            job.log.parent.mkdir(parents=True, exist_ok=True)
            job.log.write_text(self.problem)
            yield NotLoaded(results.ERROR, summarise_problem(self.problem))
            return
        job.begin_many()
        jobs, tests = 1 if job.is_plain else min(job.slots, self.most_jobs or job.slots), self.tests[job.choice.file]
        names = self.choose_batch(job, jobs)
        timings = job.queue.timings
        alone = {name for name in names if jobs > 1 and (tests[name].needs_machine or name in timings.unsafe)}
        error = ""
        for part, count in (
            ([name for name in names if name not in alone], jobs),
            (filter(alone.__contains__, names), 1),
        ):
            if chosen := list(part):
                error = (yield from self._follow(job, chosen, count)) or error
            if job.is_stopped:
                break
        yield Exited(0, "", error=error)

    def choose_batch(self, job: Job, jobs: int) -> Sequence[str]:
        """Return the tests for this job. Under a time limit, those that do not fit wait for a later job."""
        waiting = list(job.queue.waiting)
        if job.is_retry:
            return waiting
        return choose_tests_that_fit(waiting, job.queue.timings, job.clock.time_left, jobs) or waiting

    def _follow(self, job: Job, names: Sequence[str], jobs: int) -> Generator[Event, Message, str]:
        """Run the tool once, and report each test as it ends. Return an error that belongs to no test."""
        left, log, has_failure = dict.fromkeys(names), BoundedLog(str(job.log)), False
        with closing(self.start_tool(job, names, jobs)) as run:
            self.start_process(job, run.argv, run.folder, run.variables, jobs)
            while True:
                message = yield from job.receive()
                for ended, output in run.collect(has_ended=message["event"] == "exit"):
                    has_failure = has_failure or ended.outcome in results.FAILURES
                    log.feed(f"--- {ended.name}: {ended.outcome}\n{output}\n".encode(errors="replace"))
                    log.end_section()
                    # The tool also runs the fixtures of the tests that we have named.
                    if ended.name in left:
                        del left[ended.name]
                        yield ended._replace(message=_add_output(ended, output))
                if message["event"] == "exit":
                    break
            rest = run.describe_rest()
        if not left and (message["code"] == 0 or has_failure):
            return ""
        log.feed(rest.encode(errors="replace"))
        log.end_section()
        error = f"{Path(self.start[0]).name} {describe_exit(message['code'])}"
        last_lines = _take_last_lines(rest + message["output"])
        for name in left:
            yield Reported(name, results.ERROR, f"{error} without a result for this test\n{last_lines}".strip(), 0.0)
        return "" if left else f"{error}, although no test had failed\n{last_lines}".strip()

    def start_process(
        self, job: Job, argv: Sequence[str], folder: Path, variables: Mapping[str, str], jobs: int
    ) -> None:
        environment, lists = job.session.pool.environment, read_variable_lists()
        defaults = {**dict(lists["mpi_variables"]), **(dict(lists["parallel_mpi_variables"]) if jobs > 1 else {})}
        given = {name: value for name, value in self.variables.items() if value is not None}
        # A limit on threads would hide faults that the suite's own runner finds, so only a list can ask for one.
        changed = add_thread_limit({**given, **variables}, job.choice.group.threads)
        unset = [word for name, value in self.variables.items() if value is None for word in ("-u", name)]
        added = {name: value for name, value in defaults.items() if name not in environment}
        job.start_command(["env", *unset, *argv] if unset else argv, {**added, **changed}, folder)

    def reproduce_command(self, choice: FileChoice, name: str, session: Session) -> str:
        argv, folder = self.format_single(choice, name)
        if settings := [f"{key}={value}" for key, value in self.variables.items() if value is not None]:
            argv = ["env", *settings, *argv]
        if self.launcher:
            return f"({quote_command(['cd', str(folder)])} && {quote_command([str(self.launcher), *argv])})"
        return session.target.format_shell_line(argv, folder)

    def with_changes(self, variables: Mapping[str, str], options: Sequence[str]) -> Driver | None:
        if options or change.STATEMENT in variables:
            return None  # Those are for tests in Python.
        return replace(self, variables={**self.variables, **json.loads(variables.get(change.VARIABLES, "{}"))})


def find_build_folder(search: SuiteSearch, marker: str, what: str) -> Path:
    """Return the folder in which the tool runs: the suite's `folder`, in --test-dir or in the working folder."""
    candidates = list_build_folders(search.spec, search.test_dir)
    for folder in candidates:
        if (folder / marker).is_file():
            search.session.share(folder.resolve())
            return folder.absolute()
    raise InputError(
        f"{candidates[0]} has no {marker}, so it is not {what}. Name the build folder with --test-dir, or as "
        f"the suite's 'folder'.{suggest_build_folder(candidates[0])}"
    )


def build_tool_suite(search: SuiteSearch, driver: ToolDriver, prepare: Callable[[], ToolDriver]) -> Suite:
    """Return the suite. `prepare` builds the tests and returns the driver with them."""
    try:
        driver = prepare()
    except ToolProblem as problem:
        driver = replace(driver, problem=str(problem))
    tests = {file: tests for file, tests in driver.tests.items() if tests}
    driver = replace(driver, tests=tests, variables=dict(search.spec.variables), launcher=search.launcher)
    files = list(driver.tests) or ([search.spec.runner] if driver.problem else [])
    return Suite(
        search.name,
        driver,
        driver.folder,
        files=files,
        collected=files,
        default_files=files,
        default_rules=FileRules(exclusive=OWN_MACHINE, divisible=False),
        retry=True,
        schedules_itself=True,
        stamp=_stamp_build(driver),
        test_dir=driver.folder,
    )


def read_job_limit(search: SuiteSearch, *names: str) -> int | None:
    """Return the number of tests at once that the first of a tool's variables asks for."""
    variables = {**search.session.pool.environment, **dict(search.spec.variables)}
    return next((int(variables[name]) for name in names if variables.get(name, "").isdecimal()), None)


def read_tool(search: SuiteSearch, argv: Sequence[str], folder: Path, purpose: str) -> str:
    """Return the output of a tool that lists or builds tests. `purpose` completes "the tests could not be ..."."""
    ended, output = search.session.read_program(argv, dict(search.spec.variables), folder)
    if ended.code != 0:
        headline = f"the tests could not be {purpose}: {quote_command(argv[:6])} {describe_exit(ended.code)}"
        raise ToolProblem(f"{headline}\n{output}{ended.output}")
    return output


def build_tests(search: SuiteSearch, argv: Sequence[str], folder: Path) -> None:
    """Build with all cores. Some projects cannot build in parallel, so a failure is repeated with one."""
    try:
        read_tool(search, [*argv, f"-j{search.cores}"], folder, "built")
    except ToolProblem:
        if search.cores == 1 or search.session.stop_reason:
            raise
        read_tool(search, [*argv, "-j1"], folder, "built")


def name_uniquely(tests: Iterable[tuple[str, ToolTest]]) -> dict[str, ToolTest]:
    """Return the tests by name. The tools allow one name for several tests."""
    named: dict[str, ToolTest] = {}
    for name, test in tests:
        # The engine keeps names in angle brackets for what is not a test.
        unique = base = name if results.Kind.of(name) is results.Kind.TEST else f"{name} #1"
        number = 1
        while unique in named:
            number += 1
            unique = f"{base} #{number}"
        named[unique] = test
    return named


def summarise_problem(problem: str) -> str:
    """Return the headline, and the first errors of a compiler or else the last lines."""
    headline, _, output = problem.partition("\n")
    errors = [line for line in output.splitlines() if re.search(r"\b(error|undefined reference)\b", line)]
    return f"{headline}\n{_take_last_lines(chr(10).join(errors[:_MESSAGE_LINES]) or output)}".strip()


def _add_output(ended: Reported, output: str) -> str:
    if ended.outcome not in results.FAILURES:
        return ended.message
    return f"{ended.message}\n{summarise_output(output)}".strip()


def summarise_output(output: str) -> str:
    """Return the last lines of a failed test. If its first failed case is before them, start with that."""
    lines = [line for line in output.splitlines() if line.strip()]
    first = next((number for number, line in enumerate(lines) if _FAILED_CASE.search(line)), len(lines))
    if first >= len(lines) - _MESSAGE_LINES:
        return _take_last_lines(output)
    shown = [*lines[first : first + _CASE_LINES], "...", *lines[_CASE_LINES + 1 - _MESSAGE_LINES :]]
    return "\n".join(line[: _MESSAGE_LENGTH // _MESSAGE_LINES] for line in shown)


def _take_last_lines(text: str) -> str:
    lines = [line for line in text[-10 * _MESSAGE_LENGTH :].splitlines() if line.strip()]
    return "\n".join(lines[-_MESSAGE_LINES:])[-_MESSAGE_LENGTH:]


def _stamp_build(driver: ToolDriver) -> str:
    """Return a digest that changes when a library or a test is built again. Tests write other files beside them."""
    programs = {program for tests in driver.tests.values() for test in tests.values() for program in test.programs}
    return digest([str(driver.folder), *map(stamp, sorted({*programs, *_find_libraries(driver.folder)}))])


def _find_libraries(folder: Path) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in names if _LIBRARY.fullmatch(name))
