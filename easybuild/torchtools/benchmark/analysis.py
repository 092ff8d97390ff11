"""From the measurements to the report: medians, ratios, and the verdict. benchmark.json holds it as it is."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from easybuild.teststep.journal.verdict import FAILED, INCOMPLETE, PASSED
from easybuild.torchtools.benchmark import intervals, patterns
from easybuild.torchtools.benchmark.intervals import FEWEST_ROUNDS, SLOWER
from easybuild.torchtools.benchmark.schedule import Candidate
from easybuild.torchtools.benchmark.workloads import OVERLAP, Workload
from easybuild.torchtools.builds.build import TITLES

FORMAT = 1
Row = dict[str, Any]


def analyse(
    workloads: Sequence[Workload],
    contenders: Sequence[Candidate],
    nodes: int = 1,
    fail_below: float | None = None,
    interrupted: bool = False,
) -> dict[str, Any]:
    rows = [row for workload in workloads for row in _rows(workload, contenders)]
    overall = _add_ratios(rows, [contender.label for contender in contenders])
    failures = [*_failures(rows), *_gate(rows, fail_below, certain=True)]
    doubts = list(_gate(rows, fail_below, certain=False))
    if interrupted:
        doubts.append("interrupted")
    elif not failures and len(overall) < len(contenders) - 1:
        failures.append("no workload ran on both the baseline and each other target")
    builds = [contender.installation.build for contender in contenders]
    return {
        "format": FORMAT,
        "verdict": FAILED if failures else INCOMPLETE if doubts else PASSED,
        "reasons": [*failures, *doubts],
        "fail_below": fail_below,
        "confidence": intervals.CONFIDENCE,
        "targets": {
            contender.label: {"options": list(contender.options), **dataclasses.asdict(contender.installation)}
            for contender in contenders
        },
        "differences": [name for name in TITLES if len({getattr(build, name) for build in builds}) > 1],
        "overall": overall,
        "results": rows,
        "overlap": list(_overlaps(workloads, contenders, nodes)),
    }


def _rows(workload: Workload, contenders: Sequence[Candidate]) -> Iterator[Row]:
    results = (result for contender in contenders for result in contender.results[workload.name])
    names = list(dict.fromkeys(name for result in results for name in result["rows"]))
    for name in names or [workload.name]:
        yield {
            "name": name,
            "workload": workload.name,
            **{key: getattr(workload, key) for key in ("kind", "device", "dtype", "parameters")},
            "targets": {contender.label: _figures(name, workload, contender) for contender in contenders},
        }


def _figures(name: str, workload: Workload, contender: Candidate) -> Row:
    if workload.name in contender.problems:
        return dict(contender.problems[workload.name])
    samples = [result["rows"][name] for result in contender.results[workload.name]]
    if not samples:
        return {"skipped": "not reached"}
    seconds = [sample["seconds"] for sample in samples]
    figures: Row = {"median": statistics.median(seconds), "seconds": seconds}
    if samples[0].get("amount"):
        figures.update(rate=samples[0]["amount"] / figures["median"], unit=f"{samples[0]['unit']}/s")
    if samples[0].get("note"):
        figures["note"] = samples[0]["note"]
    if "deviation" in samples[0]:
        deviation = max(sample["deviation"] for sample in samples)
        figures.update(deviation=deviation, tolerance=workload.tolerance, same_results=deviation <= workload.tolerance)
    return figures


def _add_ratios(rows: Sequence[Row], labels: Sequence[str]) -> dict[str, Row]:
    """Returns the geometric mean over the rows, for each target but the first."""
    logs: dict[str, list[tuple[Row, list[float]]]] = {label: [] for label in labels[1:]}
    for row in rows:
        baseline, *others = row["targets"].values()
        for label, figures in zip(logs, others):
            pairs = intervals.log_ratios(baseline.get("seconds", ()), figures.get("seconds", ()))
            if len(pairs) >= FEWEST_ROUNDS:
                logs[label].append((figures, pairs))
    comparisons = sum(len(found) + (len(found) > 1) for found in logs.values())

    def estimate(pairs: Sequence[float]) -> Row:
        ratio = intervals.estimate(pairs, comparisons)
        return {**dataclasses.asdict(ratio), "verdict": ratio.verdict}

    overall = {}
    for label, found in logs.items():
        for figures, pairs in found:
            figures.update(estimate(pairs))
        if found:
            overall[label] = estimate(list(map(statistics.fmean, zip(*(pairs for _, pairs in found)))))
    return overall


def _failures(rows: Sequence[Row]) -> Iterator[str]:
    failed: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        for label, figures in row["targets"].items():
            if "failed" in figures:
                failed.setdefault((label, figures["failed"]), {})[row["workload"]] = None
            elif figures.get("same_results") is False:
                yield (
                    f"{row['name']} gave other results on {label} than in its first run: off by "
                    f"{figures['deviation']:.1e} of the largest value, and {figures['tolerance']:g} is allowed"
                )
    for (label, cause), names in failed.items():
        yield f"{', '.join(names) if len(names) < 4 else f'{len(names)} workloads'} failed on {label}: {cause}"


def _gate(rows: Sequence[Row], threshold: float | None, certain: bool) -> Iterator[str]:
    """A ratio under the threshold fails, unless noise alone could explain it. Then there is no verdict."""
    for row in rows:
        for label, figures in row["targets"].items():
            if threshold is None or figures.get("ratio", threshold) >= threshold:
                continue
            if certain == (figures["high"] < threshold or figures["verdict"] == SLOWER):
                finding = f"{row['name']} on {label} is at {figures['ratio']:.2f}, below {threshold:g}"
                yield finding if certain else f"{finding}, but that may be noise; use more --rounds or a quiet node"


def _overlaps(workloads: Sequence[Workload], contenders: Sequence[Candidate], nodes: int) -> Iterator[Row]:
    for workload in workloads:
        world = workload.processes * nodes
        for contender in contenders:
            if workload.kind == OVERLAP and (results := contender.results[workload.name]):
                sizes = {name: len(axis.groups(world)[0]) for name, axis in workload.axes.items()}
                summary = patterns.summarise(workload.blocks, sizes, [result["overlap"] for result in results])
                yield {"workload": workload.name, "target": contender.label, "ranks": world, **summary}
