"""Describes what a run will do: its first line, and the plan that `--list` prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from easybuild.teststep.journal.record import RunState
from easybuild.teststep.planning.budget import Cost, choose_fitting
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.slicer import Slicer
from easybuild.teststep.reports.content import describe_installation
from easybuild.teststep.units import format_duration


@dataclass(frozen=True)
class Preview:
    """A run whose files have been listed, and nothing more."""

    plan: Plan
    state: RunState


def describe_start(plan: Plan, state: RunState) -> str:
    slicer = Slicer(plan, {}, ())
    groups = (group for group in state.groups.values() if group.name in plan.groups)
    estimate = sum((slicer.estimate(group.name, dict.fromkeys(group.files)) for group in groups), Cost())
    files = {file for group in state.groups.values() for file in group.files}
    is_timed = not state.results and all(plan.timings(file).tests for file in files)
    return (
        f"Testing {describe_installation(state.header)}: {state.header.title}, "
        f"{len(files)} file(s), {plan.capacity.slots} worker(s)"
        + (f", about {format_duration(estimate.seconds(plan.capacity.slots))}" if is_timed else "")
    )


def describe_preview(preview: Preview, max_time: float | None) -> Iterator[str]:
    state, plan = preview.state, preview.plan
    workers, slicer = plan.capacity.slots, Slicer(plan, state.startups, state.alone)
    costs = {
        name: slicer.estimate(name, {file: state.planned.get((name, file)) for file in state.groups[name].files})
        for name in plan.groups
    }
    in_time = [name for name in costs if state.groups[name].required or max_time is None]
    if max_time is not None:
        left = max_time - sum((costs[name] for name in in_time), Cost()).seconds(workers)
        in_time += choose_fitting({name: cost for name, cost in costs.items() if name not in in_time}, left, workers)
    total = untimed = 0
    table = []
    for name, cost in costs.items():
        group = state.groups[name]
        tests = [(file, test) for file in group.files for test in state.planned.get((name, file), ())]
        yield from (f"{file}::{test}" for file, test in tests)
        if name in in_time:
            total += len(tests)
            untimed += sum(test not in plan.timings(file).tests for file, test in tests)
        notes = [
            "required" if group.required else "",
            f"skipped: {group.skipped}" if group.skipped else "",
            "" if name in in_time else "does not fit; gets only the time that is left over",
        ]
        figures = f"{len(tests):>7} tests {format_duration(cost.seconds(workers)):>7}"
        table.append(f"  {name:<{max(map(len, costs))}} {figures}  {'; '.join(filter(None, notes))}".rstrip())
    yield from ("", f"Installation: {describe_installation(state.header)}", "Plan:", *table)
    yield from (f"WARNING: {warning}" for warning in state.warnings)
    yield from (f"{failure.outcome.upper()} {failure.id}: {failure.message}" for failure in state.failures())
    estimate = sum((costs[name] for name in in_time), Cost()).seconds(workers)
    guessed = f" ({untimed} of them have never been timed)" if untimed else ""
    yield f"Estimated time: {format_duration(estimate)} for {total} tests on {workers} worker(s){guessed}"
