"""Runs a seeded 1% of each file of the reference's whole suite, for simulate.py and the shipped timings.

Use an idle machine. A file with shortcuts runs with them, and again without them, as under run_test.py. The files that
go to run_test.py run whole, or one part if they run in parts. Each failure is compared with run_test.py. Files that are
in the stored sample do not run again, so remove it to start afresh.
"""

import math
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from easybuild.teststep.processes.session import Session
from easybuild.teststep.targets.local import build_python_target
from easybuild.torchtools.suites import run_test_driver, upstream
from test.benchmarks import full_suite
from test.benchmarks.ship_timings import ship
from test.faults.copies import reference
from test.support import stock_runner

SHARE = 0.01
FILES_PER_RUN = 24
# The longest drawn test takes six minutes.
TIMEOUT = 600


def drawn_tests(_plan, _group, file, names):
    names = list(names)
    if names and names[0].startswith("<"):
        return names[:1]
    drawn = set(random.Random(file).sample(sorted(names), math.ceil(SHARE * len(names))))
    return [name for name in names if name in drawn]


def cold_start(session):
    """What run_test.py pays for each process, before the test file's own imports."""
    start = time.monotonic()
    session.run_python(["-c", "import pytest, torch.testing._internal.common_utils"], 600, {})
    return round(time.monotonic() - start, 2)


def compare_with_stock(failure, folder):
    file, name = failure.file, failure.name
    narrowing = [] if name.startswith("<") else ["-k", " and ".join(name.partition("[")[0].split("::"))]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        outcomes = stock_runner.run_test(reference(), Path(scratch, "tree"), [file.removesuffix(".py"), *narrowing])[1]
    theirs = outcomes.get(failure.id, "no result")
    print(f"{failure.id}: {failure.outcome}; with run_test.py: {theirs}\n    {failure.message[:300]}", flush=True)


def list_seconds(timings, rules):
    named = sorted(timings.tests.items())
    return [round(seconds, 3) for name, (seconds, _) in named if name.startswith("<") == bool(rules.driver)]


def entry(file, timings, without_shortcuts, rules, serial):
    return {
        "tests": timings.count,
        "startup": timings.startup,
        "seconds": list_seconds(timings, rules),
        **({"without_shortcuts": list_seconds(without_shortcuts, rules)} if without_shortcuts else {}),
        "parts": run_test_driver.PARTS.get(file, 1) if rules.driver else 0,
        "serial": serial,
        "handling": {key: getattr(rules, key) for key in ("cpus", "lock", "divisible", "process_per_test")},
    }


def run_drawn_tests(session, options, installation, files, with_shortcuts):
    with mock.patch.dict(run_test_driver.PARTS, dict.fromkeys(run_test_driver.PARTS, full_suite.FINE_PARTS)):
        return full_suite.run_files(session, options, installation, files, with_shortcuts, drawn_tests, TIMEOUT)


def find_differing_files(state, without_shortcuts):
    """One of the two runs may have hung, so their times cannot be compared."""
    files = set()
    for test, result in without_shortcuts.results.items():
        outcome = state.results[test].outcome if test in state.results else "no result"
        if outcome != result.outcome:
            print(f"DIFFERS {test}: {result.outcome} without shortcuts, {outcome} with them. Not stored.", flush=True)
            files.add(result.file)
    return files


def sample(folder, pattern="*"):
    stored = full_suite.read_sample()
    files, quickest = stored["files"], stored.get("cold_start", math.inf)
    with Session(build_python_target(str(reference().python))) as session:
        options, installation, due = full_suite.examined(session, Path(folder), pattern)
        suite = installation.suites[-1]
        serial = upstream.ask_runner(session, suite.root).serial
        due = [file for file in due if file not in files]
        for batch in (due[first : first + FILES_PER_RUN] for first in range(0, len(due), FILES_PER_RUN)):
            state = run_drawn_tests(session, options, installation, batch, with_shortcuts=True)
            measured, without_shortcuts, differing = state.timings(), {}, set()
            if again := [file for file in full_suite.list_files_with_shortcuts(suite) if file in measured]:
                second = run_drawn_tests(session, options, installation, again, with_shortcuts=False)
                without_shortcuts, differing = second.timings(), find_differing_files(state, second)
            for failure in state.failures():
                if not session.stop_reason:
                    compare_with_stock(failure, folder)
            # A batch that is not stored runs again, so an interrupt loses no comparison.
            if state.stopped or session.stop_reason:
                return
            measured = {file: timings for file, timings in measured.items() if file not in differing}
            for file, timings in measured.items():
                is_serial = file.removesuffix(".py") in serial
                files[file] = entry(file, timings, without_shortcuts.get(file), suite.rules[file], is_serial)
            ship(measured)
            quickest = min(quickest, cold_start(session))  # The quickest start favours run_test.py.
            full_suite.write_sample(files, selected=len(suite.default_files), cold_start=quickest)
            print(f"{batch[-1]}: {dict(Counter(result.outcome for result in state.results.values()))}", flush=True)


def main(folder):
    full_suite.run_offline(__name__, folder, os.environ.get("FILES", "*"))


if __name__ == "__main__":
    sample(*sys.argv[1:])
