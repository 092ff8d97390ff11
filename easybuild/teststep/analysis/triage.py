"""Classifies failures by their results in a second run and on a reference, and describes the findings."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from easybuild.teststep import results
from easybuild.teststep.journal.entries import Cause
from easybuild.teststep.messages import normalise_message, summarise_message
from easybuild.teststep.reports.causes import complete_causes, list_details
from easybuild.teststep.reports.content import make_selector
from easybuild.teststep.reports.markdown import escape, format_block
from easybuild.teststep.reports.text import shorten_list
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


def classify_failure(failure: Result, again: Result | None, reference: Result | None, is_same_build: bool) -> Finding:
    """Return the finding for a failure. A build is only cleared if another build fails in the same way."""
    if again is None or not again.ran:
        return Finding(failure, UNDECIDED, f"it could not be run again{_quote_reason(again)}")
    if again.outcome in _PASSES:
        return Finding(failure, FLAKY)
    if reference is None or not reference.ran:
        return Finding(failure, UNDECIDED, f"it did not run on the reference{_quote_reason(reference)}")
    if reference.outcome in _PASSES:
        return Finding(failure, ONLY_HERE)
    if _find_error_type(reference) != _find_error_type(again):
        return Finding(failure, UNDECIDED, f"it fails differently on the reference{_quote_reason(reference)}")
    if is_same_build:
        return Finding(failure, UNDECIDED, "it fails in the other environment too, which has the same build")
    return Finding(failure, REFERENCE_TOO)


def _quote_reason(result: Result | None) -> str:
    return f" ({summarise_message(result)})" if result else ""


def _find_error_type(result: Result) -> tuple[str, str]:
    first = normalise_message(result)
    return result.outcome, "AssertionError" if first.startswith("assert ") else first.partition(":")[0]


def group_by_cause(
    findings: Sequence[Finding], kind: str, causes: Sequence[Cause]
) -> list[tuple[list[str], list[Finding]]]:
    """Return the findings of one kind in groups, the most common cause first, each with its description."""
    own = {each.failure.id: each for each in findings if each.kind == kind}
    groups = []
    for cause in complete_causes(causes, [each.failure for each in own.values()]):
        members = [own[test] for test in cause.tests]
        notes = dict.fromkeys(f"Undecided: {each.note}" for each in members if each.note)
        details = list_details(cause) if cause.is_known else cause.evidence
        groups.append(([cause.summary, *(f"  {line}" for line in (*details, *shorten_list(list(notes), 3)))], members))
    return groups


def describe_findings(findings: Sequence[Finding], causes: Sequence[Cause]) -> Iterator[str]:
    for kind in KINDS:
        if groups := group_by_cause(findings, kind, causes):
            yield f"\n{kind.capitalize()} ({sum(len(group) for _, group in groups)}):"
        for lines, group in groups:
            yield from (f"  {line}" for line in lines)
            yield from (f"    {name}" for name in _list_test_ids(group))


def describe_totals(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.kind for finding in findings)
    parts = (f"{counts[kind]} {kind if counts[kind] == 1 else kind.replace('fails', 'fail')}" for kind in KINDS)
    return f"Of {len(findings)} failure(s): {', '.join(parts)}"


def _list_test_ids(group: Sequence[Finding]) -> list[str]:
    return shorten_list([finding.failure.id for finding in group], _TESTS_PER_CAUSE)


def format_known_failures(findings: Sequence[Finding], reference: str, version: str) -> str:
    """Return YAML that lists the failures which are not this build's fault."""
    entries = []
    for finding in (each for each in findings if each.kind in (REFERENCE_TOO, FLAKY)):
        why = "Passes when run again" if finding.kind == FLAKY else f"Fails on {reference} too"
        reason = f"{why}: {summarise_message(finding.failure)}".encode(errors="backslashreplace").decode()
        entry: dict[str, object] = {"test": make_selector(finding.failure.id), "reason": reason}
        if version:
            entry["when"] = {"version": f"=={version}"}
        if finding.kind == FLAKY:
            entry["flaky"] = True
        entries.append(entry)
    return yaml.safe_dump({"known_failures": entries}, sort_keys=False, width=math.inf) if entries else ""


def format_issue(
    findings: Sequence[Finding], causes: Sequence[Cause], title: str, facts: Sequence[str], commands: dict[str, str]
) -> str:
    """Return Markdown about the failures that may be this build's fault. `commands` reproduce them, by test id."""
    lines = []
    for kind in (ONLY_HERE, UNDECIDED):
        for description, group in group_by_cause(findings, kind, causes):
            first = group[0].failure
            lines += [
                f"### {kind.capitalize()}: {len(group)} test(s)",
                format_block("\n".join([*description, "", *_list_test_ids(group)])),
            ]
            lines += ["The first one's message:", format_block(first.message)]
            if commands.get(first.id):
                lines += ["To reproduce it:", format_block(commands[first.id])]
    head = [f"## {escape(title)}", "\n".join(f"- {escape(fact)}" for fact in facts)]
    return "\n\n".join([*head, *lines]) + "\n" if lines else ""
