import json
import re

from easybuild.teststep.history import write_snapshot
from easybuild.teststep.planning.budget import Cost, fitting
from easybuild.teststep.planning.timings import FileTimings


def test_a_group_that_is_too_long_is_left_out_so_that_later_ones_fit():
    costs = {"a": Cost(40, 1), "huge": Cost(500, 1), "one_long_test": Cost(70, 70), "b": Cost(60, 1), "c": Cost(30, 1)}
    assert fitting(costs, seconds=60, workers=2) == ["a", "b"]


def known_times(suite, **seconds):
    path = suite.folder / "timings.json.gz"
    write_snapshot(path, {f"{file}.py": FileTimings(0.1, {"test_x": (each, 50)}, 1) for file, each in seconds.items()})
    return path


def test_the_plan_takes_required_groups_first_then_what_fits(suite):
    for name in ("long", "short", "required"):
        suite.write(
            f"test_{name}.py", f"def test_x():\n    note('{name}')\n    time.sleep({1000 if name == 'long' else 0})"
        )
    suite.list(
        """
        groups:
          - {name: long, tests: [test_long]}
          - {name: short, tests: [test_short]}
          - {name: must, tests: [test_required], required: true}
        """
    )
    options = ["--jobs", 1, "--timings", known_times(suite, test_long=1000, test_short=1, test_required=1)]
    plan = suite.run("--list", "--max-time", "1m", *options)
    assert plan.code == 0, plan.output
    assert suite.notes() == []
    assert not suite.out.exists()
    assert "16m41s  does not fit" in plan.output
    # The estimate has each file's start as measured just now, so only its bounds are known.
    assert 2 < float(re.search(r"Estimated time: ([0-9.]+)s for 2 tests", plan.output)[1]) < 60

    done = suite.run("--max-time", "30s", *options)
    assert suite.notes() == ["required", "short", "long"]
    assert done.code == 3, done.output
    assert done.report["stopped"] == "time limit"
    assert done.outcomes["test_long.py::test_x"] == "not-run"
    assert "Not run:\n  test_long.py (1)" in done.output


def test_a_sample_of_a_files_tests_gives_the_estimate_for_the_others(suite):
    for name in ("quick", "slow"):
        tests = "".join(f"def test_{letter}():\n    note('{name}')\n" for letter in "xyzuvw")
        suite.write(f"test_{name}.py", tests)
    timed = {"test_quick.py": {"test_x": (2.0, 50), "test_y": (2.0, 50)}, "test_slow.py": {"test_x": (3.0, 50)}}
    write_snapshot(suite.folder / "sample.gz", {file: FileTimings(0.1, tests, 6) for file, tests in timed.items()})
    suite.run("--jobs", 1, "--timings", suite.folder / "sample.gz")
    assert suite.notes() == ["slow"] * 6 + ["quick"] * 6


def test_required_groups_go_first_without_a_time_limit_too(suite):
    for name in ("long", "required"):
        suite.write(f"test_{name}.py", f"def test_x():\n    note('{name}')")
    suite.list("groups: [{name: long, tests: [test_long]}, {name: must, tests: [test_required], required: true}]")
    suite.run("--jobs", 1, "--timings", known_times(suite, test_long=1000, test_required=1))
    assert suite.notes() == ["required", "long"]


def test_a_required_group_that_does_not_finish_fails(suite):
    suite.write("test_a.py", "def test_x(): pass\ndef test_y(): time.sleep(1000)")
    suite.list("groups: [{name: must, tests: [test_a], required: true}]")
    done = suite.run("--max-time", "3s")
    assert done.code == 1
    assert "required group(s) not finished: must" in done.report["reasons"]


def test_history_puts_the_longest_first_and_names_the_slowest(suite):
    for name, seconds in (("a", 0), ("b", 8), ("c", 0)):
        suite.write(f"test_{name}.py", f"def test_x():\n    note('{name}')\n    time.sleep({seconds})")
    suite.write("test_d.py", "def test_x():\n    note('d')\n    assert b'x' * (300 << 20)")
    first = suite.run("--jobs", 1)
    assert first.tests["test_d.py::test_x"]["memory_mb"] > 300 > first.tests["test_a.py::test_x"]["memory_mb"]
    suite.run("--jobs", 1)
    assert suite.notes()[4] == "b"

    assert first.report["exclude_slowest"].startswith('exclude:\n  - "test_b.py::test_x"')
    suite.write("test_e.py", "def test_new(): pass")
    suite.list("groups: [{name: all, tests: ['*']}]\n" + first.report["exclude_slowest"])
    assert json.dumps(suite.run().outcomes) == '{"test_e.py::test_new": "passed"}'
