"""Sorts failures by how they fare when run again, here and on a reference, and writes up the findings."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from easybuild.teststep.journal import results
from easybuild.teststep.journal.results import Result
from easybuild.teststep.reports.content import as_selector
from easybuild.teststep.reports.text import first_few

ONLY_HERE, REFERENCE_TOO, FLAKY, UNDECIDED = "fails only here", "fails on the reference too", "flaky", "undecided"
KINDS = (ONLY_HERE, REFERENCE_TOO, FLAKY, UNDECIDED)
_PASSES = (results.PASSED, results.FLAKY)
_VARYING = re.compile(r"(?:/[\w.+-]+){2,}|0x[0-9a-f]+|(?<![A-Za-z_0-9])[-+]?[0-9][0-9.]*(?:e[-+]?[0-9]+)?")
_TESTS_PER_CAUSE = 20


@dataclass(frozen=True)
class Finding:
    failure: Result
    kind: str
    # Why it is undecided.
    note: str = ""


def sort_failure(failure: Result, again: Result | None, reference: Result | None) -> Finding:
    """Tell whose fault a failure is. Only the same kind of failure on the reference clears this build."""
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
    return Finding(failure, REFERENCE_TOO)


def _reason(result: Result | None) -> str:
    return f" ({cause(result)})" if result else ""


def _error_type(result: Result) -> tuple[str, str]:
    first = cause(result)
    return result.outcome, "AssertionError" if first.startswith("assert ") else first.partition(":")[0]


def cause(result: Result) -> str:
    """The message's first line, without the numbers and paths that vary between failures of one cause."""
    first = next(filter(None, map(str.strip, result.message.splitlines())), result.outcome)
    return _VARYING.sub("#", first)[:160]


def by_cause(findings: Sequence[Finding], kind: str) -> list[tuple[str, list[Finding]]]:
    """Group the findings of one kind, the commonest cause first."""
    groups: dict[str, list[Finding]] = {}
    for finding in (each for each in findings if each.kind == kind):
        title = "; ".join(filter(None, [cause(finding.failure), finding.note]))
        groups.setdefault(title, []).append(finding)
    return sorted(groups.items(), key=lambda item: -len(item[1]))


def overview(findings: Sequence[Finding]) -> Iterator[str]:
    for kind in KINDS:
        if groups := by_cause(findings, kind):
            yield f"\n{kind.capitalize()} ({sum(len(group) for _, group in groups)}):"
        for title, group in groups:
            yield f"  {title}"
            yield from (f"    {name}" for name in _names(group))


def _names(group: Sequence[Finding]) -> list[str]:
    return first_few([finding.failure.id for finding in group], _TESTS_PER_CAUSE)


def known_failures(findings: Sequence[Finding], reference: str, version: str) -> str:
    """Write the YAML for the failures that are not this build's fault."""
    entries = []
    for finding in (each for each in findings if each.kind in (REFERENCE_TOO, FLAKY)):
        why = "Passes when run again" if finding.kind == FLAKY else f"Fails on {reference} too"
        entries.append(
            {
                "test": as_selector(finding.failure.id),
                "reason": f"{why}: {cause(finding.failure)}".encode(errors="backslashreplace").decode(),
                **({"when": {"version": f"=={version}"}} if version else {}),
                **({"flaky": True} if finding.kind == FLAKY else {}),
            }
        )
    return yaml.safe_dump({"known_failures": entries}, sort_keys=False, width=math.inf) if entries else ""


def issue_text(findings: Sequence[Finding], title: str, facts: Sequence[str], commands: dict[str, str]) -> str:
    """Write Markdown about the rest. `commands` reproduce a failure, by its id."""
    lines = []
    for kind in (ONLY_HERE, UNDECIDED):
        for summary, group in by_cause(findings, kind):
            first = group[0].failure
            lines += [
                f"### {kind.capitalize()}: {len(group)} test(s)",
                _fenced("\n".join([summary, "", *_names(group)])),
            ]
            lines += ["The first one's message:", _fenced(first.message)]
            lines += ["To reproduce it:", _fenced(commands[first.id])] if commands.get(first.id) else []
    return "\n\n".join([f"## {title}", "\n".join(f"- {fact}" for fact in facts), *lines]) + "\n" if lines else ""


def _fenced(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}\n{text.strip()}\n{fence}"
