"""Turns measurements into the content of benchmark.json: medians, ratios and the verdict."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from easybuild.teststep.journal.verdict import FAILED, INCOMPLETE, PASSED
from easybuild.torchtools.benchmark import intervals, patterns
from easybuild.torchtools.benchmark.intervals import FEWEST_ROUNDS, SLOWER, Ratio
from easybuild.torchtools.benchmark.schedule import Candidate
from easybuild.torchtools.benchmark.workloads import OVERLAP, Workload
from easybuild.torchtools.builds.build import TITLES

FORMAT = 1


@dataclass
class Figures:
    """One target's results in one row. A field that does not apply is None, and is left out of benchmark.json."""

    failed: str | None = None
    skipped: str | None = None
    median: float | None = None
    seconds: Sequence[float] | None = None
    rate: float | None = None
    unit: str | None = None
    note: str | None = None
    deviation: float | None = None
    tolerance: float | None = None
    same_results: bool | None = None
    # The speed relative to the baseline.
    ratio: Ratio | None = None

    def to_json(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {**given, **(_ratio_to_json(self.ratio) if self.ratio else {})}


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    # By the target's label.
    targets: Mapping[str, Figures]

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "workload": self.workload.name,
            **{key: getattr(self.workload, key) for key in ("kind", "device", "dtype", "parameters")},
            "targets": {label: figures.to_json() for label, figures in self.targets.items()},
        }


def _ratio_to_json(ratio: Ratio) -> dict[str, Any]:
    return {**dataclasses.asdict(ratio), "verdict": ratio.verdict}


def analyse(
    workloads: Sequence[Workload],
    candidates: Sequence[Candidate],
    nodes: int = 1,
    fail_below: float | None = None,
    interrupted: bool = False,
) -> dict[str, Any]:
    rows, overall = _make_rows(workloads, candidates)
    failures = [*_describe_failures(rows), *_describe_slow_rows(rows, fail_below, certain=True)]
    doubts = list(_describe_slow_rows(rows, fail_below, certain=False))
    if interrupted:
        doubts.append("interrupted")
    elif not failures and len(overall) < len(candidates) - 1:
        failures.append("no workload ran on both the baseline and each other target")
    builds = [candidate.installation.build for candidate in candidates]
    return {
        "format": FORMAT,
        "verdict": FAILED if failures else INCOMPLETE if doubts else PASSED,
        "reasons": [*failures, *doubts],
        "fail_below": fail_below,
        "confidence": intervals.CONFIDENCE,
        "targets": {
            candidate.label: {"options": list(candidate.options), **dataclasses.asdict(candidate.installation)}
            for candidate in candidates
        },
        "differences": [name for name in TITLES if len({getattr(build, name) for build in builds}) > 1],
        "overall": {label: _ratio_to_json(ratio) for label, ratio in overall.items()},
        "results": [row.to_json() for row in rows],
        "overlap": list(_sum_up_overlaps(workloads, candidates, nodes)),
    }


def find_undecided(workloads: Sequence[Workload], candidates: Sequence[Candidate], threshold: float) -> set[str]:
    """Return the names of the workloads with a row whose interval includes the threshold."""
    rows, _ = _make_rows(workloads, candidates)
    ratios = ((row.workload.name, figures.ratio) for row in rows for figures in row.targets.values())
    return {name for name, ratio in ratios if ratio and ratio.low < threshold <= ratio.high}


def _make_rows(workloads: Sequence[Workload], candidates: Sequence[Candidate]) -> tuple[list[Row], dict[str, Ratio]]:
    """Return the rows, and the overall ratio of each target except the baseline."""
    rows = []
    for workload in workloads:
        names = [name for each in candidates for result in each.results[workload.name] for name in result["rows"]]
        for name in dict.fromkeys(names or [workload.name]):
            figures = {each.label: _compute_figures(name, workload, each) for each in candidates}
            rows.append(Row(name, workload, figures))
    return rows, _add_ratios(rows, [each.label for each in candidates])


