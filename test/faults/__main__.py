"""Breaks copies of the reference installation, and prints what each mode catches. Fails if a target is missed."""

import argparse
import collections
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from test.faults import history, operators, routines, runs
from test.faults.copies import fresh_copy
from test.faults.runs import MODES

PARTS = ("history", "routines", "operators")
RANDOM_KIND = "random operator faults"
RANDOM_TARGET = 0.95

# `mode` must catch it; a random fault has none, and only their share counts.
Fault = collections.namedtuple("Fault", "kind name mode run")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m test.faults", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="repeatable (default: all)")
    parser.add_argument("--match", default="", metavar="TEXT", help="only the faults with this in their name")
    parser.add_argument("--count", type=int, default=200, help="of random operator faults (default: 200)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a fresh one")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="faults tried at once")
    return parser.parse_args()


def run_case(case, control):
    with fresh_copy() as copy:
        case.apply(copy)
        return runs.run_named(copy, case.seen_by, control)


def history_faults(control):
    return [Fault(case.kind, case.name, case.mode, partial(run_case, case, control)) for case in history.CASES]


def routine_faults(interposed, reaching):
    kinds = {"BLAS, LAPACK and SLEEF routines": routines.for_any_processor(), "AVX-512 routines": routines.for_avx512()}
    for kind, names in kinds.items():
        for name in names:
            copy = interposed.with_variables(FAULT_ROUTINE=name)
            yield Fault(kind, name, "minimal", partial(runs.run_reaching, copy, reaching.get(name)))


def operator_faults(interposed, reaching, count, seed):
    places = operators.places_in_models(interposed)
    names = {place.split()[0] for place in places}
    reached = sum(bool(reaching.get(place)) for place in places)
    print(f"Seed {seed} draws from {len(places)} places in {len(names)} operators; basic reaches {reached} of them")
    for place in operators.draw(places, count, seed):
        copy = interposed.with_variables(FAULT_OPERATOR=f"{place} wrong")
        yield Fault(RANDOM_KIND, place, None, partial(runs.run_reaching, copy, reaching.get(place)))


def passing_control(interposed):
    # With a declaration that is true of the reference, so that declaring is not what fails a copy.
    report, reaching = runs.run_control(replace(interposed, dependencies={"OpenBLAS": "0.3"}), "--mode", "basic")
    runs.insist_on_pass(report)
    return report, reaching


def try_fault(fault):
    start = time.monotonic()
    catch = fault.run()
    seconds = time.monotonic() - start
    print(f"{catch.mode or 'MISSED':8}{seconds:4.0f} s  {fault.name}  <-  {catch.evidence}", flush=True)
    return catch.mode, seconds


def catches(mode, quickest):
    return quickest in MODES[: MODES.index(mode) + 1]


def print_table(faults, results):
    by_kind = collections.defaultdict(list)
    for fault, result in zip(faults, results):
        by_kind[fault.kind].append(result)
    print(f"\n{'kind':34}{'faults':>7}{'minimal':>9}{'basic':>7}{'seconds':>9}")
    for kind, rows in by_kind.items():
        minimal, basic = (sum(catches(mode, quickest) for quickest, _ in rows) for mode in MODES)
        print(f"{kind:34}{len(rows):7}{minimal:9}{basic:7}{sum(seconds for _, seconds in rows):9.0f}")


def missed_targets(faults, modes):
    pairs = list(zip(faults, modes))
    missed = [f"{f.mode} missed: {f.name}" for f, quickest in pairs if f.mode and not catches(f.mode, quickest)]
    drawn = [quickest is not None for fault, quickest in pairs if fault.kind == RANDOM_KIND]
    if sum(drawn) < RANDOM_TARGET * len(drawn):
        missed.append(f"basic caught {sum(drawn)} of {len(drawn)} random faults, below {RANDOM_TARGET:.0%}")
    return missed


def main():
    arguments = parse_arguments()
    parts = arguments.part or PARTS
    with fresh_copy() as interposed, ThreadPoolExecutor(arguments.jobs) as pool:
        runs.interpose(interposed)
        control, reaching = passing_control(interposed)
        faults = history_faults(control) if "history" in parts else []
        if "routines" in parts:
            faults += routine_faults(interposed, reaching)
        if "operators" in parts:
            faults += operator_faults(interposed, reaching, arguments.count, arguments.seed)
        faults = [fault for fault in faults if arguments.match in fault.name]
        if not faults:
            sys.exit(f"No fault has '{arguments.match}' in its name")
        results = list(pool.map(try_fault, faults))
    print_table(faults, results)
    sys.exit("\n".join(missed_targets(faults, [mode for mode, _ in results])) or 0)


if __name__ == "__main__":
    main()
