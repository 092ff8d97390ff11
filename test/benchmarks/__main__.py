"""`make bench`, or `make bench ARGS=NAME...` for some. docs/figures.md has the latest figures."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

DEFAULT = ("speed", "numpy_suite", "modes", "fail_fast", "scale", "wildcards", "start_up", "simulate")
ON_REQUEST = (
    "builds",
    "build_tools",
    "build_tools_scale",
    "check_tree",
    "collectives",
    "itself",
    "list_full_suite",
    "resume",
    "sample_full_suite",
    "ship_timings",
    "shortcuts",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m test.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(DEFAULT)}; also: {' '.join(ON_REQUEST)}")
    names = parser.parse_args().names or DEFAULT
    if unknown := set(names) - {*DEFAULT, *ON_REQUEST}:
        parser.error(f"there is no benchmark {', '.join(unknown)}; see --help")
    for name in names:
        print(
            f"\n== {name} (load average {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} cores)", flush=True
        )
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TESTSTEP_TIMINGS"] = f"{folder}/timings"
            importlib.import_module(f"test.benchmarks.{name}").main(Path(folder))


main()