def _compute_figures(name: str, workload: Workload, candidate: Candidate) -> Figures:
    if problem := candidate.problems.get(workload.name):
        return Figures(problem.get("failed"), problem.get("skipped"))
    samples = [result["rows"][name] for result in candidate.results[workload.name]]
    if not samples:
        return Figures(skipped="not reached")
    seconds = [sample["seconds"] for sample in samples]
    figures = Figures(median=statistics.median(seconds), seconds=seconds, note=samples[0].get("note") or None)
    if samples[0].get("amount"):
        figures.rate, figures.unit = samples[0]["amount"] / figures.median, f"{samples[0]['unit']}/s"
    if "deviation" in samples[0]:
        figures.deviation = deviation = max(sample["deviation"] for sample in samples)
        figures.tolerance, figures.same_results = workload.tolerance, deviation <= workload.tolerance
    return figures


def _add_ratios(rows: Sequence[Row], labels: Sequence[str]) -> dict[str, Ratio]:
    """Set the ratios of each target except the baseline. Return each target's geometric mean over the rows."""
    logs: dict[str, list[tuple[Figures, list[float]]]] = {label: [] for label in labels[1:]}
    for row in rows:
        baseline, *others = row.targets.values()
        for label, figures in zip(logs, others):
            pairs = intervals.log_ratios(baseline.seconds or (), figures.seconds or ())
            if len(pairs) >= FEWEST_ROUNDS:
                logs[label].append((figures, pairs))
    # One comparison for each row, and one for the mean of several rows.
    comparisons = sum(len(found) + 1 if len(found) > 1 else len(found) for found in logs.values())
    overall = {}
    for label, found in logs.items():
        for figures, pairs in found:
            figures.ratio = intervals.estimate(pairs, comparisons)
        if found:
            means = list(map(statistics.fmean, zip(*(pairs for _, pairs in found))))
            overall[label] = intervals.estimate(means, comparisons)
    return overall


def _describe_failures(rows: Sequence[Row]) -> Iterator[str]:
    failed: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        for label, figures in row.targets.items():
            if figures.failed is not None:
                failed.setdefault((label, figures.failed), {})[row.workload.name] = None
            elif figures.same_results is False:
                yield (
                    f"{row.name} gave other results on {label} than in its first run: off by "
                    f"{figures.deviation:.1e} of the largest value, and {figures.tolerance:g} is allowed"
                )
    for (label, cause), names in failed.items():
        yield f"{', '.join(names) if len(names) < 4 else f'{len(names)} workloads'} failed on {label}: {cause}"


def _describe_slow_rows(rows: Sequence[Row], threshold: float | None, certain: bool) -> Iterator[str]:
    """Describe the ratios below the threshold: either the certain ones, or those that noise could explain."""
    for row in rows:
        for label, figures in row.targets.items():
            ratio = figures.ratio
            if threshold is None or ratio is None or ratio.ratio >= threshold:
                continue
            if certain == (ratio.high < threshold or ratio.verdict == SLOWER):
                finding = f"{row.name} on {label} is at {ratio.ratio:.2f}, below {threshold:g}"
                yield finding if certain else f"{finding}, but that may be noise; use more --rounds or a quiet node"


def _sum_up_overlaps(workloads: Sequence[Workload], candidates: Sequence[Candidate], nodes: int) -> Iterator[Any]:
    for workload in workloads:
        world = workload.processes * nodes
        for candidate in candidates:
            if workload.kind == OVERLAP and (results := candidate.results[workload.name]):
                sizes = {name: len(axis.groups(world)[0]) for name, axis in workload.axes.items()}
                summary = patterns.summarise(workload.blocks, sizes, [result["overlap"] for result in results])
                yield {"workload": workload.name, "target": candidate.label, "ranks": world, **summary}
