import json
import shutil

import pytest

from test.support.standin import StandIn, eb_pytorch

TESTS = """
import torch
def test_good(): pass
@pytest.mark.parametrize("n", [1, 2])
def test_this_build(n): assert torch.ANSWER * n == 42 * n
def test_any_build(): raise OSError("no such device")
def test_flaky():
    if not (HERE / "calm").exists(): raise TimeoutError("too slow")
def test_other_build(): assert torch.ANSWER != 42
def test_slower(): time.sleep(0 if torch.ANSWER == 42 else 2)
@pytest.mark.skipif(torch.ANSWER != 42, reason="not compiled in")
def test_feature(): pass
if torch.ANSWER == 42:
    def test_gone(): pass
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    suite = StandIn(tmp_path_factory.mktemp("triage"))
    suite.write("test_a.py", TESTS)
    suite.broken = suite.installation("broken", answer=41, blas="flexi")
    suite.good, suite.bad = suite.folder / "good", suite.folder / "bad"
    for out, python in ((suite.good, suite.python), (suite.bad, suite.broken)):
        assert suite.run("--timings", suite.folder / "timings", out=out, python=python).code == 1
    (suite.folder / "calm").touch()
    return suite


def section(output, title):
    return output.partition(f"\n{title} (")[2].partition("\n\n")[0]


def test_triage_sorts_by_fault_groups_by_cause_and_writes_both_texts(runs, tmp_path):
    done = eb_pytorch("triage", runs.bad, "--python", runs.python, "--output-dir", tmp_path / "t")
    assert done.code == 1
    assert "2 fail only here, 1 fails on the reference too, 1 flaky, 0 undecided" in done.output
    assert "versions differ" not in done.output
    issue = (tmp_path / "t/issue.md").read_text()
    assert "### Fails only here: 2 test(s)" in issue
    assert "test_this_build[2]" in issue
    assert "test_any_build" not in issue

    (tmp_path / "list.yml").write_text("groups: [{name: a, tests: [test_a]}]\ninclude: [t/known-failures.yml]")
    again = runs.run("--input", tmp_path / "list.yml", out=tmp_path / "again", python=runs.broken)
    assert again.outcomes["test_a.py::test_any_build"] == "known-failure"
    assert again.report["counts"]["failed"] == 2


def test_triage_reads_a_test_reports_folder_and_warns_of_another_version(runs, tmp_path):
    reports = shutil.copytree(runs.bad / "test-reports", tmp_path / "test-reports")
    newer = runs.installation("newer", version="2.8.0")
    options = ["--tested-python", runs.broken, "--python", newer, "--test-dir", runs.tests]
    done = eb_pytorch("triage", reports, *options, cwd=tmp_path)
    assert "2 fail only here, 1 fails on the reference too, 1 flaky" in done.output
    assert "WARNING: the versions differ" in done.output


def test_triage_needs_another_installation(runs, tmp_path):
    done = eb_pytorch("triage", runs.bad, "--python", runs.broken, cwd=tmp_path)
    assert done.code == 2
    assert "is the tested installation itself" in done.output


def test_compare_ignores_easyconfig_keys_that_only_one_run_records(runs, tmp_path):
    report = json.loads((runs.good / "report.json").read_text())
    easyconfigs = {
        "eb.json": {"digest": "old", "version": "2.7.1", "versionsuffix": "-whl", "toolchain": {"name": "foss"}},
        "alone.json": {"digest": "new", "version": None, "excluded_tests": ["test_nn"], "max_failed_tests": 10},
    }
    for name, easyconfig in easyconfigs.items():
        (tmp_path / name).write_text(json.dumps({**report, "easyconfig": easyconfig}))
    output = eb_pytorch("compare", tmp_path / "eb.json", tmp_path / "alone.json").output
    assert [word for word in output.split() if word.startswith("easyconfig.")] == ["easyconfig.digest"]


def test_compare_shows_each_kind_of_change_and_the_installations(runs):
    done = eb_pytorch("compare", runs.good, runs.bad)
    assert done.code == 1
    expected = {
        "Newly failing": "test_this_build[1]  passed -> failed",
        "Newly passing": "test_other_build",
        "Newly skipped": "test_feature",
        "Gone": "test_gone",
        "Much slower": "test_slower",
    }
    for title, line in expected.items():
        assert line in section(done.output, title)
    assert "test_any_build" not in done.output
    assert "flexi" in done.output.partition("The installations differ")[2]


def test_a_run_is_the_same_as_its_test_reports(runs):
    done = eb_pytorch("compare", runs.bad, runs.bad / "test-reports")
    assert done.code == 0
    assert "No test changed" in done.output


def test_an_unreadable_xml_file_costs_that_file_alone(runs, tmp_path):
    reports = shutil.copytree(runs.bad / "test-reports", tmp_path / "test-reports")
    (reports / "python-pytest/test_b").mkdir()
    (reports / "python-pytest/test_b/test_b-0.xml").write_text("<testsuites><testsu")
    done = eb_pytorch("compare", runs.bad, reports)
    assert "test_b.py::<report test_b-0.xml>  absent -> error" in section(done.output, "Newly failing")
    assert "Gone" not in done.output
