"""What the first release wrote still opens, resumes, merges and counts, and its options are all still there.

Commit f3a52a7 wrote stored/first-release/. Never change those files.
"""

import gzip
import json
import re
import shutil

import pytest

from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.journal.verdict import judge
from test.support.installations import ROOT
from test.support.standin import eb_pytorch

STORED = ROOT / "test/stored/first-release"
WRITTEN_IN = "/tmp/stored"
TESTS = {
    "test_a.py": "".join(f"def test_{name}(): note('{name}')\n" for name in ("first", "second", "third")),
    "test_b.py": "@pytest.mark.parametrize('n', range(6))\ndef test_x(n): assert n or (HERE / 'repaired').exists()",
}


@pytest.fixture
def restore(suite):
    """Copy a stored run, as if the stand-in had been its installation. A fingerprint depends on paths and times."""
    for name, source in TESTS.items():
        suite.write(name, source)
    shutil.copy(STORED / "list.yml", suite.folder)
    fingerprint = suite.run("--only", "test_b", "--timings", suite.folder / "other").report["fingerprint"]

    def copy(name):
        run = shutil.copytree(STORED / name, suite.folder / name)
        stored = json.loads((run / "report.json").read_text())["fingerprint"]
        for file in run.iterdir():
            file.write_text(file.read_text().replace(stored, fingerprint).replace(WRITTEN_IN, str(suite.folder)))
        return run

    return copy


def test_an_interrupted_run_resumes_and_its_failures_run_again(suite, restore):
    run = restore("interrupted")
    assert suite.run("--resume", out=run).report["counts"] == {"passed": 8, "failed": 1}
    (suite.folder / "repaired").touch()
    done = suite.run("--rerun-failed", out=run)
    assert (done.code, done.report["counts"], suite.notes()) == (0, {"passed": 9}, ["second", "third"])


def test_failures_that_passed_on_another_installation_do_not_pass_the_run(suite, restore):
    run = restore("failed")
    rerun_elsewhere = [
        {"type": "attempt", "kind": "rerun-failed", "started": "2026-12-25T21:00:00+00:00", "fingerprint": "other"},
        {"type": "result", "id": "test_b.py::test_x[0]", "group": "b", "outcome": "passed"},
        {"type": "end", "stopped": None},
    ]
    with (run / "journal.jsonl").open("a") as journal:
        journal.writelines(json.dumps(entry) + "\n" for entry in rerun_elsewhere)
    assert [reason.code for reason in judge(read_journal(run / "journal.jsonl")).reasons] == ["changed"]
    done = suite.run("--rerun-failed", out=run)
    assert (done.code, done.report["counts"]) == (1, {"passed": 8, "failed": 1}), done.output


def test_shards_merge_with_each_other_and_with_a_new_one(suite, restore):
    first, second, new = restore("shard-1"), restore("shard-2"), suite.folder / "new"
    (timings,) = STORED.glob("timings/*/*/*.json.gz")
    suite.run("--shard", "2/2", "--timings", timings, out=new)
    for other in (second, new):
        done = eb_pytorch("merge", first, other, "--output-dir", suite.out, directory=suite.out)
        assert (done.code, done.report["counts"]) == (1, {"passed": 8, "failed": 1}), done.output
        assert f"--test-dir {suite.tests} --only 'test_b.py::test_x[0]'" in done.output
    assert "have never been timed" not in suite.run("--list", "--timings", timings).output


def test_a_report_is_compared_and_triaged_on_the_installation_that_it_names(suite, restore):
    run = restore("failed")
    assert "Both runs tested the same installation" in eb_pytorch("compare", run, suite.out).output
    done = eb_pytorch("triage", run, "--python", suite.installation("reference"), cwd=suite.folder)
    assert "1 fails on the reference too" in done.output


def test_a_new_report_has_every_field_of_a_stored_one(suite, restore):
    def fields(content, prefix=""):
        if isinstance(content, list):
            return {field for each in content for field in fields(each, prefix)}
        pairs = content.items() if isinstance(content, dict) else ()
        return {prefix, *(field for key, value in pairs for field in fields(value, f"{prefix}.{key}"))}

    assert fields(json.loads((STORED / "failed/report.json").read_text())) <= fields(suite.run().report)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("basic-with-failures", "| 2 failure(s) | experimental |  |"),
        ("stock-too-many", "| 11 failure(s) | experimental | only 1000 of PyTorch's own tests ran"),
        ("stock-time-limit", "| nothing | the run failed: the stock test step was ended at the time limit |"),
    ],
)
def test_reports_count_for_the_policy_as_they_did(tmp_path, name, row):
    for each in ("basic", name):
        (tmp_path / each).write_bytes(gzip.decompress((STORED / f"for-the-policy/{each}.json.gz").read_bytes()))
    for options in ([], ["--policy", STORED / "policy.yml"]):
        done = eb_pytorch("check-policy", "basic", name, *options, cwd=tmp_path)
        assert (done.code, row in done.output) == (0, True), done.output


def entries(help_text):
    """Each option with its value, and each command."""
    return set(re.findall(r"^ {2,4}(--[\w-]+(?:[ =]\S+)?|[a-z][\w-]*(?=  ))", help_text, re.M))


def test_every_command_and_option_is_still_there(site):
    for path in STORED.glob("help/*.txt"):
        command = [] if path.stem == "eb-pytorch" else [path.stem]
        now = site.eb("--help") if path.stem == "eb" else eb_pytorch(*command, "--help", COLUMNS="120").output
        assert entries(path.read_text()) <= entries(now), path.stem
    assert len(entries((STORED / "help/run-test-suite.txt").read_text())) > 15
