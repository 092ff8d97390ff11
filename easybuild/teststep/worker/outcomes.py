"""The outcome of one test, as a runner's process reports it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

# How the messages of tests that are marked to fail begin. They count as skipped, and only the first kind has run.
EXPECTED_FAILURE, EXPECTED_FAILURE_NOT_RUN = "expected failure:", "expected failure, not run:"


def describe_expected_failure(reason: str, has_run: bool) -> str:
    start = EXPECTED_FAILURE if has_run else EXPECTED_FAILURE_NOT_RUN
    return f"{start} {reason.replace('[NOTRUN] ', '') or 'no reason is given'}"


class Outcome(NamedTuple):
    name: str
    message: str = ""
    tracebacks: Sequence[str] = ()
    # A fixture that other tests share is torn down after the last of them, which need not be at fault.
    in_teardown: bool = False
