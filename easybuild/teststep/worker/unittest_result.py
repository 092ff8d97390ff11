"""The unittest result that reports each test to the supervisor, and then waits for the next order."""

from __future__ import annotations

import re
import traceback
import unittest
from collections.abc import Sequence
from typing import Any

from .conversation import Conversation
from .outcomes import EXPECTED_FAILURE, Outcome
from .skipping import means_skip

# How unittest describes what stands in for a fixture of a class or a module.
_FIXTURE = re.compile(r"(setUp|tearDown)(?:Class|Module) \((.+)\)")
_FAILURES = ("failed", "error")


class ReportingResult(unittest.TestResult):
    def __init__(self, conversation: Conversation, skip_exceptions: Sequence[str]) -> None:
        super().__init__()
        self._conversation = conversation
        self._skip_exceptions = skip_exceptions
        self._listed = {id(test) for test in conversation.tests.values()}
        # By the identity of a test. A suite may run its tests in another order than it lists them.
        self._outcomes: dict[int, Outcome] = {}
        # By the dotted name of a class or a module whose fixture failed or skipped.
        self._blocked: dict[str, Outcome] = {}
        self._running: Any = None
        self._outcome: Outcome | None = None
        self._has_session_error = False
        self.ordered = self._take_order()

    def startTest(self, test: Any) -> None:
        self.testsRun += 1
        if self._running is None:
            self._running, self._outcome = test, None

    def stopTest(self, test: Any) -> None:
        self._conversation.exit_if_forked()
        if self._running is not None and test is not self._running:
            return  # A test has run another one inside itself.
        outcome = self._outcome or Outcome("passed")
        self._running = self._outcome = None
        if id(test) in self._listed:
            self._outcomes[id(test)] = outcome
        elif outcome.name in _FAILURES:
            self._report_session_error(test, outcome)
        self._answer_orders()

    def addError(self, test: Any, err: Any) -> None:
        self._add_exception(test, err)

    def addFailure(self, test: Any, err: Any) -> None:
        self._add_exception(test, err)

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err is not None and not means_skip(err[1], self._skip_exceptions):
            self._add_exception(test, err, str(subtest))

    def addSkip(self, test: Any, reason: str) -> None:
        if not hasattr(test, "test_case"):  # A subtest that skips says nothing about its test.
            self._add(test, Outcome("skipped", str(reason)))

    def addExpectedFailure(self, test: Any, err: Any) -> None:
        self._add(test, Outcome("skipped", f"{EXPECTED_FAILURE} {_describe(err)}"))

    def addUnexpectedSuccess(self, test: Any) -> None:
        self._add(test, Outcome("failed", "it is marked with expectedFailure, and passed"))

    def finish(self) -> None:
        """Answer the orders that are left when the suite has ended."""
        while self.ordered is not None:
            self._outcomes[id(self.ordered)] = Outcome("skipped", "the suite that lists it did not run it")
            self._answer_orders()

    def _add_exception(self, test: Any, err: Any, title: str = "") -> None:
        if means_skip(err[1], self._skip_exceptions):
            self._add(test, Outcome("skipped", str(err[1]) or err[0].__name__))
            return
        text = self._exc_info_to_string(err, test)  # type: ignore[attr-defined]
        # As under pytest, `failed` is for all that happens in the test, and `error` for its fixtures.
        name = "failed" if isinstance(test, unittest.TestCase) else "error"
        self._add(test, Outcome(name, _describe(err), [f"{title}\n{text}".strip()]))

    def _add(self, test: Any, outcome: Outcome) -> None:
        fixture = None if isinstance(test, unittest.TestCase) else _FIXTURE.fullmatch(str(test))
        if fixture and fixture[1] == "setUp":
            self._blocked[fixture[2]] = _choose_worse(self._blocked.get(fixture[2]), outcome)
            self._answer_orders()
        elif self._running is not None or id(test) in self._listed:
            self._outcome = _choose_worse(self._outcome, outcome)
        elif outcome.name in _FAILURES:
            self._report_session_error(test, outcome)

    def _report_session_error(self, test: Any, outcome: Outcome) -> None:
        if not self._has_session_error:
            self._conversation.report_session_error(f"{outcome.message}\nin {test}", "\n".join(outcome.tracebacks))
        self._has_session_error = True

    def _answer_orders(self) -> None:
        while self.ordered is not None and (outcome := self._take_outcome(self.ordered)):
            self._conversation.report(outcome)
            self.ordered = self._take_order()
        if self.ordered is None:
            self.stop()

    def _take_outcome(self, test: Any) -> Outcome | None:
        kind = type(test)
        blocked = self._blocked.get(kind.__module__) or self._blocked.get(f"{kind.__module__}.{kind.__qualname__}")
        return self._outcomes.pop(id(test), blocked)

    def _take_order(self) -> Any:
        return (self._conversation.begin_next() or [None])[0]


def _choose_worse(earlier: Outcome | None, later: Outcome) -> Outcome:
    if earlier is None or earlier.name not in _FAILURES:
        return later
    return earlier._replace(tracebacks=[*earlier.tracebacks, *later.tracebacks][:20])


def _describe(err: Any) -> str:
    return "".join(traceback.format_exception_only(err[0], err[1])).strip()
