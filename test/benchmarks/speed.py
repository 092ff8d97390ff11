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


def main(folder):
    reference = installations.conda(installations.REFERENCE)
    rounds = []
    for number in range(ROUNDS):
        rounds.append((ours(reference, folder / f"ours{number}"), xdist(reference, folder / f"xdist{number}")))
        if number == 0:
            stock_seconds, theirs = stock_runner.run_test(reference, folder / "stock", SPEED_SET)
    our_times, xdist_times = ([round(seconds, 1) for seconds, _ in side] for side in zip(*rounds))
    median = statistics.median(our_times)
    print(f"run_test.py  {stock_seconds:.1f} s, {stock_seconds / median:.2f} times ours; {len(theirs)} tests")
    print(f"pytest -n 2  {xdist_times} s, {statistics.median(xdist_times) / median:.2f} times ours; {rounds[0][1][1]}")
    print(f"ours         {our_times} s")
    for (_, outcomes), _ in rounds:
        print(f"outcomes that differ from run_test.py's: {stock_runner.differences(theirs, outcomes) or 'none'}")
