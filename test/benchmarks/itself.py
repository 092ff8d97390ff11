"""The reference against itself with `eb-pytorch benchmark --fail-below 0.8`, which has to pass within three minutes."""

import json
import time

from test.support import installations
from test.support.standin import eb_pytorch

RUNS = 5


def main(folder):
    targets = ["--python", installations.conda(installations.REFERENCE).python] * 2
    for number in range(RUNS):
        start, output = time.monotonic(), folder / str(number)
        code = eb_pytorch("benchmark", *targets, "--fail-below", 0.8, "--output-dir", output).code
        seconds, report = time.monotonic() - start, json.loads((output / "benchmark.json").read_text())
        ratios = [row["targets"]["B"]["ratio"] for row in report["results"]]
        rows = f"ratios {min(ratios):.2f} to {max(ratios):.2f}, {report['further_rounds']} further round(s)"
        print(f"exit {code} in {seconds:.0f} s, {rows}", *report["reasons"], sep="; ", flush=True)
