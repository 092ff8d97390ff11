"""The plan of a run, as `--list` prints it."""

from __future__ import annotations

from collections.abc import Iterator

from easybuild.teststep.execution.rounds import Rounds
from easybuild.teststep.planning.budget import Cost
from easybuild.teststep.reports import content
from easybuild.teststep.units import format_duration


def describe_plan(rounds: Rounds, max_time: float | None) -> Iterator[str]:
    record, plan = rounds.record, rounds.plan
    workers = plan.capacity.slots
    costs = {name: rounds.cost(name) for name in plan.groups}
    in_time = [name for name in costs if record.groups[name].required or max_time is None]
    if max_time is not None:
        left = max_time - sum((costs[name] for name in in_time), Cost()).seconds(workers)
        in_time += rounds.fitting([name for name in costs if name not in in_time], left)
    total = untimed = 0
    table = []
    for name, cost in costs.items():
        group = record.groups[name]
        tests = [(file, test) for file in group.files for test in record.planned.get((name, file), ())]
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
    yield from ("", "Plan:", *table)
    yield from (f"WARNING: {warning}" for warning in record.warnings)
    yield from (f"{failure.outcome.upper()} {failure.id}: {failure.message}" for failure in content.failures(record))
    estimate = sum((costs[name] for name in in_time), Cost()).seconds(workers)
    guessed = f" ({untimed} of them have never been timed)" if untimed else ""
    yield f"Estimated time: {format_duration(estimate)} for {total} tests on {workers} worker(s){guessed}"
