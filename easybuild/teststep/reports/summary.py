"""The closing summary."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from easybuild.teststep.journal import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import Result
from easybuild.teststep.journal.run_directory import log_name
from easybuild.teststep.journal.verdict import Verdict
from easybuild.teststep.lists.selectors import split_id
from easybuild.teststep.reports import content
from easybuild.teststep.units import format_duration

_SHOWN = 10
_MESSAGE_LINES = 8


def summarise(record: RunState, verdict: Verdict, directory: Path) -> str:
    lines = ["", *_group_lines(record, verdict)]
    failures = content.failures(record)
    for failure in failures[:_SHOWN]:
        lines += _failure_lines(record, failure, directory)
    if len(failures) > _SHOWN:
        lines.append(f"\n... and {len(failures) - _SHOWN} more failures, in the report")
    finished = record.results.values()
    lines += _listed(
        "Flaky (failed, then passed alone)", [each.id for each in finished if each.outcome == results.FLAKY]
    )
    lines += _listed(
        "Known failures that passed (remove them?)", [each.id for each in finished if each.unexpected_pass]
    )
    left_out = Counter(split_id(test.id)[0] for test in record.tests() if test.outcome == results.NOT_RUN)
    listed = {file for _, file in record.planned}
    lines += _listed("Not run", [f"{file} ({count if file in listed else 'all'})" for file, count in left_out.items()])
    lines += ["", *(f"WARNING: {warning}" for warning in record.warnings[: 3 * _SHOWN])]
    if len(record.warnings) > 3 * _SHOWN:
        lines.append("WARNING: there are more warnings in the report")
    reasons = f": {'; '.join(verdict.reasons)}" if verdict.reasons else ""
    lines += [
        f"Verdict: {verdict.name}{reasons}",
        f"Mode {record.header['mode']}, {format_duration(record.seconds)}: "
        + (content.describe_counts(verdict.totals) or "no tests"),
        f"Report: {directory / 'report.html'}",
    ]
    return "\n".join(lines)


def _group_lines(record: RunState, verdict: Verdict) -> Iterator[str]:
    width = max(map(len, record.groups), default=0)
    skipped: dict[str, list[str]] = {}
    for row in content.group_rows(record, verdict):
        if row["counts"] or not row["skipped"]:
            counts = content.describe_counts(Counter(row["counts"])) or "no tests"
            yield f"  {row['name']:<{width}}  {format_duration(row['seconds']):>6}  {counts}"
        if row["skipped"]:
            skipped.setdefault(row["skipped"], []).append(row["name"])
    for reason, names in skipped.items():
        yield f"  Skipped {', '.join(names)}: {reason}"


def _failure_lines(record: RunState, failure: Result, directory: Path) -> Iterator[str]:
    yield f"\n{failure.outcome.upper()} {failure.id}"
    yield textwrap.indent("\n".join(failure.message.splitlines()[:_MESSAGE_LINES]), "    ")
    if (log := directory / log_name(split_id(failure.id)[0])).exists():
        yield f"  log: {log}"
    if command := content.reproduce_command(record, failure):
        yield f"  reproduce: {command}"


def _listed(title: str, entries: Sequence[str]) -> list[str]:
    more = [f"  ... and {len(entries) - _SHOWN} more"] if len(entries) > _SHOWN else []
    return [f"\n{title}:", *(f"  {entry}" for entry in entries[:_SHOWN]), *more] if entries else []
