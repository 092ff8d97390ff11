"""Simulates the full suite on machines that we do not have, from the measured sample and with the real scheduler.

The timed tests of a file represent all of its tests. Cores are taken to be as fast as the measuring machine's, however
many are busy, and memory to be ample. A first run knows what the shipped timings do: the timed tests, and the counts.
run_test.py gets the times without our shortcuts.
"""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass

from easybuild.teststep.execution.scheduler import Scheduler, Task
from easybuild.teststep.planning.sharding import FileWork, ShardAssignment
from easybuild.teststep.planning.slices import (
    EXIT_SECONDS,
    Capacity,
    Demand,
    Slice,
    separate_long_tests,
    sort_longest_first,
)
from easybuild.teststep.planning.timings import FileTimings
from easybuild.teststep.units import format_duration
from test.benchmarks.full_suite import FINE_PARTS, read_sample

MACHINES = ((1, 16), (1, 64), (4, 64))
STOCK_PROCESSES = 3
# run_test.py itself, and its listing for each of two backends and two ways to start.
STARTS_PER_PART = 5


@dataclass
class File:
    name: str
    startup: float
    tests: dict
    # How many of them were timed.
    sampled: int
    # The time of all tests without our shortcuts.
    stock_seconds: float
    serial: bool
    handed_over: bool
    cpus: int
    lock: str
    divisible: bool
    process_per_test: bool

    def timings(self, has_history):
        known = itertools.islice(self.tests.items(), None if has_history else self.sampled)
        return FileTimings(self.startup, {name: (seconds, 0) for name, seconds in known}, len(self.tests))


def population(sample):
    for name, entry in sample["files"].items():
        startup, timed, count, parts = entry["startup"], entry["seconds"], entry["tests"], entry["parts"]
        if parts:
            startup = sample["cold_start"] * (STARTS_PER_PART if parts > 1 else 1)
            timed, count = [max(0, timed[0] - startup) * (FINE_PARTS / parts if parts > 1 else 1)], parts
        tests = dict(zip(map(str, range(count)), itertools.cycle(timed or [0.0])))
        stock = sum(itertools.islice(itertools.cycle(entry.get("without_shortcuts", timed)), count))
        yield File(name, startup, tests, len(timed), stock, entry["serial"], bool(parts), **entry["handling"])


def stock_seconds(files, cold_start):
    """Serial files one by one. Each other file once for its serial tests, and again in a pool."""
    alone, pool = 0.0, [0.0] * STOCK_PROCESSES
    for file in files:
        start = file.startup + (0 if file.handed_over else cold_start)
        starts = 1 + (len(file.tests) if file.process_per_test and not file.handed_over else 0)
        seconds = starts * start + file.stock_seconds
        alone += seconds if file.serial else start
        if not file.serial:
            heapq.heapreplace(pool, pool[0] + seconds)
    return alone + max(pool)


def slices(file, names, cores, has_history):
    timings = file.timings(has_history)
    demand = Demand(min(cores, file.cpus), lock=file.lock or ("" if file.divisible else file.name))
    for part in [[name] for name in names] if file.process_per_test else [names]:
        if part:
            yield Slice("", file.name, timings, demand, part, file.divisible)


def node_seconds(files, assigned, cores, has_history):
    """Return the time at which the node finishes, and its last file."""
    scheduler = Scheduler(Capacity(cores, memory_mb=1))
    work = [each for name, tests in assigned.items() for each in slices(files[name], tests, cores, has_history)]
    scheduler.queue.extend(map(Task, sort_longest_first(separate_long_tests(work, cores), None)))
    listing = [files[name].startup + EXIT_SECONDS for name in assigned if not files[name].handed_over]
    now, events, order, last = max(sum(listing) / cores, *listing), [], itertools.count(), ""
    next_look = now
    while events or scheduler.queue:
        # Looking for work after each of half a million tests would take hours; use the supervisor's interval instead.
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
            file = files[running.work.file]
            heapq.heappush(events, (now + file.tests[running.begin_next(now)], next(order), running))
        else:
            scheduler.release(running)
            last, next_look = running.work.file, now
    return now, last


def our_seconds(files, nodes, cores, has_history):
    work = {}
    for name, file in files.items():
        timings = file.timings(has_history)
        timed = {test: timings.seconds(test) for test in timings.tests}
        work[name] = FileWork(timed, timings.untimed_seconds, file.divisible)
    assignment = ShardAssignment(work, nodes)
    shards = (
        {
            name: assignment.tests(shard, name, list(file.tests))
            for name, file in files.items()
            if shard in assignment.shards_of[name]
        }
        for shard in range(1, nodes + 1)
    )
    return max(node_seconds(files, assigned, cores, has_history) for assigned in shards)


def largest_parts(files):
    """Return the folders and files that use the most cores for the longest time."""
    seconds = Counter()
    for file in files.values():
        seconds[file.name.partition("/")[0]] += file.cpus * sum(file.tests.values())
    return [("all", sum(seconds.values())), *seconds.most_common(5)]


def main(_folder):
    sample = read_sample()
    files = {file.name: file for file in population(sample)}
    stock = stock_seconds(files.values(), sample["cold_start"])
    tests = sum(len(file.tests) for file in files.values())
    timed = sum(file.sampled for file in files.values())
    print(f"SIMULATED from {timed} timed tests: {len(files)} of {sample['selected']} files, {tests} tests")
    print("Core hours:", ", ".join(f"{folder} {seconds / 3600:.1f}" for folder, seconds in largest_parts(files)))
    print(f"run_test.py, {STOCK_PROCESSES} processes: {format_duration(stock)}")
    for (nodes, cores), has_history in itertools.product(MACHINES, (False, True)):
        seconds, last = our_seconds(files, nodes, cores, has_history)
        seconds += 3 * sample["cold_start"]  # The probe, run_test.py's selection and the warm process.
        when = "with a history" if has_history else "first run"
        print(f"{nodes} x {cores} cores, {when}: {format_duration(seconds)}, {stock / seconds:.1f}x; ends with {last}")
