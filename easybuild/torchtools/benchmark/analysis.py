"""From the measurements to the report: medians, ratios, and the verdict. benchmark.json holds it as it is."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from easybuild.teststep.journal.verdict import FAILED, INCOMPLETE, PASSED
from easybuild.torchtools.benchmark import intervals, patterns
from easybuild.torchtools.benchmark.intervals import FEWEST_ROUNDS, SLOWER
from easybuild.torchtools.benchmark.schedule import Candidate
from easybuild.torchtools.benchmark.workloads import OVERLAP, Workload
from easybuild.torchtools.builds.build import TITLES

FORMAT = 1


@dataclass
class Figures:
    """What one target did in one row. What does not apply is None, and is left out of benchmark.json."""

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
    # Its speed relative to the baseline.
    ratio: intervals.Ratio | None = None

    def stored(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {**given, **(_stored_ratio(self.ratio) if self.ratio else {})}


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    # By the target's label.
    targets: Mapping[str, Figures]

    def stored(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "workload": self.workload.name,
            **{key: getattr(self.workload, key) for key in ("kind", "device", "dtype", "parameters")},
            "targets": {label: figures.stored() for label, figures in self.targets.items()},
        }


def _stored_ratio(ratio: intervals.Ratio) -> dict[str, Any]:
    return {**dataclasses.asdict(ratio), "verdict": ratio.verdict}


def analyse(
    workloads: Sequence[Workload],
    candidates: Sequence[Candidate],
    nodes: int = 1,
    fail_below: float | None = None,
    interrupted: bool = False,
) -> dict[str, Any]:
    rows = [row for workload in workloads for row in _rows(workload, candidates)]
    overall = _add_ratios(rows, [candidate.label for candidate in candidates])
    failures = [*_failures(rows), *_gate(rows, fail_below, certain=True)]
    doubts = list(_gate(rows, fail_below, certain=False))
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
        "overall": {label: _stored_ratio(ratio) for label, ratio in overall.items()},
        "results": [row.stored() for row in rows],
        "overlap": list(_overlaps(workloads, candidates, nodes)),
    }


def undecided(workloads: Sequence[Workload], candidates: Sequence[Candidate], threshold: float) -> set[str]:
    """Name the workloads with a row that may lie on either side of the threshold."""
    rows = [row for workload in workloads for row in _rows(workload, candidates)]
    _add_ratios(rows, [candidate.label for candidate in candidates])
    ratios = ((row.workload.name, figures.ratio) for row in rows for figures in row.targets.values())
    return {name for name, ratio in ratios if ratio and ratio.low < threshold <= ratio.high}


def _rows(workload: Workload, candidates: Sequence[Candidate]) -> Iterator[Row]:
    results = (result for candidate in candidates for result in candidate.results[workload.name])
    names = list(dict.fromkeys(name for result in results for name in result["rows"]))
    for name in names or [workload.name]:
        yield Row(name, workload, {candidate.label: _figures(name, workload, candidate) for candidate in candidates})


def _figures(name: str, workload: Workload, candidate: Candidate) -> Figures:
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


def _add_ratios(rows: Sequence[Row], labels: Sequence[str]) -> dict[str, intervals.Ratio]:
    """Give each target but the first its ratios, and return their geometric mean over the rows."""
    logs: dict[str, list[tuple[Figures, list[float]]]] = {label: [] for label in labels[1:]}
    for row in rows:
        baseline, *others = row.targets.values()
        for label, figures in zip(logs, others):
            pairs = intervals.log_ratios(baseline.seconds or (), figures.seconds or ())
            if len(pairs) >= FEWEST_ROUNDS:
                logs[label].append((figures, pairs))
    comparisons = sum(len(found) + (len(found) > 1) for found in logs.values())
    overall = {}
    for label, found in logs.items():
        for figures, pairs in found:
            figures.ratio = intervals.estimate(pairs, comparisons)
        if found:
            means = list(map(statistics.fmean, zip(*(pairs for _, pairs in found))))
            overall[label] = intervals.estimate(means, comparisons)
    return overall


def _failures(rows: Sequence[Row]) -> Iterator[str]:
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


def _gate(rows: Sequence[Row], threshold: float | None, certain: bool) -> Iterator[str]:
    """Name the ratios under the threshold: those that are certain, or those that noise alone could explain."""
    for row in rows:
        for label, ratio in ((label, figures.ratio) for label, figures in row.targets.items()):
            if threshold is None or ratio is None or ratio.ratio >= threshold:
                continue
            if certain == (ratio.high < threshold or ratio.verdict == SLOWER):
                finding = f"{row.name} on {label} is at {ratio.ratio:.2f}, below {threshold:g}"
                yield finding if certain else f"{finding}, but that may be noise; use more --rounds or a quiet node"


def _overlaps(workloads: Sequence[Workload], candidates: Sequence[Candidate], nodes: int) -> Iterator[dict[str, Any]]:
    for workload in workloads:
        world = workload.processes * nodes
        for candidate in candidates:
            if workload.kind == OVERLAP and (results := candidate.results[workload.name]):
                sizes = {name: len(axis.groups(world)[0]) for name, axis in workload.axes.items()}
                summary = patterns.summarise(workload.blocks, sizes, [result["overlap"] for result in results])
                yield {"workload": workload.name, "target": candidate.label, "ranks": world, **summary}
