"""Planning with thousands of wildcards: `--list` on very many tests, and looking each up among the known failures."""

import json
import time

from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.planning.known_failures import KnownFailures
from test.benchmarks.scale import PER_FILE, measure
from test.support.standin import StandIn

# Wildcards of each kind, and tests.
SIZES = ((500, 65_000), (2000, 260_000))
DTYPES = ("float32", "float64", "int8", "bfloat16")
# Each operator has this many tests, and each pattern is for one operator.
CASES = 130


def functions_of(file):
    return [f"test_op{number}_cpu_{dtype}" for number, dtype in enumerate(DTYPES, file * len(DTYPES))]


def source_of(file):
    marker = f"    @pytest.mark.parametrize('n', range({CASES}))\n"
    return "class TestCommon:\n" + "".join(f"{marker}    def {name}(self, n): pass\n" for name in functions_of(file))


def list_text(count):
    group = {
        "name": "all",
        "tests": [f"test_*::*::test_op{number}_*" for number in range(count)],
        "exclude": [f"*op{number}_*[7]" for number in range(count)],
    }
    known = [{"test": f"*::Test*::*op{number}_cpu*[1?]", "reason": "old"} for number in range(count)]
    return json.dumps({"groups": [group], "known_failures": known})


def main(folder):
    for count, size in SIZES:
        suite = StandIn(folder / str(size))
        files = range(size // PER_FILE)
        for file in files:
            suite.write(f"test_{file}.py", source_of(file))
        suite.list(list_text(count))
        start = time.process_time()
        known = KnownFailures(load_list(suite.folder / "list.yml").known_failures)
        excused = sum(
            bool(known.find_entry(f"test_{file}.py", f"TestCommon::{name}[{n}]"))
            for file in files
            for name in functions_of(file)
            for n in range(CASES)
        )
        lookups = f"{excused} known failures found in {time.process_time() - start:.1f} s"
        print(f"{count} of each on {size} tests: {measure(suite, '--list')}; {lookups}", flush=True)
    (folder / "spaces.yml").write_text(f"- test_a{' ' * 200_000}b\n")
    start = time.process_time()
    try:
        load_list(folder / "spaces.yml")
    except InputError:
        print(f"A line of 200,000 spaces: refused in {time.process_time() - start:.2f} s")
