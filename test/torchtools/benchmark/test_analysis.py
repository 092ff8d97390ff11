"""From given times to the verdict, the text and the page."""

import json
import math

import pytest

from easybuild.torchtools.benchmark.analysis import analyse, find_undecided
from easybuild.torchtools.benchmark.page import as_html
from easybuild.torchtools.benchmark.schedule import Candidate
from easybuild.torchtools.benchmark.tables import as_text, format_rate, format_time
from easybuild.torchtools.benchmark.workloads import Workload
from easybuild.torchtools.builds.build import Build
from easybuild.torchtools.builds.installed import InstalledBuild
from test.support.browser import evaluate

STEADY = [1.0, 1.01, 0.99, 1.0, 1.02, 0.98]
CONDITIONS = {
    "rounds": 6, "further_rounds": 0, "seconds": 60, "threads": 2, "cpus": [0, 1], "nodes": 1, "others_share": 0.0,
    "hardware": {"processor": "Chip", "gpus": []},
}  # fmt: skip


def taking(seconds):
    return [seconds * noise for noise in reversed(STEADY)]


def candidate(label, build=None, deviation=0.0, **outcomes):
    """An outcome is a list of times, or a problem."""
    made = Candidate(label, ("--python", f"<{label}>"), InstalledBuild(build or Build(), "torch"))
    for name, outcome in outcomes.items():
        if isinstance(outcome, dict):
            made.add(name, outcome)
            continue
        for seconds in outcome:
            made.add(
                name, {"rows": {name: {"seconds": seconds, "amount": 4e9, "unit": "FLOP", "deviation": deviation}}}
            )
    return made


def report_of(*candidates, **options):
    names = dict.fromkeys([*candidates[0].results, *candidates[0].problems])
    workloads = [Workload(name, "gemm", tolerance=1e-3) for name in names]
    return json.loads(json.dumps({**analyse(workloads, candidates, **options), **CONDITIONS}, allow_nan=False))


@pytest.fixture
def mixed():
    source = Build(blas="OpenBLAS", compiler="GCC 14", features=("GLOO", "XNNPACK"))
    wheel = Build(blas="MKL", compiler="GCC 14", features=("GLOO",))
    return report_of(
        candidate("A", wheel, slow=STEADY, same=STEADY, fast=STEADY),
        candidate("B", source, slow=taking(4), same=taking(1), fast=taking(0.5)),
        fail_below=0.8,
    )


def test_ratios_are_speeds_relative_to_the_first_target(mixed):
    figures = {row["name"]: row["targets"]["B"] for row in mixed["results"]}
    assert {name: (round(each["ratio"], 3), each["verdict"]) for name, each in figures.items()} == {
        "slow": (0.25, "slower"),
        "same": (1, "no difference"),
        "fast": (2, "faster"),
    }
    assert figures["slow"]["median"] == 4
    assert figures["slow"]["rate"] == 1e9
    assert mixed["overall"]["B"]["ratio"] == pytest.approx(0.5 ** (1 / 3))
    assert mixed["verdict"] == "failed"
    assert mixed["reasons"] == ["slow on B is at 0.25, below 0.8"]


def test_the_text_shows_the_figures_and_what_differs(mixed):
    lines = [" ".join(line.split()) for line in as_text(mixed).splitlines()]
    assert "slow 1.00 s 4.00 GFLOP/s 4.00 s 1.00 GFLOP/s 0.25 0.24 to 0.26 slower" in lines
    assert {"BLAS MKL OpenBLAS", "Only built with - XNNPACK", "The targets computed the same results."} <= set(lines)
    assert "Compiler GCC 14 GCC 14" not in lines
    assert "busy machine" not in as_text(mixed)
    assert "busy machine" in as_text({**mixed, "others_share": 0.3})
    assert "busy machine" in as_html({**mixed, "others_share": 0.3}).partition("<svg")[0]


