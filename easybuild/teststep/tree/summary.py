"""The text that ends a check of a tree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from easybuild.teststep.reports.text import shorten_list
from easybuild.teststep.results import ERROR, KNOWN_FAILURE, SKIPPED
from easybuild.teststep.tree.judging import Judgement, TreeCause
from easybuild.teststep.units import format_duration
from easybuild.teststep.worker.general.model import NEXT, join_some

_CAUSES_SHOWN = 30
_LINES_SHOWN = 8


def format_headline(judgement: Judgement) -> str:
    causes = [cause for cause in judgement.causes if cause.new_in]
    total = f"{len(judgement.verdicts):,} module{'s' if len(judgement.verdicts) > 1 else ''}"
    if not causes:
        checked = f"{len(judgement.verdicts) - len(judgement.unchecked):,} of {total}" if judgement.unchecked else total
        return f"Nothing {'new ' if judgement.baseline else ''}fails in {checked}"
    new = "new " if judgement.baseline else ""
    subject = f"{len(causes)} {new}causes explain" if causes[1:] else f"1 {new}cause explains"
    return f"{subject} {len(judgement.newly_failing):,} of {total}"


def list_details(cause: TreeCause) -> list[str]:
    return [*cause.evidence, f"{NEXT}{cause.advice}"]


def list_reasons(judgement: Judgement) -> list[str]:
    reasons = []
    if failing := judgement.newly_failing:
        reasons.append(f"{len(failing):,} module(s) {'newly ' if judgement.baseline else ''}fail")
    if waiting := [name for name in judgement.unchecked if name not in judgement.results]:
        why = f" ({judgement.run.stopped})" if judgement.run.stopped else ""
        reasons.append(f"{len(waiting):,} module(s) were not checked{why}; continue with --resume")
    if unfinished := [name for name in judgement.unchecked if name in judgement.results]:
        reasons.append(f"the check of {join_some(unfinished)} did not finish")
    return reasons


def list_notes(judgement: Judgement) -> Iterator[str]:
    """Yield what there is to say besides the causes."""
    old = sorted(judgement.failing - set(judgement.newly_failing))
    for names, text in (
        (judgement.newly_failing if judgement.baseline else (), "Newly failing"),
        (old, "Failing as in the baseline"),
        (judgement.repaired, "Repaired since the baseline"),
        (judgement.removed, "Removed since the baseline"),
    ):
        if names:
            yield f"{text}: {join_some(names)}"
    results = judgement.results.items()
    errors = [
        f"WARNING: {name}: {each.message}"
        for name, result in results
        for each in result.checks
        if each.outcome == ERROR
    ]
    yield from shorten_list(errors, _LINES_SHOWN)
    yield from shorten_list([f"WARNING: {each}" for each in judgement.run.header.warnings], _LINES_SHOWN)


def describe_system_changes(judgement: Judgement) -> list[str]:
    """Return a line for each changed file, those that failing modules use first."""
    failing = set(judgement.newly_failing)

    def find_share(modules: Sequence[str]) -> float:
        return len(failing.intersection(modules)) / len(modules)

    changes = sorted(judgement.system_changes, key=lambda each: -find_share(each["modules"]))
    return [f"{each['path']} {each['change']}; used by {join_some(each['modules'])}" for each in changes]


def describe_totals(judgement: Judgement) -> str:
    modules = ", ".join(f"{count:,} {name}" for name, count in sorted(Counter(judgement.verdicts.values()).items()))
    checks = Counter(each.outcome for result in judgement.results.values() for each in result.checks)
    more = "".join(f", {checks[name]:,} {name}" for name in (SKIPPED, KNOWN_FAILURE) if checks[name])
    return f"Modules: {modules}. Checks: {sum(checks.values()):,}{more}. Time: {format_duration(judgement.run.seconds)}"


def summarise(judgement: Judgement) -> str:
    lines = [format_headline(judgement)]
    causes = [cause for cause in judgement.causes if cause.new_in]
    for cause in causes[:_CAUSES_SHOWN]:
        lines += [cause.summary, *(f"  {line}" for line in list_details(cause))]
    if causes[_CAUSES_SHOWN:]:
        lines.append(f"... and {len(causes) - _CAUSES_SHOWN} more causes, in the report")
    if changes := describe_system_changes(judgement):
        lines.append(f"{len(changes):,} system file(s) differ from the baseline:")
        lines += [f"  {line}" for line in shorten_list(changes, _LINES_SHOWN, "... and {} more, in the report")]
    reasons = "; ".join(list_reasons(judgement))
    verdict = f"Verdict: {judgement.verdict}{reasons and f' ({reasons})'}"
    return "\n".join([*lines, *list_notes(judgement), verdict, describe_totals(judgement)])
