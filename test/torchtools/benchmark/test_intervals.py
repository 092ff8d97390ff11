import math
import random

import pytest

from easybuild.torchtools.benchmark.intervals import (
    FASTER,
    NO_DIFFERENCE,
    SLOWER,
    Ratio,
    estimate,
    log_ratios,
    t_quantile,
)

ROWS, ROUNDS, RUNS = 15, 8, 300


def simulated_run(generator, true_ratio):
    """Each round has a load of its own, which slows both targets, and each time has 5% of noise."""
    for _ in range(ROWS):
        loads = [generator.uniform(1, 3) for _ in range(ROUNDS)]
        times = ([load / speed * generator.lognormvariate(0, 0.05) for load in loads] for speed in (1, true_ratio))
        yield estimate(log_ratios(*times), ROWS)


@pytest.mark.parametrize(
    ("coverage", "freedom", "tabulated"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.95, 7, 2.365), (0.99, 4, 4.604), (0.999, 9, 4.781), (0.95, 120, 1.980)],
)
def test_quantiles_are_those_of_the_tables(coverage, freedom, tabulated):
    assert t_quantile(coverage, freedom) == pytest.approx(tabulated, abs=0.001)


def test_all_intervals_of_a_run_contain_the_true_value_as_often_as_claimed():
    generator = random.Random(0)
    covered = sum(all(row.low < 0.8 < row.high for row in simulated_run(generator, 0.8)) for _ in range(RUNS))
    assert 0.92 < covered / RUNS < 0.98


@pytest.mark.parametrize(("true_ratio", "verdict"), [(1, NO_DIFFERENCE), (0.7, SLOWER), (1.4, FASTER)])
def test_whole_runs_come_out_right_under_a_changing_load(true_ratio, verdict):
    generator = random.Random(1)
    right = sum(all(row.verdict == verdict for row in simulated_run(generator, true_ratio)) for _ in range(RUNS))
    assert right / RUNS > 0.97


def test_a_steady_difference_within_the_margin_is_none():
    assert estimate([math.log(1.01)] * 8, 1).verdict == NO_DIFFERENCE
    assert estimate([math.log(1.03)] * 8, 1).verdict == FASTER
    assert Ratio(0.5, 0.2, 1.1).verdict == NO_DIFFERENCE


def test_wild_times_give_an_interval_that_json_can_store():
    assert math.isfinite(estimate([-20, 0, 20], 1000).high)
