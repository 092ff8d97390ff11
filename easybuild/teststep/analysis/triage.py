"""Classifies failures by their results in a second run and on a reference, and describes the findings."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from easybuild.teststep import results
from easybuild.teststep.journal.entries import Cause
from easybuild.teststep.messages import first_line, gist
from easybuild.teststep.reports.causes import completed, details_of
from easybuild.teststep.reports.content import as_selector
from easybuild.teststep.reports.markdown import fenced, plain
from easybuild.teststep.reports.text import first_few
from easybuild.teststep.results import Result

ONLY_HERE, REFERENCE_TOO, FLAKY, UNDECIDED = "fails only here", "fails on the reference too", "flaky", "undecided"
KINDS = (ONLY_HERE, REFERENCE_TOO, FLAKY, UNDECIDED)
_PASSES = (results.PASSED, results.FLAKY)
_TESTS_PER_CAUSE = 20


@dataclass(frozen=True)
class Finding:
    failure: Result
    kind: str
    # Why the kind is UNDECIDED.
    note: str = ""


def sort_failure(failure: Result, again: Result | None, reference: Result | None, is_same_build: bool) -> Finding:
    """Return the finding for a failure. A build is only cleared if another build fails in the same way."""
    if again is None or not again.ran:
        return Finding(failure, UNDECIDED, f"it could not be run again{_reason(again)}")
    if again.outcome in _PASSES:
        return Finding(failure, FLAKY)
    if reference is None or not reference.ran:
        return Finding(failure, UNDECIDED, f"it did not run on the reference{_reason(reference)}")
    if reference.outcome in _PASSES:
        return Finding(failure, ONLY_HERE)
    if _error_type(reference) != _error_type(again):
        return Finding(failure, UNDECIDED, f"it fails differently on the reference{_reason(reference)}")
    if is_same_build:
        return Finding(failure, UNDECIDED, "it fails in the other environment too, which has the same build")
    return Finding(failure, REFERENCE_TOO)


def _reason(result: Result | None) -> str:
    return f" ({first_line(result)})" if result else ""


def _error_type(result: Result) -> tuple[str, str]:
    first = gist(result)
    return result.outcome, "AssertionError" if first.startswith("assert ") else first.partition(":")[0]


def by_cause(findings: Sequence[Finding], kind: str, causes: Sequence[Cause]) -> list[tuple[list[str], list[Finding]]]:
    """Return the findings of one kind in groups, the most common cause first, each with its description."""
    own = {each.failure.id: each for each in findings if each.kind == kind}
    groups = []
    for cause in completed(causes, [each.failure for each in own.values()]):
        members = [own[test] for test in cause.tests]
        notes = dict.fromkeys(f"Undecided: {each.note}" for each in members if each.note)
        details = details_of(cause) if cause.is_known else cause.evidence
        groups.append(([cause.summary, *(f"  {line}" for line in (*details, *first_few(list(notes), 3)))], members))
    return groups


def overview(findings: Sequence[Finding], causes: Sequence[Cause]) -> Iterator[str]:
    for kind in KINDS:
        if groups := by_cause(findings, kind, causes):
            yield f"\n{kind.capitalize()} ({sum(len(group) for _, group in groups)}):"
        for lines, group in groups:
            yield from (f"  {line}" for line in lines)
            yield from (f"    {name}" for name in _names(group))


def describe_totals(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.kind for finding in findings)
    parts = (f"{counts[kind]} {kind if counts[kind] == 1 else kind.replace('fails', 'fail')}" for kind in KINDS)
    return f"Of {len(findings)} failure(s): {', '.join(parts)}"


def _names(group: Sequence[Finding]) -> list[str]:
    return first_few([finding.failure.id for finding in group], _TESTS_PER_CAUSE)


def known_failures(findings: Sequence[Finding], reference: str, version: str) -> str:
    """Return YAML that lists the failures which are not this build's fault."""
    entries = []
    for finding in (each for each in findings if each.kind in (REFERENCE_TOO, FLAKY)):
        why = "Passes when run again" if finding.kind == FLAKY else f"Fails on {reference} too"
        entries.append(
            {
                "test": as_selector(finding.failure.id),
                "reason": f"{why}: {first_line(finding.failure)}".encode(errors="backslashreplace").decode(),
                **({"when": {"version": f"=={version}"}} if version else {}),
                **({"flaky": True} if finding.kind == FLAKY else {}),
            }
        )
    return yaml.safe_dump({"known_failures": entries}, sort_keys=False, width=math.inf) if entries else ""


def issue_text(
    findings: Sequence[Finding], causes: Sequence[Cause], title: str, facts: Sequence[str], commands: dict[str, str]
) -> str:
    """Return Markdown about the failures that may be this build's fault. `commands` reproduce them, by test id."""
    lines = []
    for kind in (ONLY_HERE, UNDECIDED):
        for description, group in by_cause(findings, kind, causes):
            first = group[0].failure
            lines += [
                f"### {kind.capitalize()}: {len(group)} test(s)",
                fenced("\n".join([*description, "", *_names(group)])),
            ]
            lines += ["The first one's message:", fenced(first.message)]
            if commands.get(first.id):
                lines += ["To reproduce it:", fenced(commands[first.id])]
    head = [f"## {plain(title)}", "\n".join(f"- {plain(fact)}" for fact in facts)]
    return "\n\n".join([*head, *lines]) + "\n" if lines else ""
