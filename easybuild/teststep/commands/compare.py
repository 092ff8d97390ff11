"""Show what changed from one run to another: the tests, and the installations."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from easybuild.teststep.analysis import compare
from easybuild.teststep.commands.arguments import parse_path
from easybuild.teststep.commands.choice import choose_software_by_name
from easybuild.teststep.journal.header import Header
from easybuild.teststep.journal.identity import Aspect, find_difference
from easybuild.teststep.reports.json_report import Report
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.reports.text import shorten_list

_SHOWN = 25
_LONGEST_VALUE = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in ("before", "after"):
        parser.add_argument(name, type=parse_path, metavar="RUN", help=f"the run {name}, or its test-reports folder")
    parser.add_argument("--all", action="store_true", help=f"list every test, not the first {_SHOWN} of each kind")


def run(arguments: argparse.Namespace) -> int:
    before, after = map(choose_software_by_name(arguments.software).read_run, (arguments.before, arguments.after))
    changed = compare.find_changed_tests(before.tests, after.tests)
    lines = [f"Before: {before.path} ({len(before.tests)} tests)", f"After:  {after.path} ({len(after.tests)} tests)"]
    for kind, pairs in changed.items():
        described = [_describe(kind, pair) for pair in pairs]
        shown = shorten_list(described, len(pairs) if arguments.all else _SHOWN, "... and {} more (--all)")
        if pairs:
            lines += [f"\n{kind} ({len(pairs)}):", *(f"  {line}" for line in shown)]
    if not any(changed.values()):
        lines.append("\nNo test changed.")
    Progress().say("\n".join([*lines, "", *_compare_installations(before, after)]))
    return 1 if changed[compare.FAILING] else 0


def _describe(kind: str, pair: compare.Change) -> str:
    old, new = pair
    if old and new and kind == compare.SLOWER:
        return f"{new.id}  {old.seconds:.1f}s -> {new.seconds:.1f}s"
    test_id = next(each.id for each in pair if each)
    why = f": {new.message.strip().splitlines()[0][:160]}" if new and new.message.strip() else ""
    return f"{test_id}  {old.outcome if old else 'absent'} -> {new.outcome if new else 'absent'}{why}"


def _compare_installations(before: Report, after: Report) -> Iterator[str]:
    if not before.verdict or not after.verdict:
        yield "The installations cannot be compared: a test-reports folder does not describe its own."
        return
    old, new = compare.keep_shared_keys(before.header.provenance.easyconfig, after.header.provenance.easyconfig)
    rows = compare.find_changed_facts(_collect_facts(before.header, old), _collect_facts(after.header, new))
    rows = [row for row in rows if row[0] != "hardware.free_memory_mb"]
    is_same = not find_difference(before.header, after.header, [Aspect.INSTALLATION])
    if before.header.is_of_older_release != after.header.is_of_older_release:
        yield "One run is of an older release, so it is not known whether both tested the same installation."
    else:
        yield "Both runs tested the same installation." if is_same else "The installations differ."
    for name, *values in rows:
        yield f"  {name}"
        for side, value in zip(("before:", "after: "), values):
            yield f"    {side} {textwrap.shorten(value, _LONGEST_VALUE)}"


def _collect_facts(header: Header, easyconfig: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "mode": header.mode,
        "list": asdict(header.list),
        "installation": header.installation,
        "easyconfig": easyconfig,
        "hardware": asdict(header.hardware),
        "versions": header.versions,
    }
