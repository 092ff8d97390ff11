"""Runs tests with pytest or unittest themselves, as the reference that our results are compared with."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# Both write a line for each event: the test's id, and what happened.
PYTEST_RECORDER = """
import json, os

def note(test_id, outcome):
    with open(os.environ["RECORD"], "a") as record:
        record.write(json.dumps([test_id, outcome]) + "\\n")

def pytest_collectreport(report):
    if not report.passed:
        note(report.nodeid if "::" in report.nodeid else report.nodeid + "::<import>", report.outcome)

def pytest_runtest_logreport(report):
    is_subtest = hasattr(report, "context")
    if report.failed or (not is_subtest and (report.skipped or report.when == "call")):
        note(report.nodeid, report.outcome)
"""
UNITTEST_RECORDER = """
import json, os, unittest

def note(test, outcome):
    is_subtest = hasattr(test, "test_case")
    if outcome == "failed" or not is_subtest:
        with open(os.environ["RECORD"], "a") as record:
            record.write(json.dumps([(test.test_case if is_subtest else test).id(), outcome]) + "\\n")

class Result(unittest.TextTestResult):
    def stopTest(self, test):
        super().stopTest(test)
        note(test, "passed")

class Runner(unittest.TextTestRunner):
    resultclass = Result

result = unittest.main(None, testRunner=Runner, exit=False).result
for test in [test for test, _ in result.skipped + result.expectedFailures]:
    note(test, "skipped")
for test in [test for test, _ in result.errors + result.failures] + result.unexpectedSuccesses:
    note(test, "failed")
raise SystemExit(not result.wasSuccessful())
"""
RANKS = ["passed", "skipped", "failed"]


@dataclass
class PlainRun:
    code: int
    output: str
    # By id: passed, skipped or failed. An expected failure counts as skipped, and an error as failed.
    outcomes: dict


def run_pytest(python, folder, *arguments, **variables):
    options = ["-p", "recorder", "-p", "no:cacheprovider", "--continue-on-collection-errors", "-q"]
    return _run([python, "-m", "pytest", *options, *arguments], PYTEST_RECORDER, folder, variables)


def run_unittest(python, folder, *arguments, **variables):
    return _run([python, "-m", "recorder", *arguments], UNITTEST_RECORDER, folder, variables)


def _run(command, recorder, folder, variables):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "recorder.py").write_text(recorder)
        (record := Path(scratch, "record")).touch()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "CI"))}
        environment = {**inherited, "PYTHONDONTWRITEBYTECODE": "1", "RECORD": str(record), **variables}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [scratch, variables.get("PYTHONPATH")]))
        done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
        outcomes = {}
        for test_id, outcome in map(json.loads, record.read_text().splitlines()):
            outcomes[test_id] = max(outcome, outcomes.get(test_id, outcome), key=RANKS.index)
    return PlainRun(done.returncode, done.stdout + done.stderr, outcomes)


def comparable(finished):
    """Return our outcomes in the same terms. `flaky` stays, since no reference has it."""
    failures = ("error", "crashed", "timeout")
    return {test_id: "failed" if outcome in failures else outcome for test_id, outcome in finished.outcomes.items()}
