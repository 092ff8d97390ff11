"""The verdict on a run."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from easybuild.teststep.journal import reasons, results
from easybuild.teststep.journal.reasons import Reason
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import split_id

PASSED, FAILED, INCOMPLETE = "passed", "failed", "incomplete"
EXIT_CODES = {PASSED: 0, FAILED: 1, INCOMPLETE: 3}
BAD_USAGE = 2


@dataclass(frozen=True)
class Verdict:
    name: str
    reasons: tuple[Reason, ...]
    counts: dict[str, Counter[str]]

    @property
    def explanations(self) -> list[str]:
        return [reason.text for reason in self.reasons]

    @property
    def totals(self) -> Counter[str]:
        return sum(self.counts.values(), Counter())


def _hides_tests(result: results.Result) -> bool:
    return result.outcome in results.FAILURES and result.id.endswith(f"::{results.AT_IMPORT}")


def judge(state: RunState) -> Verdict:
    counts: dict[str, Counter[str]] = {name: Counter() for name in state.groups}
    ran: Counter[str | None] = Counter()
    for result in state.tests():
        counts[result.group][result.outcome] += 1
        if result.ran:
            ran[state.groups[result.group].files.get(split_id(result.id)[0])] += 1
    totals: Counter[str] = sum(counts.values(), Counter())
    failures = sum(totals[outcome] for outcome in results.FAILURES)
    allowed, not_run = state.header.allowed_failures, totals[results.NOT_RUN]

    found = list(state.problems)
    if failures > allowed:
        text = f"{failures} unexpected failure(s)" + (f", {allowed} allowed" if allowed else "")
        found.append(Reason(reasons.FAILURES, text))
    elif unloaded := [test.id for test in state.results.values() if _hides_tests(test)]:
        text = f"no allowance covers a failure that hides a whole file's tests: {', '.join(unloaded[:5])}"
        found.append(Reason(reasons.FAILED_IMPORT, text))
    unfinished = [name for name, group in state.groups.items() if group.required and counts[name][results.NOT_RUN]]
    if unfinished:
        found.append(Reason(reasons.REQUIRED_GROUP, f"required group(s) not finished: {', '.join(unfinished)}"))
    # A shard may be given nothing but skips; the merged run is held to the floors.
    if not ran and (not state.header.shard or not_run):
        found.append(Reason(reasons.NO_TESTS, "no test ran"))
    elif not not_run and not state.header.shard and not found:
        for suite, floor in state.header.min_tests.items():
            if ran[suite] < floor:
                text = f"only {ran[suite]} of the '{suite}' tests really ran; the list asks for {floor}"
                found.append(Reason(reasons.TOO_FEW_TESTS, text))
    if found:
        return Verdict(FAILED, tuple(found), counts)
    if not_run:
        text = f"{not_run} not run ({state.stopped or 'not reached'})"
        return Verdict(INCOMPLETE, (Reason(reasons.NOT_RUN, text),), counts)
    tolerated = Reason(reasons.FAILURES, f"{failures} failure(s), {allowed} allowed")
    return Verdict(PASSED, (tolerated,) if failures else (), counts)
