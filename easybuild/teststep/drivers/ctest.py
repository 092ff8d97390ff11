"""The driver for CTest, which needs CMake 3.14 or newer."""

from __future__ import annotations

import argparse
import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from easybuild.teststep import results
from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._build_folders import CTEST_MARKER
from easybuild.teststep.drivers._build_tools import (
    DEFAULT_TIMEOUT,
    LAUNCHER,
    ToolDriver,
    ToolProblem,
    ToolRun,
    ToolTest,
    build_tests,
    build_tool_suite,
    find_build_folder,
    name_uniquely,
    read_job_limit,
    read_tool,
)
from easybuild.teststep.drivers._tool_options import ToolOptions
from easybuild.teststep.drivers._tool_output import Excerpt, ToolOutput
from easybuild.teststep.events import Reported
from easybuild.teststep.job import Job
from easybuild.teststep.lists.choice import FileChoice
from easybuild.teststep.planning.budget import find_long_tests
from easybuild.teststep.planning.suite import Suite

_FILE = "ctest"
_LISTED = re.compile(r"^ +Test +#(\d+): (.*?)(?: \(Disabled\))?$", re.M)
_MISSING_PROGRAM = re.compile(r"^Could not find executable (.+)$", re.M)
# With --verbose, each line of a test's output starts with its number. So no test can print something like a result.
_OUTPUT = re.compile(r"(\d+): (.*)", re.S)
_RESULT = re.compile(r" *(?:\d+/\d+ +)?Test +#(\d+): (.*)")
_STATUS = re.compile(r" *\.*(?: +(?=Passed)|\*\*\*)(.*?) *(?:([\d.]+) sec)?")
_OWN_LINES = ("Test command: ", "Working Directory: ", "Test timeout computed to be: ")
_SIGNALS = {"SegFault": "SIGSEGV", "Illegal": "SIGILL", "Numerical": "SIGFPE", "Interrupt": "SIGINT"}
# A test's argument may be a path that ends in one of these. They are CMake's own targets, and build no program.
_ACTIONS = {"all", "clean", "depend", "help", "install", "package", "preinstall", "test", "uninstall"}
# These would make CTest print the output of tests again, without their numbers, or hide the results.
_QUIETING = ("CTEST_OUTPUT_ON_FAILURE", "CTEST_PROGRESS_OUTPUT", "CLICOLOR_FORCE")


def read_options(words: Sequence[str]) -> argparse.Namespace:
    parser = ToolOptions("ctest")
    parser.keep("filters", "-R --tests-regex -E --exclude-regex -L --label-regex -LE --label-exclude")
    parser.keep("filters", "-I --tests-information --tests-from-file --exclude-from-file")
    parser.keep("settings", "-C --build-config --repeat --repeat-until-fail --test-load --resource-spec-file")
    parser.keep("settings", "-FA --fixture-exclude-any -FS --fixture-exclude-setup -FC --fixture-exclude-cleanup")
    parser.keep("unused", "--no-tests --test-output-size-passed --test-output-size-failed --test-output-truncation")
    parser.keep("unused", "-W --max-width --interactive-debug-mode")
    parser.keep("unused", "-V --verbose -VV --extra-verbose -Q --quiet --output-on-failure --progress", values=0)
    parser.keep("unused", "--force-new-ctest-process --no-label-summary --no-compress-output", values=0)
    parser.keep("unused", "--no-subproject-summary --schedule-random", values=0)
    parser.add_argument("-j", "--parallel", type=int, nargs="?")
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--test-dir", default="")
    return parser.read(words)


@dataclass(frozen=True)
class _CTestTest(ToolTest):
    # Its place among all tests that CTest lists, and its name there.
    position: int = 0
    name: str = ""
    # The programs that it gives to an MPI launcher, and that do not exist. CTest looks only for the launcher.
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class CTestDriver(ToolDriver):
    timeout: float | None = None

    def start_tool(self, job: Job, names: Sequence[str], jobs: int) -> ToolRun:
        return _CTestRun(self, job, names, jobs)

    def format_single(self, choice: FileChoice, name: str) -> tuple[Sequence[str], Path]:
        test: Any = self.tests[choice.file][name]
        timeout = choice.group.timeout or self.timeout
        limit = ["--timeout", f"{timeout:g}"] if timeout else []
        return [*self.start, *limit, "--output-on-failure", "-I", f"{test.position},{test.position}"], self.folder


