"""Rewrites the shipped timings from a run of mode basic on the reference. Use an idle machine.

The checks of a GPU keep their timings. `python -m test.benchmarks.ship_timings RUN` takes those from a run directory.
"""

import sys
from pathlib import Path

from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.journal.history import read_snapshot, write_snapshot
from easybuild.torchtools.suites.checks import SHIPPED, check_files
from test.benchmarks import basic

TIMINGS = SHIPPED / "timings.json.gz"


def ship(folder, is_wanted):
    measured = read_journal(folder / "journal.jsonl").timings()
    write_snapshot(
        TIMINGS, {**read_snapshot(TIMINGS), **{file: measured[file] for file in filter(is_wanted, measured)}}
    )


def uses_gpu(file):
    rules = check_files().rules
    return file in rules and rules[file].uses_gpu


def main(folder):
    if basic.main(folder)["verdict"] != "passed":
        raise SystemExit("The run did not pass, so the shipped timings stay as they are.")
    ship(folder, lambda file: not uses_gpu(file))


if __name__ == "__main__":
    ship(Path(sys.argv[1]), uses_gpu)