def test_the_chart_puts_each_ratio_where_it_belongs(mixed, tmp_path):
    page = tmp_path / "benchmark.html"
    page.write_text(as_html(mixed), encoding="utf-8")
    script = """
        const middle = shape => { const box = shape.getBoundingClientRect(); return box.x + box.width / 2; };
        const shapes = document.querySelectorAll('line.same, line.gate, g circle');
        return JSON.stringify([[...shapes].map(middle), document.querySelector('code').textContent.length]);
    """
    (one, gate, slow, same, fast, _), length = json.loads(evaluate(page, script))
    doubling = fast - one
    assert doubling > 50
    assert [(x - one) / doubling for x in (slow, same, gate)] == pytest.approx([-2, 0, math.log2(0.8)], abs=0.01)
    assert length == len("--python '<A>'")


@pytest.mark.parametrize(
    ("times", "fail_below", "verdict"),
    [
        (taking(4), None, "passed"),
        (taking(1.2), 0.8, "passed"),
        (taking(1.3), 0.8, "failed"),
        (taking(1), 1.5, "failed"),
        ([0.5, 4, 0.7, 3, 1, 2], 0.8, "incomplete"),
    ],
)
def test_the_gate_fails_what_is_slow_and_leaves_noise_undecided(times, fail_below, verdict):
    assert report_of(candidate("A", x=STEADY), candidate("B", x=times), fail_below=fail_below)["verdict"] == verdict


def test_the_threshold_applies_to_every_target():
    three = [candidate(label, x=taking(seconds)) for label, seconds in zip("ABC", (1, 1, 2))]
    report = report_of(*three, fail_below=0.8)
    assert report["reasons"] == ["x on C is at 0.50, below 0.8"]
    assert "x, C" in as_html(report)


def test_other_results_fail_however_fast_they_come():
    report = report_of(candidate("A", x=STEADY), candidate("B", deviation=0.01, x=taking(0.1)))
    assert report["verdict"] == "failed"
    assert "OTHER RESULTS" in as_text(report)
    assert "same results" not in as_text(report)


def test_a_skipped_workload_is_named_and_does_not_pass_alone():
    absent = {"skipped": "pyzmq is not installed"}
    report = report_of(candidate("A", x=STEADY, y=STEADY), candidate("B", x=STEADY, y=absent))
    assert report["verdict"] == "passed"
    assert "Skipped on B (pyzmq is not installed): y." in as_text(report)
    assert report_of(candidate("A", y=STEADY), candidate("B", y=absent))["verdict"] == "failed"


def test_an_early_interrupt_keeps_the_times_and_claims_no_ratio():
    report = report_of(candidate("A", x=STEADY[:2]), candidate("B", x=[9]), interrupted=True, fail_below=0.8)
    figures = report["results"][0]["targets"]["B"]
    assert report["verdict"] == "incomplete"
    assert figures["median"] == 9
    assert "ratio" not in figures
    assert "Too little was measured" in as_html(report)


def test_figures_keep_three_digits_across_a_change_of_unit():
    assert [format_time(each) for each in (0.99996, 0.09996, 0.0123456, 5e-6)] == [
        "1.00 s",
        "100 ms",
        "12.3 ms",
        "5.00 us",
    ]
    assert format_rate(999.9e6, "B/s") == "1.00 GB/s"
    assert format_rate(1234, "image/s") == "1.23k image/s"


def test_only_rows_that_may_lie_on_either_side_of_the_limit_are_undecided():
    baseline = candidate("A", same=STEADY, slow=STEADY, erratic=STEADY, broken=STEADY)
    other = candidate("B", same=taking(1), slow=taking(2), erratic=[0.5, 2, 1, 3, 0.4, 1], broken={"failed": "no"})
    workloads = [Workload(name, "gemm") for name in baseline.results]
    assert find_undecided(workloads, [baseline, other], 0.8) == {"erratic"}


@pytest.mark.parametrize(
    "kind, threads, is_named", [("own threads", 2, True), ("own threads", 1, False), ("OpenMP", 2, False)]
)
def test_a_blas_whose_threads_compete_with_openmp_is_named(kind, threads, is_named):
    build = Build(blas=f"OpenBLAS 0.3.34, Zen kernels, {kind}", openmp="LLVM")
    report = {**report_of(candidate("A", gemm=STEADY), candidate("B", build, gemm=STEADY)), "threads": threads}
    assert ("The OpenBLAS of B has its own threads" in as_text(report)) == is_named
