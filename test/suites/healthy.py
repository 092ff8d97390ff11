"""Runs both modes on healthy installations, offline, and prints the verdict, time and memory of each run."""

import argparse
import contextlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from easybuild.teststep.worker.process_tree import list_descendants
from test.support import installations

# A build with "numpy" in its name has the other major version of NumPy, and only what an easyconfig's module loads.
HEALTHY = (
    "2.1.2", "2.1.2-py310", "2.3.0-numpy2", "2.3.1", "2.5.1", "2.5.1-numpy1", "2.6.0", "2.6.0-numpy1", "2.7.1",
    "2.7.1-numpy1", "2.8.0", "2.8.0-numpy1", "2.9.1", "2.9.1-numpy1", "wheel",
)  # fmt: skip
# These builds have one real defect each, so the shipped lists are right to fail them.
WITH_DEFECTS = {
    "2.1.2": (
        "checks/test_*::*complex_dot*",
        "test_linalg::*::test_*dot_vs_numpy_cpu_complex*",
        "test_linalg::*::test_matmul_small_brute_force_1d_Nd_cpu_complex*",
    ),
    "2.3.1": ("checks/test_distributed::test_local_store", "checks/test_jobs::test_torchrun"),
}
# As on a compute node: loopback, and a name service that does not answer.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "offline"]
MODES = ("minimal", "basic")


def memory_mb(root):
    """Return the memory of a process tree, with each shared page counted once."""
    total = 0
    for pid in [root, *(entry.pid for entry in list_descendants(root))]:
        with contextlib.suppress(OSError, TypeError):
            total += int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
    return total / 1024


def run_mode(name, mode, folder, threads=1, with_memory=False):
    """Return the report, the wall time and the peak memory of one run, which uses no earlier timings."""
    installation = installations.wheel() if name == "wheel" else installations.conda(name)
    options = ["--mode", mode, "--threads", str(threads), "--python", installation.python]
    if name in WITH_DEFECTS:
        folder.mkdir(parents=True, exist_ok=True)
        excused = [{"test": test, "reason": "a defect of this build"} for test in WITH_DEFECTS[name]]
        (folder / "list.yml").write_text(json.dumps({"include": [f"{mode}.yml"], "known_failures": excused}))
        options += ["--input", folder / "list.yml"]
    if name != "wheel" and (installation.sources / "test").is_dir():
        options += ["--test-dir", installation.sources]
    folder.mkdir(parents=True, exist_ok=True)
    command = [*OFFLINE, sys.executable, "-m", "easybuild.torchtools", "run-test-suite", *options]
    start, peak = time.monotonic(), 0
    with subprocess.Popen(
        [*command, "--output-dir", folder / "run", "--timings", folder], stdout=subprocess.DEVNULL
    ) as run:
        while run.returncode is None:
            peak = max(peak, memory_mb(run.pid) if with_memory else 0)
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(1)
    return json.loads((folder / "run/report.json").read_text()), time.monotonic() - start, peak


def complaints(report):
    failed = [test for test in report["tests"] if test["outcome"] not in ("passed", "skipped", "known-failure")]
    return [*report["reasons"], *(f"{test['id']}: {test['outcome']} {test['message'][:300]}" for test in failed)]


def main():
    parser = argparse.ArgumentParser(prog="python -m test.suites.healthy", description=__doc__)
    parser.add_argument("--on", nargs="+", choices=HEALTHY, default=HEALTHY)
    parser.add_argument("--mode", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--memory", action="store_true", help="sample it each second, which slows the run")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for the run directories")
    arguments = parser.parse_args()
    verdicts = set()
    for name, mode, threads, turn in itertools.product(
        arguments.on, arguments.mode, arguments.threads, range(arguments.repeat)
    ):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(arguments.keep or scratch, f"{name}-{mode}-{threads}-{turn}")
            report, seconds, peak = run_mode(name, mode, folder, threads, arguments.memory)
        counts = ", ".join(f"{count} {outcome}" for outcome, count in report["counts"].items() if count)
        row = f"{name:13} {mode:8} {threads} thread(s)  {report['verdict']:7}{seconds:5.0f} s  {counts}"
        row += f", {peak:.0f} MB" if peak else ""
        print(row, *complaints(report), *report["warnings"], sep="\n    ", flush=True)
        verdicts.add(report["verdict"])
    sys.exit(verdicts != {"passed"})


if __name__ == "__main__":
    main()
