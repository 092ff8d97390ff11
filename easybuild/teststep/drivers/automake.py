"""The driver for Automake's `make check`. Each folder's Makefile is one file of tests."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from easybuild.teststep import results
from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._build_folders import is_automake, suggest_build_folder
from easybuild.teststep.drivers._build_tools import (
    DEFAULT_TIMEOUT,
    ToolDriver,
    ToolRun,
    build_tool_suite,
    find_build_folder,
    summarise_output,
)
from easybuild.teststep.drivers._makefiles import LOGGED, SETTING, TARGET, UNLOGGED, Make, prepare_folders
from easybuild.teststep.drivers._tool_options import ToolOptions
from easybuild.teststep.drivers._tool_output import Excerpt, ToolOutput, read_excerpt
from easybuild.teststep.errors import InputError
from easybuild.teststep.events import Events, Exited, Reported
from easybuild.teststep.job import Job
from easybuild.teststep.lists.choice import FileChoice
from easybuild.teststep.planning.budget import find_long_tests
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.processes.session import describe_exit
from easybuild.teststep.worker import process_tree

_ANNOUNCED = re.compile(r"(?:X?PASS|X?FAIL|SKIP|ERROR): (\S+)")
_RECORDED = re.compile(r"^\s*:test-result:\s*(\w+)", re.M)
_EXIT_STATUS = re.compile(r"\(exit status: (\d+)\)\s*\Z")
_SKIPS = {"SKIP": "skipped", "XFAIL": "expected to fail"}
_UNEXPECTED_PASS = "it passed, but is expected to fail"
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
# For a test that has started and ended between two looks at the processes.
_UNSEEN_SECONDS = 0.05


def read_options(words: Sequence[str]) -> argparse.Namespace:
    parser = ToolOptions("make check")
    parser.keep("unused", "-k --keep-going -s --silent -w --no-print-directory", values=0)
    parser.add_argument("-j", "--jobs", type=int, nargs="?")
    parser.add_argument("-C", "--directory", default="")
    parser.add_argument("words", nargs="*")
    # `make -j check` has no number.
    options = parser.read([word for word in words if word != "check"])
    if others := [word for word in options.words if not SETTING.fullmatch(word)]:
        parser.error(f"it would also make '{others[0]}'")
    return options


@dataclass(frozen=True)
class AutomakeDriver(ToolDriver):
    def run(self, job: Job) -> Events:
        if self.problem or self._get_test(job, job.queue.waiting[0]).kind == LOGGED:
            yield from super().run(job)
            return
        # The others run one at a time, and their process is the test.
        test = self._get_test(job, job.queue.waiting[0])
        name = job.begin_test(default_limit=DEFAULT_TIMEOUT)
        argv, folder = self.format_single(job.choice, name)
        self.start_process(job, argv, folder, {}, jobs=1)
        # A target may hold a whole suite, so it may take any time while it prints.
        exited = yield from job.wait_for_exit(limits_silence=test.kind == TARGET and not job.choice.group.timeout)
        yield _judge_unlogged(exited, test.key) if test.kind == UNLOGGED else exited

    def choose_batch(self, job: Job, jobs: int) -> Sequence[str]:
        names = super().choose_batch(job, jobs)
        logged = list(itertools.takewhile(lambda name: self._get_test(job, name).kind == LOGGED, names))
        return logged or [job.queue.waiting[0]]

    def _get_test(self, job: Job, name: str) -> Any:
        return self.tests[job.choice.file][name]

    def start_tool(self, job: Job, names: Sequence[str], jobs: int) -> ToolRun:
        return _HarnessRun(self, job, names, jobs)

    def format_single(self, choice: FileChoice, name: str) -> tuple[Sequence[str], Path]:
        test: Any = self.tests[choice.file][name]
        goals = {
            LOGGED: ["check-TESTS", f"TEST_LOGS={test.key}", "VERBOSE=1"],
            UNLOGGED: ["check-TESTS", f"TESTS={test.key}"],
            TARGET: [test.key],
        }
        return test.make.format(*goals[test.kind]), (self.folder / choice.file).parent


class _HarnessRun(ToolRun):
    """Makes the tests' log files. So make keeps the order that the project has declared between them."""

    def __init__(self, driver: AutomakeDriver, job: Job, names: Sequence[str], jobs: int) -> None:
        tests: Mapping[str, Any] = driver.tests[job.choice.file]
        self._job = job
        self.folder, self._limit = (driver.folder / job.choice.file).parent, job.choice.group.timeout or DEFAULT_TIMEOUT
        # By log file.
        self._waiting = {os.path.normpath(tests[name].key): name for name in names}
        self._logs = {name: log for log, name in self._waiting.items()}
        self._started: dict[str, float] = {}
        self._seen: set[str] = set()
        self._pipe, self._rest = ToolOutput(job.session.scratch), Excerpt()
        for log in self._waiting:
            for ending in (".log", ".trs"):
                (self.folder / log).with_suffix(ending).unlink(missing_ok=True)
        long_first = dict.fromkeys([*find_long_tests(names, job.queue.timings, jobs), *names])
        goals = [tests[name].key for name in long_first]
        make = tests[names[0]].make
        self.argv = self._pipe.redirect(make.format("--keep-going", f"-j{jobs}", "AM_COLOR_TESTS=no", *goals))

    def collect(self, has_ended: bool) -> Iterator[tuple[Reported, str]]:
        for line in self._pipe.read_lines():
            announced = _ANNOUNCED.match(line)
            if announced and (log := self._logs.get(os.path.normpath(announced[1]))):
                self._seen.add(log)
            else:
                self._rest.add(line)
        # A test's result is complete once its driver has gone.
        running, now = {} if has_ended else self._find_running(), self._job.clock.now
        for log, pid in running.items():
            if now - self._started.setdefault(log, now) > self._limit:
                process_tree.send_signal(process_tree.list_descendants(pid), signal.SIGKILL)
                if log in self._waiting:
                    ended = Reported(
                        self._waiting.pop(log), results.TIMEOUT, f"no end after {self._limit:.0f}s", self._limit
                    )
                    yield ended, read_excerpt(self.folder / log)
        due, self._seen = {*self._seen, *(self._waiting if has_ended else ())} - running.keys(), set(running)
        for log in sorted(due & self._waiting.keys()):
            if statuses := _RECORDED.findall(read_excerpt((self.folder / log).with_suffix(".trs"))):
                output, seconds = read_excerpt(self.folder / log), now - self._started.get(log, now - _UNSEEN_SECONDS)
                yield Reported(self._waiting.pop(log), *_judge(statuses, output), seconds), output

    def _find_running(self) -> Mapping[str, int]:
        """Return the process of Automake's test driver for each log file that is being written."""
        keeper = self._job.process.pid if self._job.process else 0
        running: dict[str, int] = {}
        inside: set[int] = set()
        for entry in process_tree.list_descendants(keeper) if keeper else ():
            words = [] if entry.parent in inside else _read_arguments(entry.pid)
            if "--log-file" in words[:-1]:
                running[os.path.normpath(words[words.index("--log-file") + 1])] = entry.pid
            if entry.parent in inside or "--log-file" in words:
                inside.add(entry.pid)
        return running

    def describe_rest(self) -> str:
        begun = (log for log in self._waiting if log in self._started)
        running = (f"--- {self._waiting[log]}: no end\n{read_excerpt(self.folder / log)}\n" for log in begun)
        return "".join([*running, str(self._rest)[-2000:], "\n"])

    def close(self) -> None:
        self._pipe.close()


