"""The report as tables of text, which the terminal and the HTML page both show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from easybuild.teststep.reports.text import align
from easybuild.teststep.units import format_duration
from easybuild.torchtools.benchmark.runners import NO_SPINNING
from easybuild.torchtools.builds.build import NONE, TITLES, has_two_thread_pools

# benchmark.json, or a part of it.
Document = Mapping[str, Any]
OVERALL = "geometric mean"
# If other processes use more than this share of the cores, the figures are unreliable.
_BUSY = 0.1


@dataclass(frozen=True)
class Table:
    title: str
    # The first row is the heading.
    rows: Sequence[Sequence[str]]
    numbers: Sequence[int] = ()


def format_three_digits(number: float) -> str:
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f}"


def format_time(seconds: float) -> str:
    scale, unit = (1.0, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{format_three_digits(seconds * scale)} {unit}"


def format_rate(amount: float, unit: str) -> str:
    power = next((power for power in (4, 3, 2, 1) if amount >= 0.9995 * 1000**power), 0)
    digits, prefix = format_three_digits(amount / 1000**power), ("", "k", "M", "G", "T")[power]
    return f"{digits} {prefix}{unit}" if unit[0].isupper() else f"{digits}{prefix} {unit}"


def format_interval(figures: Document) -> str:
    return f"{figures['low']:.2f} to " + (f"{figures['high']:.2f}" if figures["high"] < 100 else "over 100")


def _format_comparison(figures: Document) -> list[str]:
    if "ratio" not in figures:
        return ["", "", ""]
    return [f"{figures['ratio']:.2f}", format_interval(figures), figures["verdict"]]


def _format_measurement(figures: Document) -> list[str]:
    if "median" not in figures:
        return ["FAILED" if "failed" in figures else "skipped", ""]
    if figures.get("same_results") is False:
        return [format_time(figures["median"]), "OTHER RESULTS"]
    return [format_time(figures["median"]), format_rate(figures["rate"], figures["unit"]) if "rate" in figures else ""]


def tabulate_speeds(report: Document) -> Table:
    labels = list(report["targets"])
    baseline, *others = labels
    heading = ["", *(cell for label in labels for cell in (label, ""))]
    rows = [heading + [cell for label in others for cell in (f"{label}/{baseline}", "interval", "")]]
    for row in report["results"]:
        measured = (cell for label in labels for cell in _format_measurement(row["targets"][label]))
        compared = (cell for label in others for cell in _format_comparison(row["targets"][label]))
        rows.append([row["name"], *measured, *compared])
    if len(report["results"]) > 1 and report["overall"]:
        overall = (cell for label in others for cell in _format_comparison(report["overall"].get(label, {})))
        rows.append([OVERALL, *[""] * (2 * len(labels)), *overall])
    words = range(len(heading) + 2, len(rows[0]), 3)
    numbers = [column for column in range(1, len(rows[0])) if column not in words]
    return Table(f"Median time per step, and speed relative to {baseline}", rows, numbers)


def tabulate_differences(report: Document) -> Table:
    builds = [target["build"] for target in report["targets"].values()]
    rows = [["", *report["targets"]]]
    for name in report["differences"]:
        cells = [build[name] for build in builds]
        if name == "features":
            shared = set(cells[0]).intersection(*cells)
            cells = [[feature for feature in cell if feature not in shared] for cell in cells]
        title = "Only built with" if name == "features" else TITLES[name]
        rows.append([title, *(cell if isinstance(cell, str) else " ".join(cell) or "-" for cell in cells)])
    return Table("What differs between the builds", rows if len(rows) > 1 else [["The builds report no differences."]])


def tabulate_overlaps(report: Document) -> Iterator[Table]:
    for pattern in report["overlap"]:
        rows = [["block", "axis", "ranks", "", "mean", "min", "max", "P99", "bus bandwidth or rate"]]
        for block in pattern["blocks"]:
            for mode in ("alone", "overlapped"):
                figures = block[mode]
                if "flops" in figures:
                    speed = format_rate(figures["flops"], "FLOP/s")
                else:
                    speed = format_rate(figures["bus_bandwidth"], "B/s") if block["ranks"] > 1 else "none with one rank"
                times = (format_time(figures[key]) for key in ("mean", "min", "max", "p99"))
                rows.append([block["name"], block["axis"], str(block["ranks"]), mode, *times, speed])
        share = "nothing to" if pattern["share"] is None else f"{pattern['share']:.0%}"
        title = f"{pattern['workload']} on {pattern['target']}: {share} overlap ({pattern['samples']} samples)"
        yield Table(title, rows, (2, 4, 5, 6, 7, 8))


def get_busy_warning(report: Document) -> str:
    return "This was a busy machine: do not rely on these figures." if (report["others_share"] or 0) > _BUSY else ""


def _describe_thread_pools(report: Document) -> Iterator[str]:
    builds = ((label, target["build"]) for label, target in report["targets"].items())
    labels = [label for label, build in builds if has_two_thread_pools(build["blas"], build["openmp"])]
    if labels and report["threads"] > 1:
        settings = " ".join(map("=".join, NO_SPINNING.items()))
        yield (
            f"The OpenBLAS of {' and '.join(labels)} has its own threads besides OpenMP's. Each pool spins while "
            "the other works, which makes models slow and their times erratic. "
            f"Use an OpenBLAS built with USE_OPENMP=1, or set {settings}."
        )
        if len(labels) == len(report["targets"]):
            yield "This applies to all targets, so they ran with those settings, and attention on one BLAS thread."


def list_notes(report: Document) -> Iterator[str]:
    hardware = report["hardware"]
    rounds = report["rounds"] + report["further_rounds"]
    yield (
        f"{rounds} round(s) in {format_duration(report['seconds'])}, with {report['threads']} thread(s) on "
        f"CPU(s) {','.join(map(str, report['cpus']))} of {hardware['processor']}"
        + "".join(f" and {gpu}" for gpu in dict.fromkeys(hardware["gpus"]))
        + (f", on {report['nodes']} nodes." if report["nodes"] > 1 else ".")
    )
    if further := report["further_rounds"]:
        yield f"{further} of them ran only rows that might lie on either side of {report['fail_below']:g}."
    yield from _describe_thread_pools(report)
    if (share := report["others_share"]) is not None:
        yield f"Other processes used {share:.0%} of those CPUs. {get_busy_warning(report)}".strip()
    yield f"The confidence level is {report['confidence']:.0%} for all intervals together."
    cells = [(row, label, figures) for row in report["results"] for label, figures in row["targets"].items()]
    checks = [figures["same_results"] for _, _, figures in cells if "same_results" in figures]
    if checks and all(checks):
        yield "The targets computed the same results."
    builds = [target["build"] for target in report["targets"].values()]
    main = ("blas", "openmp", "vector_level", "onednn", "compiler")
    shown = [name for name in main if name not in report["differences"]]
    if same := [f"{TITLES[name]} {builds[0][name]}" for name in shown if builds[0][name] != NONE]:
        yield f"The same in all builds: {'; '.join(same)}."
    for key, heading in (("note", "Note"), ("skipped", "Skipped")):
        concerned: dict[tuple[str, str], dict[str, None]] = {}
        for row, label, figures in cells:
            if key in figures:
                concerned.setdefault((label, figures[key]), {})[row["workload"]] = None
        for (label, reason), names in concerned.items():
            yield f"{heading} on {label} ({reason}): {', '.join(names)}."


def as_text(report: Document) -> str:
    tables = [tabulate_speeds(report), *tabulate_overlaps(report), tabulate_differences(report)]
    parts = [f"{table.title}\n{align(table.rows, table.numbers)}" for table in tables]
    verdict = [f"Verdict: {report['verdict']}", *(f"  {reason}" for reason in report["reasons"])]
    return "\n\n".join([*parts, "\n".join(list_notes(report)), "\n".join(verdict)])
