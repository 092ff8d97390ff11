import pytest

from easybuild.teststep.lists.model import OWN_MACHINE
from easybuild.teststep.planning.slices import (
    Demand,
    Slice,
    choose_early_files,
    separate_long_tests,
    sort_longest_first,
)
from easybuild.teststep.planning.timings import FileTimings

SECONDS = {"quick": 1, "long": 50, "brief": 2, "longer": 60}
TIMINGS = FileTimings(0.5, {name: (seconds, 0) for name, seconds in SECONDS.items()})


def parts(slots, others=0, **options):
    other = Slice("g", "other", FileTimings(others))
    work = Slice("g", "f", TIMINGS, tests=tuple(SECONDS), **options)
    return [each.tests for each in separate_long_tests([work, other], slots) if each.file == "f"]


def test_long_tests_start_in_processes_of_their_own():
    assert parts(16) == [("long",), ("longer",), ("quick", "brief")]


@pytest.mark.parametrize(
    "options",
    [
        {"slots": 1},
        {"slots": 16, "others": 100_000},
        {"slots": 16, "splittable": False},
        {"slots": 16, "demand": Demand(lock="ports")},
        {"slots": 16, "demand": Demand(exclusive=OWN_MACHINE)},
    ],
)
def test_a_file_stays_whole_where_that_gains_nothing(options):
    assert parts(**options) == [tuple(SECONDS)]


def test_a_slice_that_needs_all_workers_starts_while_they_are_free():
    long, wide = Slice("g", "long", FileTimings(60)), Slice("g", "wide", FileTimings(1), Demand(slots=2))
    assert sort_longest_first([long, wide], None, slots=2) == [wide, long]
    assert sort_longest_first([long, wide], None, slots=16) == [long, wide]


@pytest.mark.parametrize(
    "slots, order", [(2, ["large", "long", "other", "small"]), (16, ["long", "other", "large", "small"])]
)
def test_a_file_whose_process_waits_with_much_memory_runs_early_if_the_longest_has_time(slots, order):
    files = [
        Slice("g", file, FileTimings(each)) for file, each in {"long": 60, "other": 59, "large": 9, "small": 8}.items()
    ]
    early = choose_early_files(files, {"large": 200, "small": 10}, slots)
    assert [each.file for each in sort_longest_first(files, None, early_files=early)] == order


def test_a_few_quick_tests_do_not_put_a_large_file_last():
    names = [f"test_{number}" for number in range(100)]

    def file(name, timed, seconds):
        return Slice("g", name, FileTimings(0.1, dict.fromkeys(names[:timed], (seconds, 0))), tests=names)

    files = [file("quick", 90, 0.01), file("known", 100, 0.05), file("sampled", 1, 0.01), file("slow", 1, 2.0)]
    assert [each.file for each in sort_longest_first(files, None)] == ["slow", "sampled", "known", "quick"]
    assert files[-1].seconds == pytest.approx(200.1)
