"""Runs the product on a copy, and says which mode caught what."""

from __future__ import annotations

import collections
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.lists.selectors import Selector
from easybuild.teststep.packages.package import CHECKS
from easybuild.torchtools.suites.environment import SHIPPED
from test.faults import operators, routines
from test.faults.traces import read_trace
from test.support.installations import ROOT

MODES = ("minimal", "basic")
GROUPS = {mode: {group.name: group for group in load_list(SHIPPED / f"{mode}.yml").groups} for mode in MODES}
FAILURES = ("failed", "error", "crashed", "timeout")


class Catch(NamedTuple):
    # The quickest that failed, or None. Each mode contains the one before it.
    mode: str | None
    evidence: str


def run_suite(copy, *options, groups=None, experiments=False):
    """The report of a run of run-test-suite."""
    command = ["easybuild.torchtools", "run-test-suite"]
    if copy.dependencies:
        command = ["test.faults.declared", json.dumps([copy.dependencies, copy.capabilities])]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if groups:
            (folder / "list.yml").write_text(json.dumps({"groups": groups}))
            options = [*options, "--input", folder / "list.yml"]
        places = ["--python", copy.installation.python, *(["--test-dir", copy.test_dir] if copy.test_dir else [])]
        places += ["--output-dir", folder / "run", "--timings", folder]
        if not experiments:
            places.append("--no-experiments")
        environment = {**os.environ, **copy.environment}
        done = subprocess.run(
            [sys.executable, "-m", *command, *places, *options],
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert (folder / "run/report.json").exists(), done.stdout + done.stderr
        return json.loads((folder / "run/report.json").read_text())


def failures(report):
    return [test for test in report["tests"] if test["outcome"] in FAILURES]


def insist_on_pass(control):
    print(f"Control: {control['verdict']} in {control['seconds']:.0f} s, {control['counts']}", flush=True)
    if control["verdict"] != "passed":
        sys.exit("\n".join([*control["reasons"], *(f"{test['id']}: {test['message']}" for test in failures(control))]))


def _quickest(failed):
    modes = [quickest_mode(test["group"].partition(".")[0]) for test in failed]
    mode, first = min(zip(modes, failed), key=lambda pair: MODES.index(pair[0]))
    return Catch(mode, f"{first['id']}: {first['message'].strip().splitlines()[0][:160]}")


def quickest_mode(group):
    return "basic" if group in GROUPS["basic"] and group not in GROUPS["minimal"] else "minimal"


def run_named(copy, selectors, control):
    return catch_in(run_only_named(copy, selectors, control), selectors)


def run_only_named(copy, selectors, control, experiments=False):
    """Run the checks that should see a fault. A healthy `basic` report lists them and their groups."""
    named = [Selector.parse(text) for text in selectors]
    tests = [test for test in control["tests"] if any(each.covers(*test["id"].split("::", 1)) for each in named)]
    # Any test will do to show that torch cannot be imported.
    groups = in_their_groups(tests or control["tests"][:1])
    return run_suite(copy, "--jobs", "1", groups=groups, experiments=experiments)


def catch_in(report, selectors):
    """A fault is caught only if each selector matches a check that fails."""
    catches = []
    for selector in map(Selector.parse, selectors):
        seen = [test for test in failures(report) if selector.covers(*test["id"].split("::", 1))]
        if not seen:
            return Catch(None, f"{selector.text} did not see it; failed: {[each['id'] for each in failures(report)]}")
        catches.append(_quickest(seen))
    return max(catches, key=lambda catch: MODES.index(catch.mode))


def interpose(copy):
    """Install both libraries. They do no harm until a variable names a fault."""
    copy.preload(routines.library())
    copy.load_with_torch(operators.library())


def run_control(interposed, *options, groups=None):
    """The report of the unharmed copy, and for each place the tests that reach it."""
    with tempfile.NamedTemporaryFile() as trace:
        report = run_suite(interposed.with_variables(FAULT_TRACE=trace.name), *options, groups=groups)
        tests = {test["id"].removeprefix(f"{CHECKS}/"): test for test in report["tests"]}
        reached = read_trace(trace.name)
    return report, {place: [tests[name] for name in names if name in tests] for place, names in reached.items()}


def run_reaching(copy, tests):
    """Runs only these tests, the quickest of minimal first. The others never reach the fault."""
    if not tests:
        return Catch(None, "no test reaches it")
    report = run_suite(copy, "--fail-fast", "--jobs", "1", groups=in_their_groups(tests))
    # A failure at import or exit, or of another test, does not count as catching the fault.
    reaching = {test["id"] for test in tests}
    seen = [test for test in failures(report) if test["id"] in reaching]
    return _quickest(seen) if seen else Catch(None, f"no test that reaches it failed: {report['reasons']}")


def in_their_groups(tests):
    batches = collections.defaultdict(list)
    for test in sorted(tests, key=lambda test: (MODES.index(quickest_mode(test["group"])), test["seconds"])):
        batches[test["group"], test["id"].partition("::")[0]].append(test["id"])
    return [
        {"name": f"{group}.{number}", "tests": names, "threads": GROUPS["basic"][group].threads or 1}
        for number, ((group, _), names) in enumerate(batches.items())
    ]
