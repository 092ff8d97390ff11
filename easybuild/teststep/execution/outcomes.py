"""Gives each raw result its final outcome, and writes it to the journal."""

from __future__ import annotations

from collections import Counter

from easybuild.teststep.execution.session import Session
from easybuild.teststep.journal import results
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.results import Result
from easybuild.teststep.lists.selectors import split_id
from easybuild.teststep.planning.selection import Selection

# When everything fails, the messages must not fill the memory. The logs have them whole.
_FULL_MESSAGES = 1000
_SHORT_MESSAGE = 160


class Recorder:
    def __init__(self, journal: Journal, selection: Selection, session: Session) -> None:
        self.journal = journal
        self.selection = selection
        self.session = session
        self.counts: Counter[str] = Counter()
        self.unreported_failures: list[Result] = []
        self._earlier_seconds = journal.record.seconds

    @property
    def now(self) -> float:
        """On a clock that runs on through resumed attempts."""
        return self._earlier_seconds + self.session.elapsed

    @property
    def failures(self) -> int:
        return sum(self.counts[outcome] for outcome in results.FAILURES)

    def add(self, result: Result, may_retry: bool = False) -> Result:
        earlier = self.journal.record.results.get(result.id)
        known = self.selection.known_failure(*split_id(result.id))
        if earlier is not None and earlier.retry_due:
            if result.outcome == results.PASSED:
                result = result._replace(
                    outcome=results.FLAKY, message=f"at first {earlier.outcome}: {earlier.message}"
                )
            elif result.outcome == results.SKIPPED:
                result = earlier._replace(retry_due=False)
        elif result.outcome in results.FAILURES and known:
            reason = f"{known.reason} ({known.link})" if known.link else known.reason
            result = result._replace(outcome=results.KNOWN_FAILURE, message=f"{reason}\n{result.message}")
        elif result.outcome in results.FAILURES:
            result = result._replace(retry_due=may_retry)
        elif result.outcome == results.PASSED and known and not known.flaky:
            result = result._replace(unexpected_pass=True, message=f"listed as a known failure: {known.reason}")
        if self.counts[result.outcome] > _FULL_MESSAGES:
            result = result._replace(message=result.message[:_SHORT_MESSAGE])
        result = result._replace(seconds=round(result.seconds, 4))
        self.journal.write_result(result, self.now)
        if not result.retry_due:
            self.counts[result.outcome] += 1
            if result.outcome in results.FAILURES:
                self.unreported_failures.append(result)
        return result

    def give_up_retry(self, test_id: str) -> None:
        self.add(self.journal.record.results[test_id])
