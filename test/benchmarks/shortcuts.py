"""Runs files of the reference with and without warm ranks or shared headers, and compares times and outcomes.

FILES=GLOB selects files, of which the COUNT longest run. TESTS=N draws that many tests of each. With STORE=1, the share
of the time that is left goes into the sample for simulate.py. No test is run again, so every failure counts.
"""

import dataclasses
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest import mock

from easybuild.teststep.attempt import run_attempt
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.local import build_python_target
from test.benchmarks import full_suite
from test.faults.copies import reference

TIMEOUT = 120


class Measured(NamedTuple):
    seconds: float
    in_tests: float
    outcomes: dict


def choose_files(files, sample):
    longest = sorted(
        sample.keys() & files, key=lambda file: (-sample[file]["tests"] * fmean(sample[file]["seconds"] or [0]), file)
    )
    return longest[: int(os.environ.get("COUNT", 42))]


def draw_tests(_plan, _group, file, names):
    names = list(names)
    drawn = random.Random(file).sample(sorted(names), min(len(names), int(os.environ.get("TESTS", len(names)))))
    return [name for name in names if name in drawn]


def run_file(session, options, installation, file, is_fast, select=draw_tests):
    suite = installation.suites[-1]
    driver = suite.driver if is_fast else dataclasses.replace(suite.driver, shortcuts={})
    installation = dataclasses.replace(installation, suites=[dataclasses.replace(suite, driver=driver, retry=False)])
    options = full_suite.only(dataclasses.replace(options, output_dir=options.output_dir / str(is_fast)), [file])
    groups = (dataclasses.replace(options.test_list.groups[0], timeout=TIMEOUT),)
    options = dataclasses.replace(options, test_list=dataclasses.replace(options.test_list, groups=groups))
    start = time.monotonic()
    with mock.patch.object(Plan, "select_tests", select):
        results = run_attempt(session, options, installation, Progress(lambda _line: None)).state.results
    outcomes = {test: result.outcome for test, result in results.items()}
    return Measured(time.monotonic() - start, sum(result.seconds for result in results.values()), outcomes)


def compare(folder, pattern):
    sample, all_fast, all_slow = full_suite.read_sample(), [], []
    with Session(build_python_target(str(reference().python))) as session:
        options, installation, files = full_suite.examined(session, Path(folder), pattern)
        suite = installation.suites[-1]
        suite.driver.warm_up(session, 1)
        files = [file for file in files if file in suite.driver.shortcuts and not suite.rules[file].driver]
        for file in choose_files(files, sample["files"]):
            fast, slow = (run_file(session, options, installation, file, is_fast) for is_fast in (True, False))
            print(f"{file}: {slow.seconds:.1f} s without, {fast.seconds:.1f} s with, {count_outcomes([fast])}")
            for test in sorted({*fast.outcomes, *slow.outcomes}):
                if fast.outcomes.get(test) != slow.outcomes.get(test):
                    print(f"  DIFFERS {test}: {slow.outcomes.get(test)} without, {fast.outcomes.get(test)} with")
            sys.stdout.flush()
            all_fast.append(fast)
            all_slow.append(slow)
            # A hang, or tests that only skip, say nothing about the others.
            if os.environ.get("STORE") and slow.in_tests > 1 and "timeout" not in count_outcomes([fast, slow]):
                sample["files"][file]["share_with_shortcuts"] = round(fast.in_tests / slow.in_tests, 2)
                full_suite.write_sample(**sample)
    with_them, without = (sum(run.seconds for run in runs) for runs in (all_fast, all_slow))
    print(f"without: {without:.0f} s, {count_outcomes(all_slow)}")
    print(f"with: {with_them:.0f} s, {count_outcomes(all_fast)}; {without / with_them:.1f} times as fast")


def count_outcomes(runs):
    return dict(Counter(outcome for run in runs for outcome in run.outcomes.values()))


def main(folder):
    full_suite.run_offline(__name__, folder, os.environ.get("FILES", "distributed/*"))


if __name__ == "__main__":
    compare(*sys.argv[1:])
