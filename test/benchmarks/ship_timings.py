"""Rewrites the shipped timings from a run of mode basic on the reference. Use an idle machine.

The checks of a GPU keep their timings. `python -m test.benchmarks.ship_timings RUN` takes those from a run directory.
"""

import sys
from pathlib import Path

from easybuild.teststep.history import read_snapshot, write_snapshot
from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.planning.timings import update
from easybuild.torchtools.suites.checks import build_checks_suite
from easybuild.torchtools.suites.environment import MANIFEST, SHIPPED
from test.benchmarks import modes

TIMINGS = SHIPPED / "timings.json.gz"
RULES = build_checks_suite(Path(), {}).apply_rules(MANIFEST).rules


def ship(measured):
    """A file of PyTorch's keeps the timings of its other tests: `basic` and the sample of `full` each time a few."""
    kept = {file: each for file, each in read_snapshot(TIMINGS).items() if not (file in measured and file in RULES)}
    update(kept, measured)
    write_snapshot(TIMINGS, kept)


def ship_run(folder, on_gpu):
    measured = read_journal(folder / "journal.jsonl").timings()
    ship({file: each for file, each in measured.items() if (file in RULES and RULES[file].uses_gpu) == on_gpu})


def main(folder):
    if modes.measure("basic", folder)["verdict"] != "passed":
        raise SystemExit("The run did not pass, so the shipped timings stay as they are.")
    ship_run(folder, on_gpu=False)


if __name__ == "__main__":
    ship_run(Path(sys.argv[1]), on_gpu=True)
