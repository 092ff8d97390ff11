"""Simulates the full suite on machines that we do not have, from the measured sample and with the real scheduler.

Each sampled file stands for as many files as were left out, and its timed tests for all of its tests. Cores are taken
to be as fast as the measuring machine's, however many are busy, and memory to be ample.
"""

import heapq
import itertools
import json
from dataclasses import dataclass

from easybuild.teststep.execution.scheduler import Scheduler, Task
from easybuild.teststep.planning.plan import EXIT_SECONDS, Capacity, Demand, Slice, longest_first
from easybuild.teststep.planning.sharding import FileWork, ShardAssignment
from easybuild.teststep.planning.timings import FileTimings
from easybuild.teststep.units import format_duration
from test.benchmarks.full_suite import FINE_PARTS, SAMPLE

MACHINES = ((1, 16), (1, 64), (4, 64))
STOCK_PROCESSES = 3
# run_test.py itself, and its listing for each of two backends and two ways to start.
STARTS_PER_PART = 5


@dataclass
class File:
    name: str
    startup: float
    tests: dict
    serial: bool
    handed_over: bool
    cpus: int
    lock: str
    divisible: bool
    process_per_test: bool


def population(sample):
    cold_start = sample["cold_start"]
    ordinary = {name: entry for name, entry in sample["files"].items() if not entry["parts"]}
    handed_over = {name: entry for name, entry in sample["files"].items() if entry["parts"]}
    for number, name in zip(range(sample["selected"] - len(handed_over)), itertools.cycle(ordinary)):
        entry = ordinary[name]
        tests = dict(zip(map(str, range(entry["tests"])), itertools.cycle(entry["seconds"])))
        yield File(f"{name}#{number}", entry["startup"], tests, entry["serial"], False, **entry["handling"])
    for name, entry in handed_over.items():
        startup = cold_start * (STARTS_PER_PART if entry["parts"] > 1 else 1)
        seconds = max(0, entry["seconds"][0] - startup) * (FINE_PARTS / entry["parts"] if entry["parts"] > 1 else 1)
        tests = dict.fromkeys(map(str, range(entry["parts"])), seconds)
        yield File(name, startup, tests, entry["serial"], True, **entry["handling"])


def stock_seconds(files, cold_start):
    """Serial files one by one. Each other file once for its serial tests, and again in a pool."""
    alone, pool = 0.0, [0.0] * STOCK_PROCESSES
    for file in files:
        start = file.startup + (0 if file.handed_over else cold_start)
        starts = 1 + (len(file.tests) if file.process_per_test and not file.handed_over else 0)
        seconds = starts * start + sum(file.tests.values())
        alone += seconds if file.serial else start
        if not file.serial:
            heapq.heapreplace(pool, pool[0] + seconds)
    return alone + max(pool)


def slices(file, names, cores, has_history):
    known = {name: (seconds, 0) for name, seconds in file.tests.items()} if has_history else {}
    demand = Demand(min(cores, file.cpus), lock=file.lock or ("" if file.divisible else file.name))
    for part in [[name] for name in names] if file.process_per_test else [names]:
        if part:
            yield Slice("", file.name, FileTimings(file.startup, known), demand, part, file.divisible)


def node_seconds(files, dealt, cores, has_history):
    """When the node is done, and the file that it ends with."""
    scheduler = Scheduler(Capacity(cores, memory_mb=1))
    work = [each for name, tests in dealt.items() for each in slices(files[name], tests, cores, has_history)]
    scheduler.queue.extend(map(Task, longest_first(work, None)))
    listing = [files[name].startup + EXIT_SECONDS for name in dealt if not files[name].handed_over]
    now, events, order, last = max(sum(listing) / cores, *listing), [], itertools.count(), ""
    next_look = now
    while events or scheduler.queue:
        # Looking for work after each of half a million tests would take hours; the supervisor's tick stands in.
        if now >= next_look:
            next_look = now + 1
            while started := scheduler.next(now):
                heapq.heappush(events, (now + files[started.work.file].startup + EXIT_SECONDS, next(order), started))
        if events[0][0] > next_look + 4:
            now = next_look + 4
            continue
        now, _, running = heapq.heappop(events)
        if running.current:
            running.end_current(now)
        if running.waiting:
            heapq.heappush(
                events, (now + files[running.work.file].tests[running.begin_next(now)], next(order), running)
            )
        else:
            scheduler.release(running)
            last, next_look = running.work.file, now
    return now, last.partition("#")[0]


def our_seconds(files, nodes, cores, has_history):
    work = {
        name: FileWork(file.tests, 0, file.divisible) if has_history else FileWork({}, 30, file.divisible)
        for name, file in files.items()
    }
    assignment = ShardAssignment(work, nodes)
    shards = (
        {
            name: assignment.tests(shard, name, list(file.tests))
            for name, file in files.items()
            if shard in assignment.shards_of[name]
        }
        for shard in range(1, nodes + 1)
    )
    return max(node_seconds(files, dealt, cores, has_history) for dealt in shards)


def main(_folder):
    sample = json.loads(SAMPLE.read_text())
    files = {file.name: file for file in population(sample)}
    stock = stock_seconds(files.values(), sample["cold_start"])
    tests = sum(len(file.tests) for file in files.values())
    print(f"SIMULATED from {len(sample['files'])} measured files: {len(files)} files, {tests} tests")
    print(f"run_test.py, {STOCK_PROCESSES} processes: {format_duration(stock)}")
    for (nodes, cores), has_history in itertools.product(MACHINES, (False, True)):
        seconds, last = our_seconds(files, nodes, cores, has_history)
        seconds += 3 * sample["cold_start"]  # The probe, run_test.py's selection and the warm process.
        when = "with a history" if has_history else "first run"
        print(f"{nodes} x {cores} cores, {when}: {format_duration(seconds)}, {stock / seconds:.1f}x; ends with {last}")
