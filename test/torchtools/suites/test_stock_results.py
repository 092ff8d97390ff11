from easybuild.torchtools.suites.stock_results import read_stock_results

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