class _CTestRun(ToolRun):
    def __init__(self, driver: CTestDriver, job: Job, names: Sequence[str], jobs: int) -> None:
        tests: Mapping[str, Any] = driver.tests[_FILE]
        self._by_number = {test.key: (name, test.name) for name, test in tests.items()}
        self._pipe, self._rest = ToolOutput(job.session.scratch), Excerpt()
        self._outputs: dict[str, Excerpt] = defaultdict(Excerpt)
        # With --repeat, only the last result of a test counts, and nothing says which is the last.
        self._repeats = any(word.startswith("--repeat") for word in driver.start)
        self._held: dict[str, tuple[Reported, str]] = {}
        with tempfile.NamedTemporaryFile("w", dir=job.session.scratch, delete=False) as selection:
            # An empty range, and then single tests. CTest ignores a number without a comma after it.
            selection.write("".join(["0,0,0,", *(f"{tests[name].position}," for name in names)]))
        timings = job.queue.timings
        if long := find_long_tests(names, timings, jobs):
            _write_costs(driver.folder, {tests[name].name: timings.seconds(name) for name in long})
        timeout = job.choice.group.timeout or driver.timeout or _read_default_timeout(driver.folder)
        options = ["--verbose", f"-j{jobs}", "--timeout", f"{timeout:g}", "-I", selection.name]
        unset = [word for name in _QUIETING for word in ("-u", name)]
        self.argv, self.folder = self._pipe.redirect(["env", *unset, *driver.start, *options]), driver.folder

    def collect(self, has_ended: bool) -> Iterator[tuple[Reported, str]]:
        for line in self._pipe.read_lines():
            if printed := _OUTPUT.fullmatch(line):
                if not printed[2].startswith(_OWN_LINES[1:]):
                    self._outputs[printed[1]].add(printed[2])
            elif (result := _RESULT.fullmatch(line)) and result[1] in self._by_number:
                name, own_name = self._by_number[result[1]]
                self._held[name] = _read_status(name, result[2].removeprefix(own_name)), self._take_output(result[1])
            elif line.strip():
                self._rest.add(line)
        if has_ended or not self._repeats:
            held, self._held = self._held, {}
            yield from held.values()

    def _take_output(self, number: str) -> str:
        return str(self._outputs.pop(number, ""))

    def describe_rest(self) -> str:
        running = (
            f"--- {self._by_number.get(key, (key,))[0]}: no end\n{text}\n" for key, text in self._outputs.items()
        )
        return "".join([*running, str(self._rest)[-2000:], "\n"])

    def close(self) -> None:
        self._pipe.close()


def _read_status(name: str, text: str) -> Reported:
    found = _STATUS.fullmatch(text)
    if not found:
        return Reported(name, results.ERROR, f"ctest printed a result that we cannot read: {text.strip(' .')}", 0.0)
    status, seconds = " ".join(found[1].split()), float(found[2] or 0)
    if status == "Passed":
        return Reported(name, results.PASSED, "", seconds)
    if status.startswith("Skipped") or status == "Not Run (Disabled)":
        return Reported(name, results.SKIPPED, "skipped" if status.startswith("Skipped") else "disabled", seconds)
    if status.startswith("Timeout"):
        return Reported(name, results.TIMEOUT, f"no end after {seconds:.0f}s", seconds)
    if status.startswith("Exception") or "aborted" in status.lower():
        cause = status.removeprefix("Exception:").strip()
        return Reported(name, results.CRASHED, f"the process was killed by {_SIGNALS.get(cause, cause)}", seconds)
    if status.startswith("Not Run"):
        return Reported(name, results.ERROR, "ctest could not start it: its program, a file or a fixture is missing", 0)
    return Reported(name, results.FAILED, f"ctest says: {status}", seconds)


