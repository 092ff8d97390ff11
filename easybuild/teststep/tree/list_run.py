"""Usage: python -m easybuild.teststep.tree.list_run ORDER ANSWER

Runs one list as `run-test-suite` does, but in the environment that the check of the tree has loaded.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from easybuild.teststep.commands import run_test_suite
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.entries import Cause
from easybuild.teststep.journal.verdict import INCOMPLETE, PASSED
from easybuild.teststep.messages import summarise_message
from easybuild.teststep.reports.content import FinishedRun, describe_counts
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.results import COMMANDS, TIMEOUT, Result
from easybuild.teststep.run import run_tests
from easybuild.teststep.targets.local import Target, TargetName, find_python
from easybuild.teststep.tree.rules import read_tree_rules


def run_list(words: Sequence[str], environment: Mapping[str, str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser()
    parser.add_argument("--software")
    run_test_suite.add_arguments(parser)
    arguments, progress = parser.parse_args(words, argparse.Namespace(is_software_fixed=False)), Progress()
    answer: dict[str, Any] = {"causes": [], "message": "", "is_skipped": False, "is_incomplete": False}
    try:
        target = Target(find_python(environment) or sys.executable, environment, TargetName("module", arguments.module))
        request = run_test_suite.read_requests(arguments, progress, target)[0][1]
        if request.options.test_list.tests_build_folder:
            return {**answer, "is_skipped": True, "message": "it needs the build folder"}
        finished = run_tests(request, progress)
    except InputError as error:
        return {**answer, "causes": [_store_cause(Cause(""), str(error))]}
    verdict = finished.verdict
    causes = [] if verdict.name == PASSED else [each for each in finished.causes if not _is_unusable(finished, each)]
    reasons = [summarise_message(each) for each in finished.state.failures()] or verdict.explanations
    return {
        "causes": [_describe(finished, each) for each in causes],
        "message": "; ".join([describe_counts(verdict.totals) or "no tests", *reasons]),
        # Without a failed test, the list has only found nothing to run, as when its tests were in the sources.
        "is_skipped": verdict.name != PASSED,
        "is_incomplete": verdict.name == INCOMPLETE,
    }


def _is_unusable(finished: FinishedRun, cause: Cause) -> bool:
    """Return True for commands that need the build folder, or that say that they cannot run here."""
    failures = [finished.state.results[test] for test in cause.tests]
    pattern = read_tree_rules()["unusable_list_commands"]
    return all(each.file.startswith(COMMANDS) and re.search(pattern, each.message) for each in failures)


def _describe(finished: FinishedRun, cause: Cause) -> dict[str, Any]:
    first: Result = finished.state.results[cause.tests[0]]
    stored = _store_cause(cause, f"{first.id} has failed.\n{first.message}")
    # The environment is already there, so only the part after `module load` is needed.
    if first.file.startswith(COMMANDS) and (start := re.search(r"&& (env .*)\)$", finished.reproduce_command(first))):
        stored["command"] = start[1]
    return {**stored, "code": None if first.outcome == TIMEOUT else 1, "seconds": first.seconds}


def _store_cause(cause: Cause, output: str) -> dict[str, Any]:
    return {
        "summary": cause.summary if cause.is_known else "",
        "evidence": cause.evidence,
        "advice": cause.advice.rstrip("."),
        "output": output,
        "command": "",
        "code": 1,
        "seconds": 0.0,
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(run_list(*json.loads(Path(sys.argv[1]).read_text()))))
