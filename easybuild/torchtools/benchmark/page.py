"""Renders benchmark.html: a single file without scripts or external resources."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator
from html import escape
from pathlib import Path
from string import Template

from easybuild.teststep.reports.html_report import read_shared_style
from easybuild.torchtools.benchmark import tables
from easybuild.torchtools.benchmark.tables import Document, Table

_WIDTH, _NAMES, _VALUES, _LINE, _TOP = 900, 270, 150, 22, 44
# The limit of the chart's axis. One very wide interval would otherwise shrink all others to dots.
_FARTHEST = 16.0


def as_html(report: Document) -> str:
    targets = (
        f"<li><b>{label}</b>: <code>{escape(shlex.join(target['options']))}</code>, "
        f"PyTorch {escape(target['build']['version'])}</li>"
        for label, target in report["targets"].items()
    )
    shown = [tables.tabulate_differences(report), tables.tabulate_speeds(report), *tables.tabulate_overlaps(report)]
    return Template(Path(__file__).with_name("page.html").read_text()).substitute(
        style=read_shared_style(),
        verdict=report["verdict"],
        targets="".join(targets),
        reasons="".join(f"<li>{escape(reason)}</li>" for reason in report["reasons"]),
        warning=tables.get_busy_warning(report),
        chart=_render_chart(report),
        tables="\n".join(map(_render_table, shown)),
        notes="".join(f"<li>{escape(note)}</li>" for note in tables.list_notes(report)),
    )


def _render_table(table: Table) -> str:
    rows = []
    for number, row in enumerate(table.rows):
        tag = "td" if number else "th"
        styles = (' class="number"' if column in table.numbers else "" for column in range(len(row)))
        rows.append("".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for style, cell in zip(styles, row)))
    return f"<h2>{escape(table.title)}</h2><div><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></div>"


def _render_chart(report: Document) -> str:
    """Draw a dot and an interval for each ratio, on a logarithmic scale."""
    groups = [(row["name"], row["targets"]) for row in report["results"]]
    if len(groups) > 1:
        groups.append((tables.OVERALL, report["overall"]))
    several = len(report["targets"]) > 2
    points = [
        (f"{name}, {label}" if several else name, figures)
        for name, targets in groups
        for label, figures in targets.items()
        if "ratio" in figures
    ]
    if not points:
        return "<p>Too little was measured for a chart.</p>"
    threshold = report["fail_below"]
    ends = [min(max(figures[key], 1 / _FARTHEST), _FARTHEST) for _, figures in points for key in ("low", "high")]
    powers = [math.log2(value) for value in (*ends, *(figures["ratio"] for _, figures in points), threshold or 1)]
    first, last = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    height = _TOP + _LINE * len(points)

    def x(ratio: float) -> str:
        share = min(1.0, max(0.0, (math.log2(ratio) - first) / (last - first)))
        return f"{_NAMES + share * (_WIDTH - _NAMES - _VALUES):.1f}"

    def rule(ratio: float, style: str, label: str, label_y: int) -> str:
        line = f'<line class="{style}" x1="{x(ratio)}" x2="{x(ratio)}" y1="{label_y + 4}" y2="{height}"/>'
        return f'{line}<text x="{x(ratio)}" y="{label_y}" text-anchor="middle">{label}</text>'

    def shapes() -> Iterator[str]:
        for power in range(first, last + 1):
            yield rule(2**power, "grid" if power else "same", f"{2**power:.3g}", _TOP - 12)
        if threshold:
            yield rule(threshold, "gate", f"fails below {threshold:g}", 14)
        for number, (name, figures) in enumerate(points):
            y = _TOP + _LINE * number + _LINE // 2
            yield (
                f'<g class="{figures["verdict"].replace(" ", "-")}"><title>{tables.format_interval(figures)}</title>'
                f'<text x="{_NAMES - 12}" y="{y + 4}" text-anchor="end">{escape(name)}</text>'
                f'<line x1="{x(figures["low"])}" x2="{x(figures["high"])}" y1="{y}" y2="{y}"/>'
                f'<circle cx="{x(figures["ratio"])}" cy="{y}" r="4"/>'
                f'<text x="{_WIDTH - _VALUES + 16}" y="{y + 4}">{figures["ratio"]:.2f} {figures["verdict"]}</text></g>'
            )

    title = f"Speed relative to {next(iter(report['targets']))}, with confidence intervals"
    frame = f'role="img" aria-label="{title}" viewBox="0 0 {_WIDTH} {height}"'
    return f"<h2>{title}</h2><svg {frame}>{''.join(shapes())}</svg>"
