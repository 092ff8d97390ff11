"""The reasons for a verdict. Programs read the code, and people the text."""

from __future__ import annotations

import re
from typing import NamedTuple

# Tests failed, and nothing else is amiss.
FAILURES = "failures"
FAILED_IMPORT = "failed-import"
REQUIRED_GROUP = "required-group"
NO_TESTS = "no-tests"
TOO_FEW_TESTS = "too-few-tests"
TOO_FLAKY = "too-flaky"
CHANGED = "changed"
NOT_RUN = "not-run"
BAD_SELECTOR = "bad-selector"
TIME_LIMIT = "time-limit"
OTHER = "other"

_FAILURES_IN_FIRST_RELEASE = re.compile(
    r"\d+ (unexpected )?failure\(s\)|the stock test step failed: Too many failed tests"
)


class Reason(NamedTuple):
    code: str
    text: str


def stored_reason(code: str | None, text: str) -> Reason:
    """Rebuild a reason from a journal or a report. The first release stored no code, so its wording stands in."""
    return Reason(code or (FAILURES if _FAILURES_IN_FIRST_RELEASE.match(text) else OTHER), text)
