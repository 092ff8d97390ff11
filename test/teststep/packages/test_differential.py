"""Generated packages get the same outcomes and the same verdict from us as from pytest 8, pytest 9 and unittest."""

import re
import sys

import pytest

from test.support import generated_suites, installations, plain_runs
from test.support.generated_suites import PYTEST, UNITTEST
from test.support.toy import EVERYTHING

SETTINGS = "[pytest]\naddopts = --doctest-modules --doctest-glob=test*.txt --doctest-glob=*.rst"
RUNNERS = {"pytest8": PYTEST, "pytest9": PYTEST, "unittest": UNITTEST}
# Each has one fault, or none, so that the verdict depends on it. The quick ones are those outside any test.
QUICK = {
    "pytest8": ("", "exit status", "destructor at exit"),
    "pytest9": ("session teardown", "summary hook"),
    "unittest": ("class teardown",),
}
SLOW = pytest.mark.slow
SINGLE_FAULTS = [
    pytest.param(runner, seed, id=f"{runner}-{name or 'healthy'}", marks=() if name in QUICK[runner] else SLOW)
    for runner, features in RUNNERS.items()
    for seed, name in enumerate(["", *(feature.name for feature in features)])
]


@pytest.mark.parametrize(("runner", "seed"), SINGLE_FAULTS)
def test_one_fault_or_none(toy, runner, seed):
    compare(toy, runner, generated_suites.generate(RUNNERS[runner], seed))


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=SLOW) for seed in range(1, 12))])
def test_many_faults(toy, runner, seed):
    compare(toy, runner, generated_suites.generate_mixed(RUNNERS[runner], f"{runner}{seed}"))


def compare(toy, runner, generated):
    for name, text in {**generated.files, "pytest.ini": SETTINGS}.items():
        toy.write(name, text)
    plain = run_plainly(toy, runner)
    assert bool(plain.code) == bool(generated.faults), plain.output
    done = toy.run(EVERYTHING % (", runner: unittest" if runner == "unittest" else ""), "--no-experiments")
    assert done.code == min(plain.code, 1), plain.output + done.output
    if any(fault.is_of_session for fault in generated.faults):
        return
    ours = plain_runs.comparable(done)
    if runner == "unittest":
        assert_same_as_unittest(ours, plain.outcomes)
    else:
        # pytest has one skip for a folder, and we have one for each file in it.
        assert without_folders(ours) == without_folders(plain.outcomes), done.output


def run_plainly(toy, runner):
    site_packages = toy.package.parent
    if runner == "unittest":
        return plain_runs.run_unittest(toy.python, toy.folder, "discover", "-s", toy.package, "-t", site_packages)
    if runner == "pytest9":
        (site_packages / "pytest9.pth").write_text(str(installations.packages("pytest9", "pytest>=9,<10")))
        return plain_runs.run_pytest(toy.python, toy.folder, toy.package)
    # The target has no pytest, and gets ours.
    variables = {"PYTHONPATH": str(site_packages), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return plain_runs.run_pytest(sys.executable, toy.folder, toy.package, "-p", "pytest_subtests.plugin", **variables)


def without_folders(outcomes):
    return {test_id: outcome for test_id, outcome in outcomes.items() if not test_id.startswith("tests/sub_")}


def assert_same_as_unittest(ours, theirs):
    """unittest has one result for a fixture or an import. We give that to each of its tests, or to the exit."""
    expected = {}
    for test_id in ours:
        file, _, name = test_id.partition("::")
        module = "toy." + file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        owners = {
            "<import>": [f"unittest.loader._FailedTest.{module}"],
            "<exit>": [each for each in theirs if re.match(rf"tearDown\w+ \({module}\b", each)],
        }.get(name) or [
            name,
            f"{module}.{name.replace('::', '.')}",
            f"setUpClass ({module}.{name.partition('::')[0]})",
            f"setUpModule ({module})",
        ]
        expected[test_id] = {owner: theirs[owner] for owner in owners if owner in theirs}
    assert {test_id: {outcome} for test_id, outcome in ours.items()} == {
        test_id: set(found.values()) for test_id, found in expected.items()
    }
    assert set(theirs) == {owner for found in expected.values() for owner in found}
