"""conda-forge's build from source against the official wheel, and the wheel against itself."""

import json
import subprocess

from test.support import installations
from test.support.standin import EB_PYTORCH


def compare(output_dir, *builds):
    targets = [word for build in builds for word in ("--python", build.python)]
    subprocess.run([*EB_PYTORCH, "benchmark", *targets, "--output-dir", output_dir], check=True)
    return json.loads((output_dir / "benchmark.json").read_text())


def main(folder):
    wheel, source = installations.wheel(), installations.conda(installations.WHEEL_VERSION)
    seconds = compare(folder / "source", wheel, source)["seconds"]
    rows = compare(folder / "itself", wheel, wheel)["results"]
    differing = sum(row["targets"]["B"]["verdict"] != "no difference" for row in rows)
    print(f"the default workloads on two targets: {seconds:.0f} s (target: under 180 s on two cores)")
    print(f"the wheel against itself: {differing} of {len(rows)} rows differ (target: 0)")
