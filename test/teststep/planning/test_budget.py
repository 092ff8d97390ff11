import re

from easybuild.teststep.history import write_snapshot
from easybuild.teststep.planning.budget import Cost, choose_fitting
from easybuild.teststep.planning.timings import FileTimings
from test.support.simulated import HANGS, Fault, SimulatedSuite

THREE_GROUPS = """
groups:
  - {name: long, tests: [test_long]}
  - {name: short, tests: [test_short]}
  - {name: must, tests: [test_required], required: true}
"""
SECONDS = {"test_long.py": 1000, "test_short.py": 1, "test_required.py": 1}


def test_a_group_that_is_too_long_is_left_out_so_that_later_ones_fit():
    costs = {"a": Cost(40, 1), "huge": Cost(500, 1), "one_long_test": Cost(70, 70), "b": Cost(60, 1), "c": Cost(30, 1)}
    assert choose_fitting(costs, seconds=60, workers=2) == ["a", "b"]


def write_timings(folder):
    path = folder / "timings.json.gz"
    write_snapshot(path, {file: FileTimings(0.1, {"test_x": (each, 50)}, 1) for file, each in SECONDS.items()})
    return path


def test_the_printed_plan_says_what_does_not_fit(suite):
    for file in SECONDS:
        suite.write(file, "def test_x(): note('ran')")
    suite.list(THREE_GROUPS)
    plan = suite.run("--list", "--max-time", "1m", "--jobs", 1, "--timings", write_timings(suite.folder))
    assert plan.code == 0, plan.output
    assert suite.notes() == []
    assert not suite.out.exists()
    assert "16m41s  does not fit" in plan.output
    # The estimate has each file's start as measured just now, so only its bounds are known.
    assert 2 < float(re.search(r"Estimated time: ([0-9.]+)s for 2 tests", plan.output)[1]) < 60


def test_the_plan_takes_required_groups_first_then_what_fits(tmp_path):
    suite = SimulatedSuite(tmp_path, {file: ["test_x"] for file in SECONDS})
    done = suite.run(THREE_GROUPS, write_timings(tmp_path), max_time=60, fault=Fault("test_long.py", "test_x", HANGS))
    assert suite.started == ["test_required.py", "test_short.py", "test_long.py"]
    assert done.code == 3, done.output
    assert done.report["stopped"] == "time limit"
    assert done.outcomes["test_long.py::test_x"] == "not-run"
    assert "Not run:\n  test_long.py (1)" in done.output


def test_a_sample_of_a_files_tests_gives_the_estimate_for_the_others(tmp_path):
    timed = {"test_quick.py": {"test_x": (2.0, 50), "test_y": (2.0, 50)}, "test_slow.py": {"test_x": (3.0, 50)}}
    write_snapshot(tmp_path / "sample.gz", {file: FileTimings(0.1, tests, 6) for file, tests in timed.items()})
    suite = SimulatedSuite(tmp_path, {file: [f"test_{letter}" for letter in "xyzuvw"] for file in timed})
    suite.run(timings=tmp_path / "sample.gz")
    assert suite.started == ["test_slow.py"] * 6 + ["test_quick.py"] * 6


def test_required_groups_go_first_without_a_time_limit_too(tmp_path):
    suite = SimulatedSuite(tmp_path, {file: ["test_x"] for file in SECONDS})
    suite.run(THREE_GROUPS, write_timings(tmp_path))
    assert suite.started == ["test_required.py", "test_long.py", "test_short.py"]


def test_a_required_group_that_does_not_finish_fails(suite):
    suite.write("test_a.py", "def test_x(): pass\ndef test_y(): time.sleep(1000)")
    suite.list("groups: [{name: must, tests: [test_a], required: true}]")
    done = suite.run("--max-time", "3s")
    assert done.code == 1
    assert done.report["stopped"] == "time limit"
    assert "required group(s) not finished: must" in done.report["reasons"]


def test_history_puts_the_longest_first_and_names_the_slowest(tmp_path):
    suite = SimulatedSuite(tmp_path, {f"test_{name}.py": ["test_x"] for name in "abc"})
    first = suite.run(seconds={"test_b.py": 8.0})
    assert suite.started[0] == "test_a.py"
    suite.run()
    assert suite.started[0] == "test_b.py"

    assert first.report["exclude_slowest"].startswith('exclude:\n  - "test_b.py::test_x"')
    suite.tests["test_d.py"] = ["test_new"]
    done = suite.run("groups: [{name: all, tests: ['*']}]\n" + first.report["exclude_slowest"])
    assert done.outcomes == {"test_d.py::test_new": "passed"}


def test_a_real_run_measures_time_and_memory_and_keeps_a_history(suite):
    suite.write("test_a.py", "def test_x(): time.sleep(0.2)")
    suite.write("test_b.py", "def test_x(): assert b'x' * (300 << 20)")
    tests = suite.run("--jobs", 1).tests
    assert tests["test_a.py::test_x"]["seconds"] >= 0.2
    assert tests["test_b.py::test_x"]["memory_mb"] > 300 > tests["test_a.py::test_x"]["memory_mb"]
    assert list((suite.folder / "timings").rglob("*.json.gz"))
