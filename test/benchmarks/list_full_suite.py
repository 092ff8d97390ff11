"""Lists every file of the reference's whole suite, and names those with other tests than run_test.py would run."""

import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from easybuild.teststep.attempt import preview_run
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.local import build_python_target
from test.benchmarks import full_suite
from test.faults.copies import reference
from test.suites.healthy import memory_mb
from test.support import stock_runner


def our_listing(folder, pattern):
    """The tests of each file that is not handed over to run_test.py."""
    with Session(build_python_target(str(reference().python))) as session:
        options, installation, files = full_suite.examined(session, folder, pattern)
        files = [file for file in files if not installation.suites[-1].rules[file].driver]
        state = preview_run(session, full_suite.only(options, files), installation, Progress()).state
    for result in state.results.values():
        print(result.outcome, result.id, result.message[:200])
    return {file: set(state.planned.get(("tests", file), ())) for file in files}


def stock_listing(tests, file):
    """Start the file as run_test.py does, but only to collect."""
    arguments = ["-bb", file, "--shard-id=1", "--num-shards=1", "-p", "no:xdist", "--use-pytest", "--collect-only"]
    output = stock_runner.timed(reference(), tests, *arguments, "--verbosity=-1")[1]
    return set(re.findall(rf"^(?:\S*/)?{re.escape(Path(file).name)}::(.+)$", output, re.M))


def with_peak_memory(work):
    done, peaks = threading.Event(), [0]

    def watch():
        while not done.wait(2):
            peaks.append(memory_mb(os.getpid()))

    threading.Thread(target=watch, daemon=True).start()
    result = work()
    done.set()
    return result, max(peaks)


def compare(folder, pattern="*"):
    start = time.monotonic()
    ours, peak = with_peak_memory(lambda: our_listing(Path(folder), pattern))
    print(f"{len(ours)} files, {sum(map(len, ours.values()))} tests, {time.monotonic() - start:.0f} s, {peak:.0f} MB")
    tests = stock_runner.own_tree(reference(), Path(folder, "stock"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for file, theirs in zip(ours, pool.map(lambda file: stock_listing(tests, file), ours)):
            for what, names in (("lost", theirs - ours[file]), ("more", ours[file] - theirs)):
                if names:
                    print(f"{file}: {len(names)} {what} beside run_test.py's {len(theirs)}, such as {min(names)}")


def main(folder):
    full_suite.run_offline(__name__, folder, os.environ.get("FILES", "*"))


if __name__ == "__main__":
    compare(*sys.argv[1:])
