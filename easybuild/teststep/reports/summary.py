"""The closing summary."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import yaml

from easybuild.teststep import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.run_directory import name_log
from easybuild.teststep.journal.verdict import Verdict
from easybuild.teststep.lists.model import BUILD_TOOLS
from easybuild.teststep.messages import describe_alike, normalise_message
from easybuild.teststep.reports import content
from easybuild.teststep.reports.causes import describe_causes
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.reports.excuses import describe_unexpected_passes, list_uses
from easybuild.teststep.reports.text import shorten_list
from easybuild.teststep.results import Result
from easybuild.teststep.units import format_duration
from easybuild.teststep.worker.excerpts import select_lines

_SHOWN, _REASONS_SHOWN = 10, 5
_MESSAGE_LINES = 8


def summarise(run: FinishedRun, will_move: bool = False) -> str:
    """Return the summary. With `will_move`, it has no path into the run directory."""
    state, verdict = run.state, run.verdict
    lines = ["", *describe_causes(run.causes), ""] if run.causes else [""]
    lines += _describe_groups(state, verdict)
    # One failure of each cause says more than ten of the first.
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*(cause.tests for cause in run.causes)))
    failures = [state.results[test] for test in in_turns if test]
    for failure in failures[:_SHOWN]:
        lines += _describe_failure(run, failure, will_move)
    if failures[_SHOWN:]:
        lines.append(f"\n... and {len(failures) - _SHOWN} more failures, in the report")
    lines += _describe_acceptance(run, failures)
    finished = state.results.values()
    flaky = [each.id for each in finished if each.outcome == results.FLAKY]
    lines += _format_section("Flaky (failed, then passed alone)", flaky)
    used = [use.describe() for use in list_uses(finished) if use.failed]
    lines += _format_section("Known failures that were accepted", used)
    lines += _format_section("Known failures that passed (remove them?)", describe_unexpected_passes(finished))
    skips: dict[str, list[Result]] = {}
    for skip in (each for each in finished if each.outcome == results.SKIPPED):
        skips.setdefault(normalise_message(skip), []).append(skip)
    by_reason = [f"{len(alike):>5}  {describe_alike(alike)}" for alike in sorted(skips.values(), key=len, reverse=True)]
    lines += _format_section("Skipped tests, by reason", by_reason, _REASONS_SHOWN)
    left_out = Counter(test.file for test in state.tests() if test.outcome == results.NOT_RUN)
    listed = {file for _, file in state.planned}
    not_run = [f"{file} ({count if file in listed else 'all'})" for file, count in left_out.items()]
    lines += _format_section("Not run", not_run)
    warnings = shorten_list(list(state.warnings), 3 * _SHOWN, "there are {} more warnings in the report")
    lines += ["", *(f"WARNING: {warning}" for warning in warnings)]
    reasons = f": {'; '.join(verdict.explanations)}" if verdict.reasons else ""
    groups, title = content.describe_skips(state), state.header.title
    lines += [
        f"Tested: {content.describe_installation(state.header)}",
        f"Verdict: {verdict.name}{reasons}" + (f" ({groups})" if groups else ""),
        f"{title[:1].upper()}{title[1:]}, {format_duration(state.seconds)}: "
        + (content.describe_counts(verdict.totals) or "no tests"),
    ]
    if run.write_error:
        lines.append(f"No report: {run.storage_problem}; --resume writes them")
    elif not will_move:
        lines.append(f"Report: {run.directory.html}")
    return "\n".join(lines)


def _describe_groups(state: RunState, verdict: Verdict) -> Iterator[str]:
    width = max(map(len, state.groups), default=0)
    skipped: dict[str, list[str]] = {}
    for row in content.build_group_rows(state, verdict):
        if row["counts"] or not row["skipped"]:
            counts = content.describe_counts(Counter(row["counts"])) or "no tests"
            yield f"  {row['name']:<{width}}  {format_duration(row['seconds']):>6}  {counts}"
        if row["skipped"]:
            skipped.setdefault(row["skipped"], []).append(row["name"])
    for reason, names in skipped.items():
        yield f"  Skipped {', '.join(names)}: {reason}"


def _describe_failure(run: FinishedRun, failure: Result, will_move: bool) -> Iterator[str]:
    yield f"\n{failure.outcome.upper()} {failure.id}"
    yield textwrap.indent("\n".join(select_lines(failure.message.splitlines(), _MESSAGE_LINES)), "    ")
    if (log := run.directory.path / name_log(failure.file)).exists():
        yield f"  log: {f'{log.relative_to(run.directory.path)}, in the results' if will_move else log}"
    if command := run.reproduce_command(failure):
        yield f"  reproduce: {command}"


def _describe_acceptance(run: FinishedRun, failures: Sequence[Result]) -> list[str]:
    """Return the entries that would accept a build tool's failures, since their ids differ from the tool's names."""
    header = run.state.header
    of_tool = (each for each in failures if run.state.groups[each.group].files.get(each.file) in BUILD_TOOLS)
    tests = [each.id for each in of_tool if not each.is_outside_tests]
    if not tests:
        return []
    condition = {"version": f"=={header.version}"} if re.fullmatch(r"[\d.]+", header.version) else {}
    entries = [
        {"test": test, "reason": "WHY", **({"when": dict(condition)} if condition else {})} for test in tests[:_SHOWN]
    ]
    more = [f"The other {len(tests) - _SHOWN} need entries too. One name with * can stand for many."]
    text = yaml.safe_dump({header.software: entries}, sort_keys=False, allow_unicode=True, width=1000)
    return [
        "\nTo accept a failure, add it to your site's file of known failures:",
        textwrap.indent(text.rstrip(), "  "),
        *(more if tests[_SHOWN:] else ()),
    ]


def _format_section(title: str, entries: Sequence[str], limit: int = _SHOWN) -> list[str]:
    return [f"\n{title}:", *(f"  {entry}" for entry in shorten_list(entries, limit))] if entries else []
