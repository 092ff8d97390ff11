"""Runs files of the reference with and without warm ranks or shared headers, and compares times and outcomes.

FILES=GLOB selects files, of which the COUNT longest run. TESTS=N draws that many tests of each. No test is run again,
so every failure counts.
"""

import os
import random
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from easybuild.teststep.processes.session import Session
from easybuild.teststep.targets.local import build_python_target
from test.benchmarks import full_suite
from test.faults.copies import reference

TIMEOUT = 120


class Measured(NamedTuple):
    seconds: float
    outcomes: dict


def choose_files(files):
    sample = full_suite.read_sample()["files"]
    seconds = {
        file: sample[file]["tests"] * fmean(sample[file].get("without_shortcuts") or [0])
        for file in sorted(sample.keys() & files)
    }
    return sorted(seconds, key=lambda file: -seconds[file])[: int(os.environ.get("COUNT", 42))]


def draw_tests(_plan, _group, file, names):
    names = list(names)
    drawn = random.Random(file).sample(sorted(names), min(len(names), int(os.environ.get("TESTS", len(names)))))
    return [name for name in names if name in drawn]


def run_file(session, options, installation, file, is_fast, select=draw_tests):
    start = time.monotonic()
    results = full_suite.run_files(session, options, installation, [file], is_fast, select, TIMEOUT).results
    return Measured(time.monotonic() - start, {test: result.outcome for test, result in results.items()})


def compare(folder, pattern):
    all_fast, all_slow = [], []
    with Session(build_python_target(str(reference().python))) as session:
        options, installation, files = full_suite.examined(session, Path(folder), pattern)
        suite = installation.suites[-1]
        suite.driver.warm_up(session, 1)
        for file in choose_files({*files} & {*full_suite.list_files_with_shortcuts(suite)}):
            fast, slow = (run_file(session, options, installation, file, is_fast) for is_fast in (True, False))
            print(f"{file}: {slow.seconds:.1f} s without, {fast.seconds:.1f} s with, {count_outcomes([fast])}")
            for test in sorted({*fast.outcomes, *slow.outcomes}):
                if fast.outcomes.get(test) != slow.outcomes.get(test):
                    print(f"  DIFFERS {test}: {slow.outcomes.get(test)} without, {fast.outcomes.get(test)} with")
            sys.stdout.flush()
            all_fast.append(fast)
            all_slow.append(slow)
    with_them, without = (sum(run.seconds for run in runs) for runs in (all_fast, all_slow))
    print(f"without: {without:.0f} s, {count_outcomes(all_slow)}")
    print(f"with: {with_them:.0f} s, {count_outcomes(all_fast)}; {without / with_them:.1f} times as fast")


def count_outcomes(runs):
    return dict(Counter(outcome for run in runs for outcome in run.outcomes.values()))


def main(folder):
    full_suite.run_offline(__name__, folder, os.environ.get("FILES", "distributed/*"))


if __name__ == "__main__":
    compare(*sys.argv[1:])
