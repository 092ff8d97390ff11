"""Runs a seeded 1% of each file of the reference's whole suite, for simulate.py and the shipped timings.

Use an idle machine. The files that go to run_test.py run whole, or one part if they run in parts. Each failure
is compared with run_test.py. Files that are in the stored sample do not run again, so remove it to start afresh.
"""

import dataclasses
import math
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from easybuild.teststep.attempt import run_attempt
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.local import build_python_target
from easybuild.torchtools.suites import run_test_driver, upstream
from test.benchmarks import full_suite
from test.benchmarks.ship_timings import ship
from test.faults.copies import reference
from test.support import stock_runner

SHARE = 0.01
FILES_PER_RUN = 24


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


def entry(file, timings, rules, serial):
    return {
        "tests": timings.count,
        "startup": timings.startup,
        "seconds": [
            round(seconds, 3)
            for name, (seconds, _) in timings.tests.items()
            if name.startswith("<") == bool(rules.driver)
        ],
        "parts": run_test_driver.PARTS.get(file, 1) if rules.driver else 0,
        "serial": serial,
        "handling": {key: getattr(rules, key) for key in ("cpus", "lock", "divisible", "process_per_test")},
    }


def sample(folder, pattern="*"):
    stored = full_suite.read_sample()
    files, quickest = stored["files"], stored.get("cold_start", math.inf)
    with Session(build_python_target(str(reference().python))) as session:
        options, installation, due = full_suite.examined(session, Path(folder), pattern)
        suite = installation.suites[-1]
        serial = upstream.ask_runner(session, suite.root).serial
        fine_parts = dict.fromkeys(run_test_driver.PARTS, full_suite.FINE_PARTS)
        # The times also stand for those of run_test.py. shortcuts.py measures what the shortcuts save.
        driver = dataclasses.replace(suite.driver, shortcuts={})
        installation = dataclasses.replace(
            installation, suites=[dataclasses.replace(suite, driver=driver, retry=False)]
        )
        due = [file for file in due if file not in files]
        for batch in (due[first : first + FILES_PER_RUN] for first in range(0, len(due), FILES_PER_RUN)):
            with (
                mock.patch.object(Plan, "select_tests", drawn_tests),
                mock.patch.dict(run_test_driver.PARTS, fine_parts),
            ):
                state = run_attempt(session, full_suite.only(options, batch), installation, Progress()).state
            for failure in state.failures():
                if not session.stop_reason:
                    compare_with_stock(failure, folder)
            # A batch that is not stored runs again, so an interrupt loses no comparison.
            if state.stopped or session.stop_reason:
                return
            for file, timings in state.timings().items():
                files[file] = entry(file, timings, suite.rules[file], file.removesuffix(".py") in serial)
            ship(state.timings())
            quickest = min(quickest, cold_start(session))  # The quickest start favours run_test.py.
            full_suite.write_sample(files, selected=len(suite.default_files), cold_start=quickest)


def main(folder):
    full_suite.run_offline(__name__, folder, os.environ.get("FILES", "*"))


if __name__ == "__main__":
    sample(*sys.argv[1:])