def _read_arguments(pid: int) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    except OSError:
        return []  # It has just ended.


def _judge(statuses: Sequence[str], output: str) -> tuple[str, str]:
    """Return the outcome and the message. A test that speaks TAP has many results."""
    if bad := [status for status in statuses if status != "PASS" and status not in _SKIPS]:
        found = _EXIT_STATUS.search(output)
        code = int(found[1]) if found else 0
        if bad[0] == "XPASS":
            return results.FAILED, _UNEXPECTED_PASS
        # The shell reports a signal as 128 plus its number.
        if 128 < code < 128 + signal.NSIG:
            return results.CRASHED, f"the process {describe_exit(128 - code)}"
        outcome = results.FAILED if "FAIL" in bad else results.ERROR
        return outcome, f"the process {describe_exit(code)}" if code else f"{len(bad)} of {len(statuses)} cases failed"
    return (results.PASSED, "") if "PASS" in statuses else (results.SKIPPED, _SKIPS[statuses[0]])


def _judge_unlogged(exited: Exited, key: str) -> Exited:
    """Return the end of a test in the harness without logs, which does not show the test's exit code."""
    verdicts = list(re.finditer(rf"(X?PASS|X?FAIL|SKIP): {re.escape(key)}$", exited.output, re.M))
    status, output = (verdicts[-1][1], exited.output[: verdicts[-1].start()]) if verdicts else ("", exited.output)
    # Automake 1.4 says nothing about a skipped test, and does not count it.
    if exited.code == 0 and (status in _SKIPS or re.search(r"^All 0 tests passed$", exited.output, re.M)):
        return exited._replace(outcome=results.SKIPPED, output=_SKIPS.get(status, "skipped"))
    if not exited.code or status not in ("FAIL", "XPASS"):
        return exited
    # The shell names the signal that has ended the test.
    last_line = output.strip().rpartition("\n")[2]
    if crash := next((number for number in _CRASHES if str(signal.strsignal(number)) in last_line), None):
        outcome, what = results.CRASHED, f"the process {describe_exit(-crash)}"
    else:
        outcome, what = results.FAILED, _UNEXPECTED_PASS if status == "XPASS" else "make says: FAIL"
    return exited._replace(outcome=outcome, output=f"{what}\n{summarise_output(output)}")


def find_suite(search: SuiteSearch) -> Suite:
    options = read_options(search.spec.options)
    folder = find_build_folder(search, os.path.join(options.directory, "Makefile"), "a configured Automake project")
    folder = folder / options.directory
    if not is_automake(folder):
        fix = suggest_build_folder(folder) or " Run its tests with 'commands: [make check]'."
        raise InputError(f"{folder}/Makefile is not from Automake.{fix}")
    make = [search.spec.program or "make", "--no-print-directory", *options.words]
    driver = AutomakeDriver(folder, start=make, most_jobs=options.jobs)

    def prepare() -> AutomakeDriver:
        found = prepare_folders(search, Make(make), folder)
        return replace(driver, tests={os.path.relpath(each / "Makefile", folder): tests for each, tests in found})

    return build_tool_suite(search, driver, prepare)
