"""The same twelve files under run_test.py, under pytest -n 2 and under our runner, which starts without a history."""

import json
import statistics
import time

from test.support import installations, stock_runner
from test.support.standin import eb_pytorch

SPEED_SET = [
    "test_type_promotion", "test_view_ops", "test_indexing", "test_shape_ops", "test_complex", "test_numpy_interop",
    "test_spectral_ops", "nn/test_dropout", "nn/test_embedding", "test_scatter_gather_ops", "test_autocast",
    "test_dlpack",
]  # fmt: skip
ROUNDS = 3


def ours(reference, folder):
    folder.mkdir()
    (folder / "list.yml").write_text(json.dumps(SPEED_SET))
    target = ["--python", reference.python, "--test-dir", reference.sources, "--jobs", 2]
    files = ["--input", folder / "list.yml", "--timings", folder / "timings", "--output-dir", folder]
    start = time.monotonic()
    done = eb_pytorch("run-test-suite", *target, *files, directory=folder)
    return time.monotonic() - start, done.outcomes


def xdist(reference, folder):
    arguments = ["-m", "pytest", "-n", "2", "-q", *(f"{name}.py" for name in SPEED_SET)]
    seconds, output = stock_runner.timed(
        reference, stock_runner.own_tree(reference, folder), *arguments, OMP_NUM_THREADS="1"
    )
    return seconds, output.splitlines()[-1]


def side_by_side(reference, folder):
    """Our time is the mean of a run before and one after, so that a drift of the machine cancels out."""
    folder.mkdir()
    before, outcomes_before = ours(reference, folder / "before")
    stock, theirs = stock_runner.run_test(reference, folder / "stock", SPEED_SET)
    plain, summary = xdist(reference, folder / "xdist")
    after, outcomes_after = ours(reference, folder / "after")
    differing = {
        **stock_runner.differences(theirs, outcomes_before),
        **stock_runner.differences(theirs, outcomes_after),
    }
    print(f"ours {before:.1f} and {after:.1f} s, run_test.py {stock:.1f} s, pytest -n 2 {plain:.1f} s ({summary})")
    print(f"    of {len(theirs)} outcomes, these differ from run_test.py's: {differing or 'none'}", flush=True)
    return statistics.mean([before, after]), plain, stock


def main(folder):
    reference = installations.conda(installations.REFERENCE)
    rounds = [side_by_side(reference, folder / str(number)) for number in range(ROUNDS)]
    for name, times in zip(("ours", "pytest -n 2", "run_test.py"), zip(*rounds)):
        low, *_, high = ratios = sorted(seconds / ours for seconds, (ours, *_) in zip(times, rounds))
        spread = f"{statistics.median(ratios):.2f} times ours ({low:.2f} to {high:.2f})"
        print(f"{name:12} {statistics.median(times):6.1f} s, {spread}")
