"""The watcher on the real reference, with faults that no change of the environment takes away."""

import pytest

from easybuild.torchtools.builds.probe import SCRIPTS
from test.faults import causes, operators, routines, runs
from test.faults.copies import Copy, fresh_copy, reference, run_python


def causes_of(copy, *tests):
    options = [word for test in tests for word in ("--only", test)]
    return runs.run_suite(copy, "--jobs", "1", *options, experiments=True)


def test_a_wrong_routine_takes_the_operators_that_it_or_their_reference_stands_on():
    with fresh_copy() as copy:
        copy.preload(routines.library())
        copy.hide_preloads()
        copy.environment["FAULT_ROUTINE"] = "dgemm_"
        rows = (f"checks/test_operators::test_common_layouts[{row}]" for row in ("mm", "upsample_nearest2d", "conv2d"))
        report = causes_of(copy, *rows, "checks/test_linalg::test_blocked[svd]")
    (cause,) = report["causes"]
    assert (cause["summary"], len(cause["tests"])) == ("Double-precision matrix products are wrong (dgemm).", 4)


@pytest.mark.slow
def test_a_wrong_operator_is_named_in_pytorchs_own_tests_and_its_blas_is_not_accused():
    with fresh_copy() as copy:
        copy.load_with_torch(operators.library())
        copy.environment["FAULT_OPERATOR"] = "aten::addmv 0 Float contiguous wrong"
        report = causes_of(copy, "test_linalg::*::test_addmv_cpu_float32")
    judgement = causes.judge(report, r"\AThe operator addmv gives wrong results")
    assert judgement.is_named, judgement.text


# The shim reads its variable once per routine, at the first call, and importing NumPy would call cblas_sdot.
EACH_ROUTINE = """
import os, sys
sys.modules["numpy"] = None
sys.path.append(sys.argv[1])
from scripts import routines
for name, routine in routines.ROUTINES.items():
    for letter in routine.letters:
        symbol, results = routines.symbol_of(letter, name), []
        for spoiled in ("", symbol):
            os.environ["FAULT_ROUTINE"] = spoiled
            results.append(os.waitpid(os.fork() or os._exit(bool(routines.find_error(letter, name))), 0)[1] > 0)
        print(symbol, *results)
"""


def test_each_routine_is_right_on_the_reference_and_wrong_once_spoiled():
    copy = Copy(reference(), {"LD_PRELOAD": str(routines.library()), "OPENBLAS_NUM_THREADS": "1"})
    rows = [line.split() for line in run_python(copy, "-c", EACH_ROUTINE, SCRIPTS.parent).splitlines()]
    assert [symbol for symbol, unharmed, _ in rows if unharmed == "True"] == []
    bound = {name for name in routines.bound() if not name.startswith("Sleef_")}
    assert bound - {symbol for symbol, _, spoiled in rows if spoiled == "True"} == set()
