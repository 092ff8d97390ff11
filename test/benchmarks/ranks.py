"""Runs distributed files of the reference with warm ranks and with `spawn`, and compares times and outcomes.

FILES=GLOB selects files, and TESTS=N draws that many tests of each. Nothing is run again, so every failure counts.
"""

import dataclasses
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from easybuild.teststep.attempt import run_attempt
from easybuild.teststep.drivers._forked import WarmSpawn
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.local import build_python_target
from test.benchmarks import full_suite
from test.faults.copies import reference

COUNT, TIMEOUT = 42, 120
# A test that took longer in the stored sample has started ranks.
LEAST_SECONDS = 3


def choose_files(warm_files):
    """Return the files with the most tests, of those whose sampled tests have started ranks."""
    sample = full_suite.read_sample()["files"]
    with_ranks = [file for file in warm_files if max(sample[file]["seconds"], default=0) > LEAST_SECONDS]
    return sorted(sorted(with_ranks, key=lambda file: (-sample[file]["tests"], file))[:COUNT])


def draw_tests(_plan, _group, file, names):
    names = list(names)
    drawn = random.Random(file).sample(sorted(names), min(len(names), int(os.environ.get("TESTS", len(names)))))
    return [name for name in names if name in drawn]


def run_file(session, options, installation, file, is_warm):
    """Return the seconds and the outcomes."""
    suite = installation.suites[-1]
    driver = suite.driver if is_warm else dataclasses.replace(suite.driver, warm_spawn=WarmSpawn())
    installation = dataclasses.replace(installation, suites=[dataclasses.replace(suite, driver=driver, retry=False)])
    options = full_suite.only(dataclasses.replace(options, output_dir=options.output_dir / str(is_warm)), [file])
    groups = (dataclasses.replace(options.test_list.groups[0], timeout=TIMEOUT),)
    options = dataclasses.replace(options, test_list=dataclasses.replace(options.test_list, groups=groups))
    start = time.monotonic()
    with mock.patch.object(Plan, "select_tests", draw_tests):
        state = run_attempt(session, options, installation, Progress(lambda _line: None)).state
    return time.monotonic() - start, {test: result.outcome for test, result in state.results.items()}


def compare(folder, pattern):
    seconds, counts = Counter(), {False: Counter(), True: Counter()}
    with Session(build_python_target(str(reference().python))) as session:
        options, installation, files = full_suite.examined(session, Path(folder), pattern)
        suite = installation.suites[-1]
        suite.driver.warm_up(session, 1)
        for file in choose_files(suite.driver.warm_spawn.files & set(files)):
            (warm_seconds, warm), (cold_seconds, cold) = (
                run_file(session, options, installation, file, is_warm) for is_warm in (True, False)
            )
            seconds.update(warm=warm_seconds, cold=cold_seconds)
            counts[True].update(warm.values())
            counts[False].update(cold.values())
            print(f"{file}: {cold_seconds:.1f} s with spawn, {warm_seconds:.1f} s warm, {dict(Counter(warm.values()))}")
            for test in sorted(test for test in {*cold, *warm} if cold.get(test) != warm.get(test)):
                print(f"  DIFFERS {test}: {cold.get(test)} with spawn, {warm.get(test)} warm")
            sys.stdout.flush()
    print(f"spawn: {seconds['cold']:.0f} s, {dict(counts[False])}")
    print(f"warm: {seconds['warm']:.0f} s, {dict(counts[True])}; {seconds['cold'] / seconds['warm']:.1f} times as fast")


def main(folder):
    full_suite.run_offline(__name__, folder, os.environ.get("FILES", "distributed/*"))


if __name__ == "__main__":
    compare(*sys.argv[1:])
