"""How soon `--fail-fast` gives its verdict on a broken installation, beside a Python that only imports torch."""

import os
import statistics
import subprocess
import time

from test.faults import history, routines
from test.faults.copies import fresh_copy, run_python
from test.support.standin import EB_PYTORCH

ROUNDS = 7


def wrong_product(copy):
    copy.preload(routines.library())
    copy.environment["FAULT_ROUTINE"] = "sgemm_"


FAULTS = {
    "a second OpenMP runtime": history.second_runtime,
    "no vector kernels": history.without_vectors,
    "a wrong sgemm": wrong_product,
}


def importing(copy):
    start = time.monotonic()
    run_python(copy, "-c", "import torch")
    return time.monotonic() - start


def failing(copy, folder):
    """The seconds until the verdict is printed, and until the cause is found and the reports are written."""
    options = ["--python", copy.installation.python, "--fail-fast", "--output-dir", folder, "--timings", folder]
    command, start = [*EB_PYTORCH, "run-test-suite", "--mode", "minimal", *options], time.monotonic()
    with subprocess.Popen(command, env={**os.environ, **copy.environment}, stdout=subprocess.PIPE, text=True) as run:
        (verdict,) = [time.monotonic() - start for line in run.stdout if "verdict is failed" in line]
    return verdict, time.monotonic() - start


def main(folder):
    for name, spoil in FAULTS.items():
        with fresh_copy() as copy:
            spoil(copy)
            rounds = [(importing(copy), *failing(copy, folder / f"{name} {turn}")) for turn in range(ROUNDS)]
        alone, verdict, end = map(statistics.median, zip(*rounds))
        times = f"import {alone:.1f} s, verdict {verdict:.1f} s, cause and reports {end:.1f} s"
        ratios = [verdict / alone for alone, verdict, _ in rounds]
        spread = f"{statistics.median(ratios):.2f} imports ({min(ratios):.2f} to {max(ratios):.2f}; goal: 2)"
        print(f"{name}: {times}; {spread}", flush=True)
