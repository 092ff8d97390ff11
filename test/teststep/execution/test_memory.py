from dataclasses import replace
from unittest import mock

from easybuild.teststep.history import write_snapshot
from easybuild.teststep.planning.timings import FileTimings
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.torchtools import cli

HUNGRY = """
def test_x():
    data = b"x" * (500 << 20)
    note("holds {0}")
    time.sleep(3)
    note("frees {0}")
"""


def run_with_memory(suite, megabytes, *arguments):
    small = replace(detect_hardware(), memory_mb=megabytes, free_memory_mb=megabytes)
    with mock.patch("easybuild.teststep.packages.examine.detect_hardware", return_value=small):
        return cli.main(suite.arguments("--jobs", 2, *arguments))


def test_tests_known_to_be_large_do_not_start_together(suite):
    for name in "ab":
        suite.write(f"test_{name}.py", HUNGRY.format(name).replace("sleep(3)", "sleep(0.5)"))
    timings = suite.folder / "timings.json.gz"
    write_snapshot(timings, {f"test_{name}.py": FileTimings(0.1, {"test_x": (1, 6000)}) for name in "ab"})
    assert run_with_memory(suite, 10_000, "--timings", timings) == 0
    assert [note.split()[0] for note in suite.notes()] == ["holds", "frees", "holds", "frees"]


def test_tests_that_turn_out_too_large_together_run_one_after_the_other(suite):
    for name in "ab":
        suite.write(f"test_{name}.py", HUNGRY.format(name))
    timings = suite.folder / "timings.json.gz"
    write_snapshot(timings, {f"test_{name}.py": FileTimings(0.1, {"test_x": (1, 50)}) for name in "ab"})
    assert run_with_memory(suite, 900, "--timings", timings) == 0
    assert [note.split()[0] for note in suite.notes()][-3:] == ["frees", "holds", "frees"]


def test_a_test_that_was_too_large_for_this_machine_is_not_run(suite):
    suite.write("test_a.py", "def test_small(): pass\ndef test_large(): assert False")
    timings = suite.folder / "timings.json.gz"
    write_snapshot(timings, {"test_a.py": FileTimings(0.1, {"test_large": (1, 6000)})})
    assert run_with_memory(suite, 4000, "--timings", timings) == 3
    assert run_with_memory(suite, 10_000, "--timings", timings, "--resume") == 1
