"""The verdict on a run."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from easybuild.teststep.journal import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.lists.selectors import split_id

PASSED, FAILED, INCOMPLETE = "passed", "failed", "incomplete"
EXIT_CODES = {PASSED: 0, FAILED: 1, INCOMPLETE: 3}
BAD_USAGE = 2


@dataclass(frozen=True)
class Verdict:
    name: str
    reasons: tuple[str, ...]
    counts: dict[str, Counter[str]]

    @property
    def totals(self) -> Counter[str]:
        return sum(self.counts.values(), Counter())


def _hides_tests(result: results.Result) -> bool:
    return result.outcome in results.FAILURES and result.id.endswith(f"::{results.AT_IMPORT}")


def judge(record: RunState) -> Verdict:
    counts: dict[str, Counter[str]] = {name: Counter() for name in record.groups}
    ran: Counter[str | None] = Counter()
    for result in record.tests():
        counts[result.group][result.outcome] += 1
        if result.ran:
            ran[record.groups[result.group].files.get(split_id(result.id)[0])] += 1
    totals: Counter[str] = sum(counts.values(), Counter())
    failures = sum(totals[outcome] for outcome in results.FAILURES)
    allowed = record.header.get("allowed_failures", 0)
    is_shard = bool(record.header.get("shard"))

    reasons = list(record.problems)
    if failures > allowed:
        reasons.append(f"{failures} unexpected failure(s)" + (f", {allowed} allowed" if allowed else ""))
    elif unloaded := [test.id for test in record.results.values() if _hides_tests(test)]:
        reasons.append(f"no allowance covers a failure that hides a whole file's tests: {', '.join(unloaded[:5])}")
    unfinished = [name for name, group in record.groups.items() if group.required and counts[name][results.NOT_RUN]]
    if unfinished:
        reasons.append(f"required group(s) not finished: {', '.join(unfinished)}")
    # A shard may be dealt nothing but skips; the merged run is held to the floors.
    if not ran and (not is_shard or totals[results.NOT_RUN]):
        reasons.append("no test ran")
    elif not totals[results.NOT_RUN] and not is_shard and not reasons:
        for source, floor in record.header.get("min_tests", {}).items():
            if ran[source] < floor:
                reasons.append(f"only {ran[source]} of the '{source}' tests really ran; the list asks for {floor}")
    if reasons:
        return Verdict(FAILED, tuple(reasons), counts)
    if totals[results.NOT_RUN]:
        return Verdict(INCOMPLETE, (f"{totals[results.NOT_RUN]} not run ({record.stopped or 'not reached'})",), counts)
    return Verdict(PASSED, (f"{failures} failure(s), {allowed} allowed",) if failures else (), counts)
