"""Rewrites the shipped timings from a run of mode basic on the reference. Use an idle machine."""

from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.journal.history import write_snapshot
from easybuild.torchtools.suites.checks import SHIPPED
from test.benchmarks import basic


def main(folder):
    if basic.main(folder)["verdict"] != "passed":
        raise SystemExit("The run did not pass, so the shipped timings stay as they are.")
    write_snapshot(SHIPPED / "timings.json.gz", read_journal(folder / "journal.jsonl").timings())
