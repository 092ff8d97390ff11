"""Tests of shipped lists start while other files are still being listed."""

from dataclasses import replace

import pytest

from easybuild.teststep.lists.loader import build_list
from easybuild.teststep.packages.examine import Request
from easybuild.teststep.planning.options import Options
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.run import run_tests
from easybuild.teststep.targets.local import build_python_target
from easybuild.torchtools.suites import expectations
from easybuild.torchtools.suites.adapter import PyTorch

SLOW_TO_LIST = """
    end = time.monotonic() + {seconds}
    while not (HERE / "notes").exists() and time.monotonic() < end:
        time.sleep(0.05)
    note("listed")
    def test_x(): note("slow")
"""


def run(suite, shipped, required):
    suite.write("test_quick.py", "def test_x(): note('quick')")
    test_list = build_list(["test_slow"], "")
    slow = replace(test_list.groups[0], name="slow", shipped=shipped, required=required)
    quick = replace(build_list(["test_quick"], "").groups[0], name="quick", shipped=True)
    expected = expectations.build_default()
    options = Options("full", replace(test_list, groups=(slow, quick)), suite.out, jobs=2, expectations=expected)
    finished = run_tests(Request(PyTorch(), build_python_target(str(suite.python)), options, suite.tests), Progress())
    assert finished.verdict.name == "passed"
    assert list(finished.state.warnings) == []
    return suite.notes()


def test_a_worker_does_not_wait_for_a_file_that_is_slow_to_list(suite):
    suite.write("test_slow.py", SLOW_TO_LIST.format(seconds=120))
    assert run(suite, shipped=True, required=False) == ["quick", "listed", "slow"]


@pytest.mark.parametrize("shipped, required", [(True, True), (False, False)], ids=["required", "a user's"])
def test_it_waits_for_a_group_that_has_to_be_known_first(suite, shipped, required):
    suite.write("test_slow.py", SLOW_TO_LIST.format(seconds=2))
    notes = run(suite, shipped, required)
    assert notes[0] == "listed"
    assert sorted(notes[1:]) == ["quick", "slow"]
