"""Real runs of very many empty tests, all with recorded timings, and of one test that prints gigabytes."""

import json
import resource
import subprocess
import sys
import time
from unittest import mock

from easybuild.teststep.execution.rounds import Rounds
from easybuild.teststep.history import History
from easybuild.teststep.planning import timings
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.torchtools import cli
from test.support.installations import ROOT
from test.support.standin import StandIn

SIZES = (65_000, 260_000)
PER_FILE = 520
NAME = "test_operator_gives_the_reference_result_cpu_bfloat16"
MANY = f"class TestCommon:\n    @pytest.mark.parametrize('n', range({PER_FILE}))\n    def {NAME}(self, n): pass\n"
FLOOD = "def test_flood():\n    for _ in range(4096): os.write(1, b'x' * 1023 * 1024 + b'\\n' * 1024)\n"


def supervise(arguments):
    """Runs the command in this process. All the time in which no worker is under way is planning or reporting."""
    execute, with_workers = Rounds._run_event_loop, []

    def timed(*args):
        start = time.monotonic()
        execute(*args)
        with_workers.append(time.monotonic() - start)

    start = time.monotonic()
    with mock.patch.object(Rounds, "_run_event_loop", timed):
        code = cli.main(arguments)
    seconds = time.monotonic() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"code": code, "seconds": seconds, "own": seconds - sum(with_workers), "memory": memory}))


def measure(suite, *options):
    command = [sys.executable, "-m", __spec__.name, *suite.arguments("--timings", suite.folder / "timings", *options)]
    figures = json.loads(subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1])
    return (
        f"exit code {figures['code']}, {figures['seconds']:.0f} s in all, "
        f"planning and reporting {figures['own']:.1f} s, supervisor {figures['memory']} MB"
    )


def main(folder):
    for size in SIZES:
        suite = StandIn(folder / str(size))
        files = [f"test_{number}.py" for number in range(size // PER_FILE)]
        for file in files:
            suite.write(file, MANY)
        known = timings.FileTimings(0.1, {f"TestCommon::{NAME}[{n}]": (0.001, 30) for n in range(PER_FILE)}, PER_FILE)
        History(suite.folder / "timings", "PyTorch", "2.7.1", detect_hardware()).add(dict.fromkeys(files, known))
        print(f"{size} tests: {measure(suite)}, report.html {(suite.out / 'report.html').stat().st_size >> 10} kB")
    suite = StandIn(folder / "flood")
    suite.write("test_flood.py", FLOOD)
    print(f"4 GB of output: {measure(suite)}, log {(suite.out / 'logs/test_flood.log').stat().st_size >> 10} kB")


if __name__ == "__main__":
    supervise(sys.argv[1:])
