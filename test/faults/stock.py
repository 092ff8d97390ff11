"""Usage: python -m test.faults.stock. One copy with several real faults, under the stock step's command and minimal.

The whole suite takes a day, so run_test.py gets the files that are closest to these faults.
"""

import collections
import tempfile
from pathlib import Path

from easybuild.easyblocks.p.pytorch import EB_PyTorch
from test.faults import history, runs
from test.faults.copies import fresh_copy
from test.support import stock_runner

# None hides another, as a missing feature would by making tests skip. With 'no threading', test_torch hangs.
FAULTS = (
    "sign of contiguous uint8",
    "a second runtime",
    "a BLAS of plain loops",
    "no vector kernels",
    "CUDA's stubs in an RPATH",
    "a library that is loaded late does not resolve",
)
FILES = ("test_unary_ufuncs", "test_linalg", "test_torch", "test_openmp")


def main():
    breaking = {case.name: case.apply for case in history.CASES}
    with fresh_copy() as copy, tempfile.TemporaryDirectory() as folder:
        for name in FAULTS:
            breaking[name](copy)
        seconds, outcomes = stock_runner.run_test(copy.installation, Path(folder, "stock"), FILES, **copy.environment)
        failed = sorted(test for test, outcome in outcomes.items() if outcome in runs.FAILURES)
        allowed = EB_PyTorch.extra_options()["max_failed_tests"][0]
        print(f"run_test.py, {seconds:.0f} s: {dict(collections.Counter(outcomes.values()))}", *failed, sep="\n    ")
        print(f"The stock step allows {allowed} failures, and {'rejects' if len(failed) > allowed else 'accepts'} this")
        report = runs.run_suite(copy, "--mode", "minimal")
        failed = [test["id"] for test in runs.failures(report)]
        print(f"minimal, {report['seconds']:.0f} s: {report['verdict']}", *failed, sep="\n    ")


if __name__ == "__main__":
    main()
