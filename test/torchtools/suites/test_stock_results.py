import pytest

from easybuild.teststep.results import Result
from easybuild.torchtools.suites.stock_results import classify_stock_error, read_stock_results

RERUN = '<rerun message="at first"/>'
ATTEMPTS = [("bad", RERUN), ("bad", RERUN), ("bad", '<failure message="still"/>'), ("flaky", RERUN), ("flaky", "")]


def test_attempts_that_are_written_as_test_cases_count_once(tmp_path):
    cases = "".join(f'<testcase classname="T" name="test_{name}">{inside}</testcase>' for name, inside in ATTEMPTS)
    (folder := tmp_path / "python-pytest/nn.test_a").mkdir(parents=True)
    (folder / "nn.test_a-1.xml").write_text(
        f'<testsuite errors="0" failures="1" skipped="0" tests="2">{cases}</testsuite>'
    )
    assert [(each.id, each.outcome, each.message) for each in read_stock_results(tmp_path)] == [
        ("nn/test_a.py::T::test_bad", "failed", "still"),
        ("nn/test_a.py::T::test_flaky", "flaky", "at first"),
    ]


def test_an_expected_failure_is_skipped_as_in_our_runner(tmp_path):
    case = '<testcase classname="T" name="test_x"><skipped type="pytest.xfail" message="no kernel"/></testcase>'
    (folder := tmp_path / "python-pytest/test_a").mkdir(parents=True)
    (folder / "test_a-1.xml").write_text(f'<testsuite errors="0" failures="0" skipped="1" tests="1">{case}</testsuite>')
    (result,) = read_stock_results(tmp_path)
    assert result.outcome == "skipped"
    assert result.message == "expected failure: no kernel"


@pytest.mark.parametrize(
    ("failed", "failed_files", "code"),
    [
        (["nn/test_a.py::x", "test_b.py::y"], {"nn/test_a", "test_b"}, "failures"),
        (["nn/test_a.py::x"], {"nn/test_a"}, "other"),
        (["nn/test_a.py::x", "nn/test_a.py::y"], {"nn/test_a", "test_crashed"}, "other"),
        (["nn/test_a.py::x", "nn/test_a.py::<report a.xml>"], {"nn/test_a"}, "other"),
        (["nn/test_a.py::x", "nn/test_a.py::y"], set(), "other"),
    ],
)
def test_the_stock_steps_error_gets_its_code_from_the_results(failed, failed_files, code):
    found = [Result("test_c.py::z", "full", "passed"), *(Result(each, "full", "failed") for each in failed)]
    assert classify_stock_error("Too many failed tests", found, failed_files, allowed=1).code == code
