"""The driver for `meson test`."""

from __future__ import annotations

import argparse
import bisect
import glob
import json
import os
import re
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from easybuild.teststep import results
from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._build_folders import MESON_MARKER
from easybuild.teststep.drivers._build_tools import (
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
from easybuild.teststep.events import Reported
from easybuild.teststep.job import Job
from easybuild.teststep.lists.choice import FileChoice
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.processes.session import describe_exit

_FILE = "meson"
# Meson does not flush its log, but each entry has the test's environment. With this, an entry exceeds the buffer.
_PADDING = {"TESTSTEP_PADDING": "-" * 8192}
_SKIPS = {"SKIP": "skipped", "EXPECTEDFAIL": "expected to fail", "IGNORED": "ignored"}
_TIMED_OUT_CODES = (124, 137, -9)


def read_options(words: Sequence[str]) -> argparse.Namespace:
    parser = ToolOptions("meson test")
    parser.keep("settings", "--suite --no-suite --setup -t --timeout-multiplier --test-args")
    parser.keep("unused", "--print-errorlogs -v --verbose -q --quiet --no-stdsplit --no-rebuild", values=0)
    parser.keep("unused", "--max-lines")
    parser.add_argument("-j", "--num-processes", type=int)
    parser.add_argument("-C", dest="folder", default="")
    parser.add_argument("names", nargs="*")
    options = parser.read(words)
    # A value such as --test-args=-v would look like an option.
    options.settings = [
        f"{name}={value}" if name.startswith("--") else name + value
        for name, value in zip(options.settings[::2], options.settings[1::2])
    ]
    return options


@dataclass(frozen=True)
class _MesonTest(ToolTest):
    # The argument that selects it, and possibly other tests of that name. `key` is its name in Meson's output.
    pattern: str = ""
    name: str = ""


@dataclass(frozen=True)
class MesonDriver(ToolDriver):
    # The user's arguments that select tests by name.
    patterns: Sequence[str] = ()
    # The names of all tests in the project, also of those that the user's arguments leave out.
    all_names: frozenset[str] = frozenset()

    def start_tool(self, job: Job, names: Sequence[str], jobs: int) -> ToolRun:
        return _MesonRun(self, job, names, jobs)

    def format_single(self, choice: FileChoice, name: str) -> tuple[Sequence[str], Path]:
        test: Any = self.tests[choice.file][name]
        return [*self.start, "--print-errorlogs", test.pattern], self.folder


class _MesonRun(ToolRun):
    def __init__(self, driver: MesonDriver, job: Job, names: Sequence[str], jobs: int) -> None:
        tests: Mapping[str, Any] = driver.tests[_FILE]
        self._logs, self._limit = Path(tempfile.mkdtemp(dir=job.session.scratch)), job.choice.group.timeout
        self._file: IO[bytes] | None = None
        self._unfinished = b""
        chosen = {tests[name].pattern: None for name in names}
        self._expected: dict[str, deque[str]] = defaultdict(deque)
        for name in (name for name, test in tests.items() if test.pattern in chosen):
            self._expected[tests[name].key].append(name)
        self._alike: dict[str, list[tuple[Reported, str]]] = defaultdict(list)
        options = ["--quiet", f"--num-processes={jobs}", f"--logbase={self._logs / 'results'}"]
        if self._limit:
            options.append(f"--wrapper=timeout -k 2 {self._limit:g}")
        if len(names) == len(tests):
            patterns = driver.patterns
        elif next(iter(chosen)).startswith("*"):
            own_names = {tests[name].name for name in names}
            patterns = shorten_patterns(own_names, driver.all_names - own_names)
        else:
            patterns = list(chosen)
        self.argv = [*driver.start, *options, *patterns]
        self.folder, self.variables = driver.folder, _PADDING

    def collect(self, has_ended: bool) -> Iterator[tuple[Reported, str]]:
        # Meson adds the name of the wrapper or the setup to the file's name.
        if self._file is None and (log := next(self._logs.glob("*.json"), None)):
            self._file = log.open("rb")
        *lines, self._unfinished = (self._unfinished + (self._file.read() if self._file else b"")).split(b"\n")
        for line in lines:
            try:
                entry = json.loads(line)
                key, ended = entry["name"], _read_entry(entry, self._limit)
            except (ValueError, KeyError, TypeError):
                continue  # Its test is reported as having no result.
            self._alike[key].append((ended, f"{entry.get('stdout') or ''}{entry.get('stderr') or ''}"))
            if len(self._alike[key]) == len(self._expected[key]):
                # Tests of one name cannot be told apart, so the failures always go to the first of them.
                found = sorted(self._alike.pop(key), key=lambda each: each[0].outcome not in results.FAILURES)
                yield from ((each._replace(name=name), text) for name, (each, text) in zip(self._expected[key], found))

    def close(self) -> None:
        if self._file:
            self._file.close()
            os.remove(self._file.name)


def shorten_patterns(wanted: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return few patterns that match exactly the wanted names. Meson compares every test with every pattern."""
    ordered, patterns = sorted(others), set()
    for name in wanted:
        place = bisect.bisect(ordered, name)
        neighbours = ordered[max(place - 1, 0) : place + 1]
        shared = max((len(os.path.commonprefix([name, other])) for other in neighbours), default=0)  # noqa: RUF071
        patterns.add(f"*:{glob.escape(name[: shared + 1])}{'*' if shared < len(name) else ''}")
    return sorted(patterns)


def _read_entry(entry: Mapping[str, Any], limit: float | None) -> Reported:
    status, code, seconds = entry["result"], entry["returncode"], float(entry["duration"] or 0)
    if status == "TIMEOUT" or (limit and seconds >= limit and code in _TIMED_OUT_CODES):
        return Reported("", results.TIMEOUT, f"no end after {seconds:.0f}s", seconds)
    if status == "OK":
        return Reported("", results.PASSED, "", seconds)
    if status in _SKIPS:
        return Reported("", results.SKIPPED, _SKIPS[status], seconds)
    if status == "UNEXPECTEDPASS":
        return Reported("", results.FAILED, "it passed, but is expected to fail", seconds)
    outcome = results.CRASHED if code and code < 0 else results.FAILED if status == "FAIL" else results.ERROR
    return Reported("", outcome, f"the process {describe_exit(code)}" if code else f"meson says: {status}", seconds)


def find_suite(search: SuiteSearch) -> Suite:
    options = read_options(search.spec.options)
    folder = find_build_folder(search, os.path.join(options.folder, MESON_MARKER), "a Meson build")
    start = [search.spec.program or "meson", "test", *options.settings, "--no-rebuild"]
    most_jobs = options.num_processes or read_job_limit(search, "MESON_NUM_PROCESSES", "MESON_TESTTHREADS")
    driver = MesonDriver(folder / options.folder, start=start, most_jobs=most_jobs, patterns=options.names)
    return build_tool_suite(search, driver, lambda: _prepare(search, driver))


def _prepare(search: SuiteSearch, driver: MesonDriver) -> MesonDriver:
    rules = (driver.folder / "build.ninja").read_bytes() if (driver.folder / "build.ninja").is_file() else b""
    # Before 0.63, `all` has the tests.
    targets = ["all", "meson-test-prereq"] if b"\nbuild meson-test-prereq:" in rules else ["all"]
    build_tests(search, [search.session.pool.environment.get("NINJA", "ninja"), *targets], driver.folder)
    version = read_tool(search, [driver.start[0], "--version"], driver.folder, "listed")
    has_wildcards = tuple(map(int, re.findall(r"\d+", version)[:2])) >= (1, 2)
    try:
        described = {test["name"]: test for test in json.loads((driver.folder / MESON_MARKER).read_bytes())}
    except (OSError, ValueError, KeyError) as error:
        raise ToolProblem(f"the tests could not be listed: {MESON_MARKER} cannot be read ({error})") from None
    listing = read_tool(search, [*driver.start, "--list", *driver.patterns], driver.folder, "listed").splitlines()
    found = [(name, shown) for shown in listing if (name := _find_own_name(shown, described))]
    shown_as = Counter(name for name, _ in set(found))
    tests = []
    for name, shown in found:
        test = described[name]
        programs = [word for word in test["cmd"] if os.path.isfile(word) and os.access(word, os.X_OK)]
        needs_machine = test.get("is_parallel", True) and bool(LAUNCHER.search(" ".join(test["cmd"])))
        pattern = f"*:{glob.escape(name)}" if has_wildcards else f":{name}"
        test_id = name if shown_as[name] == 1 else shown
        tests.append((test_id, _MesonTest(shown, programs, needs_machine, pattern, name)))
    return replace(driver, tests={_FILE: name_uniquely(tests)}, all_names=frozenset(described))


def _find_own_name(shown: str, names: Mapping[str, object]) -> str:
    """Return the longest name that ends a line. Meson's versions put the project and the suites before it."""
    starts = [0, *(separator.end() for separator in re.finditer(r" / |:| - ", shown))]
    return next((shown[start:] for start in starts if shown[start:] in names), "")