def _write_costs(folder: Path, seconds: Mapping[str, float]) -> None:
    """Let CTest start these tests first, unless it has timings of its own from an earlier run in this folder."""
    path = folder / "Testing/Temporary/CTestCostData.txt"
    with suppress(OSError):
        if not path.exists() or path.read_bytes().startswith(b"---"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"{name} 1 {each:.3f}\n" for name, each in seconds.items()) + "---\n")


def _read_default_timeout(folder: Path) -> float:
    """Return the limit that the project has set for all its tests. Our --timeout would replace that."""
    settings = folder / "DartConfiguration.tcl"
    found = (
        re.search(r"^TimeOut: *([\d.]+)", settings.read_text(errors="replace"), re.M) if settings.is_file() else None
    )
    return (float(found[1]) if found else 0) or DEFAULT_TIMEOUT


def find_suite(search: SuiteSearch) -> Suite:
    options = read_options(search.spec.options)
    folder = find_build_folder(search, os.path.join(options.test_dir, CTEST_MARKER), "a CMake build with tests")
    start = [search.spec.program or "ctest", *options.settings]
    most_jobs = options.parallel or read_job_limit(search, "CTEST_PARALLEL_LEVEL")
    driver = CTestDriver(folder / options.test_dir, start=start, most_jobs=most_jobs, timeout=options.timeout)
    return build_tool_suite(search, driver, lambda: _prepare(search, driver, options.filters))


def _prepare(search: SuiteSearch, driver: CTestDriver, filters: Sequence[str]) -> CTestDriver:
    def read(*options: str) -> str:
        return read_tool(search, [*driver.start, *options], driver.folder, "listed")

    listing = read("-N", *filters)
    if _build_missing(search, driver, _MISSING_PROGRAM.findall(listing)):
        listing = read("-N", *filters)
    wanted = {name for _, name in _LISTED.findall(listing)}
    numbers = [number for number, _ in _LISTED.findall(read("-N") if filters else listing)]
    try:
        described = json.loads(read("--show-only=json-v1"))["tests"]
    except (ValueError, KeyError):
        raise ToolProblem("the tests could not be listed: that needs CMake 3.14 or newer") from None
    if len(described) != len(numbers):
        raise ToolProblem(f"the tests could not be listed: ctest names {len(numbers)}, and describes {len(described)}")
    tests = (_describe_test(test, number, place) for place, (number, test) in enumerate(zip(numbers, described), 1))
    chosen = [test for test in tests if test.name in wanted]
    if _build_missing(search, driver, [program for test in chosen for program in test.missing]):
        chosen = [replace(test, programs=[*test.programs, *filter(os.path.isfile, test.missing)]) for test in chosen]
    return replace(driver, tests={_FILE: name_uniquely((test.name, test) for test in chosen)})


def _describe_test(test: Mapping[str, Any], number: str, position: int) -> _CTestTest:
    words, properties = test.get("command", []), {each["name"] for each in test.get("properties", ())}
    programs = [word for word in words if os.path.isabs(word) and os.path.isfile(word) and os.access(word, os.X_OK)]
    has_launcher = bool(LAUNCHER.search(" ".join(words)))
    missing = [word for word in words if has_launcher and os.path.isabs(word) and not os.path.exists(word)]
    return _CTestTest(
        number, programs, has_launcher and "PROCESSORS" not in properties, position, test["name"], missing
    )


def _build_missing(search: SuiteSearch, driver: CTestDriver, programs: Sequence[str]) -> bool:
    """Build the programs that the project leaves to a target such as `check`. Return True if there are any."""
    tops = (each for each in (driver.folder, *driver.folder.parents) if (each / "CMakeCache.txt").is_file())
    if not programs or not (top := next(tops, None)):
        return False
    cmake = os.path.join(os.path.dirname(driver.start[0]), "cmake")
    known = re.findall(
        r"^(?:\.\.\. )?([^\s:]+)", read_tool(search, [cmake, "--build", ".", "-t", "help"], top, "built"), re.M
    )
    # A program whose tests are discovered after its build is listed as NAME_NOT_BUILT.
    names = {os.path.basename(program).partition("_NOT_BUILT")[0] for program in programs}
    if targets := sorted(names.intersection(known) - _ACTIONS):
        build_tests(search, [cmake, "--build", ".", "--target", *targets], top)
    return bool(targets)
