"""A sample of the catalogue on the real reference. `make faults` tries all of it."""

import pytest

from test.faults import history, operators, routines, runs
from test.faults.__main__ import RANDOM_KIND, Fault, missed_targets
from test.faults.copies import fresh_copy, reference

SAMPLE = ("checks/test_linalg::test_small[cholesky]", "checks/test_pointwise::test_values[tanh]")


@pytest.fixture(scope="module")
def interposed():
    with fresh_copy() as copy:
        runs.interpose(copy)
        yield copy


@pytest.fixture(scope="module")
def control(interposed):
    return runs.run_control(interposed, groups=[{"name": "numerics", "tests": SAMPLE}])


def test_control_passes_and_shows_what_each_test_reaches(control):
    report, reaching = control
    assert (report["verdict"], report["counts"]["passed"]) == ("passed", 2)
    assert [test["id"] for test in reaching["zpotrf_"]] == ["checks/test_linalg.py::test_small[cholesky]"]
    assert "dgesdd_" not in reaching


@pytest.mark.parametrize(
    "variable, place, effect, evidence",
    [
        ("FAULT_ROUTINE", "zpotri_", "", "cholesky_inverse (complex128"),
        ("FAULT_OPERATOR", "aten::tanh_backward 0 Float tail", " wrong", "tanh (float32"),
    ],
)
def test_minimal_catches_and_names_a_fault(interposed, control, variable, place, effect, evidence):
    catch = runs.run_reaching(interposed.with_variables(**{variable: place + effect}), control[1][place])
    assert catch.mode == "minimal"
    assert evidence in catch.evidence


def test_fault_that_the_tests_do_not_meet_is_missed(interposed, control):
    assert runs.run_reaching(interposed.with_variables(FAULT_ROUTINE="dgesdd_"), control[1]["zpotri_"]).mode is None


def test_structure_catches_a_broken_copy_and_the_reference_stays_whole():
    breaking = {case.name: case.apply for case in history.CASES}
    original = (reference().site_packages / "torch/__init__.py").read_bytes()
    with fresh_copy() as copy:
        breaking["a second runtime"](copy)
        breaking["CUDA's stubs in an RPATH"](copy)
        report = runs.run_suite(copy, "--only", "checks/test_libraries")
    assert {test["id"].partition("::")[2] for test in runs.failures(report)} == {
        "test_one_openmp_runtime_is_loaded",
        "test_no_cuda_stubs_in_a_search_path",
    }
    assert (reference().site_packages / "torch/__init__.py").read_bytes() == original


def test_every_bound_routine_is_in_the_catalogue():
    assert len(routines.for_any_processor()) >= 139


def test_draws_repeat_with_the_seed_and_favour_no_operator():
    places = [f"aten::add 0 Float {number}" for number in range(1000)]
    places += [f"aten::sin 0 Float {number}" for number in range(50)]
    drawn = operators.draw(places, 60, seed=1)
    assert drawn == operators.draw(places, 60, seed=1) != operators.draw(places, 60, seed=2)
    assert len(set(drawn)) == 60
    assert 20 < sum("sin" in place for place in drawn) < 40


def test_targets():
    named = [Fault("kind", "quick", "minimal", None), Fault("kind", "slow", "basic", None)]
    assert missed_targets(named, ["minimal", "minimal"]) == []
    assert missed_targets(named, ["basic", None]) == ["minimal missed: quick", "basic missed: slow"]
    drawn = [Fault(RANDOM_KIND, "", None, None)] * 20
    assert missed_targets(drawn, ["basic"] * 19 + [None]) == []
    assert missed_targets(drawn, ["basic"] * 18 + [None] * 2) == ["basic caught 18 of 20 random faults, below 95%"]
