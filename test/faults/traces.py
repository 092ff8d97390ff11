"""Reads what native/trace.h wrote."""

import collections


def read_trace(path):
    """For each place, the tests that reached it, as pytest names them."""
    tests = collections.defaultdict(set)
    with open(path, errors="replace") as lines:
        for line in lines:
            place, _, test = line.partition("\t")
            tests[place].add(test.rpartition(" (")[0])
    return tests
