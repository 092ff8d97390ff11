"""report.html for a tree: the causes, and a table of modules that can be searched. It needs no network."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template

from easybuild.teststep.journal.verdict import FAILED, INCOMPLETE, PASSED
from easybuild.teststep.reports.html_report import read_shared_style
from easybuild.teststep.results import NOT_RUN
from easybuild.teststep.tree import summary
from easybuild.teststep.tree.judging import Judgement

_WORST_FIRST = (FAILED, INCOMPLETE, NOT_RUN, PASSED)


def render_page(judgement: Judgement) -> str:
    header = judgement.run.header
    changes = summary.describe_system_changes(judgement)
    return Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
        style=read_shared_style(),
        verdict=judgement.verdict,
        title=_escape(header.prefix),
        totals=_escape(f"{summary.describe_totals(judgement)}. On {header.host} ({header.processor}), {header.date}."),
        notes=_render_items([*summary.list_reasons(judgement), *summary.list_notes(judgement)]),
        headline=_escape(summary.format_headline(judgement)),
        causes="".join(_render_causes(judgement)),
        changes=f"<h2>System files that differ from the baseline</h2><ul>{_render_items(changes)}</ul>"
        if changes
        else "",
        data=_render_data(judgement),
    )


def _escape(text: str) -> str:
    return html.escape(text).replace("\0", "\\x00")


def _render_items(lines: Iterable[str]) -> str:
    return "".join(f"<li>{_escape(line)}</li>" for line in lines)


def _render_causes(judgement: Judgement) -> Iterator[str]:
    for number, cause in enumerate(judgement.causes):
        age = "" if cause.new_in else ' <small class="known-failure">as in the baseline</small>'
        yield f'<section class="cause{"" if cause.new_in else " old"}" id="cause-{number}">'
        yield f"<h3>{_escape(cause.summary)}{age}</h3><ul>{_render_items(summary.list_details(cause))}</ul>"
        yield f"<details><summary>{len(cause.modules):,} module(s)</summary>"
        yield f"<p>{_escape(', '.join(cause.modules))}</p></details></section>"


def _render_data(judgement: Judgement) -> str:
    causes: dict[str, list[int]] = {}
    for number, cause in enumerate(judgement.causes):
        for name in cause.modules:
            causes.setdefault(name, []).append(number)
    at_fault = {name for cause in judgement.causes for name in cause.at_fault}
    rows = []
    for name, verdict in sorted(judgement.verdicts.items(), key=lambda each: _WORST_FIRST.index(each[1])):
        result = judgement.results.get(name)
        checks = [[each.outcome, each.id, each.message] for each in result.checks] if result else []
        rows.append([name, verdict, name in at_fault, causes.get(name, []), result.seconds if result else 0, checks])
    # Without a "<", nothing in the data can end the script element.
    return json.dumps({"causes": [each.summary for each in judgement.causes], "modules": rows}).replace("<", "\\u003c")
