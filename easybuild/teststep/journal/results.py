"""The result of one test."""

from __future__ import annotations

from typing import NamedTuple

PASSED, FAILED, ERROR, CRASHED, TIMEOUT = "passed", "failed", "error", "crashed", "timeout"
SKIPPED, KNOWN_FAILURE, FLAKY, NOT_RUN = "skipped", "known-failure", "flaky", "not-run"

FAILURES = (FAILED, ERROR, CRASHED, TIMEOUT)
OUTCOMES = (PASSED, *FAILURES, FLAKY, KNOWN_FAILURE, SKIPPED, NOT_RUN)

# What happens outside any test is reported under these names, as tests of the file.
AT_IMPORT, AT_EXIT = "<import>", "<exit>"
# The message of a result that was taken over, and not run again.
HELD = "passed in an earlier run on this build"


class Result(NamedTuple):
    id: str
    group: str
    outcome: str
    seconds: float = 0.0
    message: str = ""
    memory_mb: int = 0
    # A failure that still gets its second chance.
    retry_due: bool = False
    # Listed as a known failure, and yet it passed.
    unexpected_pass: bool = False

    @property
    def ran(self) -> bool:
        return self.outcome not in (SKIPPED, NOT_RUN)

    @property
    def is_outside_tests(self) -> bool:
        return split_id(self.id)[1] in (AT_IMPORT, AT_EXIT)


def split_id(test_id: str) -> tuple[str, str]:
    """A test's file, and its name within the file."""
    file, _, name = test_id.partition("::")
    return file, name
