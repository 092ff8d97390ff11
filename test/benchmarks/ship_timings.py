"""Rewrites the shipped timings from a run of mode basic on the reference. Use an idle machine."""

from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.planning import timings
from easybuild.torchtools.suites.checks import SUITE
from test.benchmarks import basic


def main(folder):
    if basic.main(folder)["verdict"] != "passed":
        raise SystemExit("The run did not pass, so the shipped timings stay as they are.")
    timings.write_snapshot(SUITE / "timings.json.gz", read_journal(folder / "journal.jsonl").timings())
