"""What earlier releases wrote still opens, merges, compares, counts for the policy and resumes.

Commit f3a52a7 wrote stored/first-release/, and commit 453d84a wrote stored/second-release/. Never change those files.
In the second, the host name, the processor, the memory and the folder of Python were replaced with neutral values.
Each release's own report writer made the files in for-the-policy/, from invented results.

These tests use only the command line, so that they stay the same when the code is reorganised.
"""

import gzip
import hashlib
import json
import re
import shutil
import sys

import pytest

from test.support.installations import ROOT
from test.support.standin import StandIn, eb_pytorch, eb_test

FIRST = ROOT / "test/stored/first-release"
SECOND = ROOT / "test/stored/second-release"
WRITTEN_IN = "/tmp/stored"
# The tests that list.yml selects.
TESTS = {
    "test_a.py": "".join(f"def test_{name}(): note('{name}')\n" for name in ("first", "second", "third")),
    "test_b.py": "@pytest.mark.parametrize('n', range(6))\ndef test_x(n): assert n or (HERE / 'repaired').exists()",
}
FAILING_TEST = "test_b.py::test_x[0]"
WHOLE_RUNS = [
    *(FIRST / name for name in ("failed", "interrupted")),
    *(SECOND / name for name in ("failed", "interrupted", "resumed", "other-package")),
]


@pytest.fixture(params=[FIRST, SECOND], ids=lambda release: release.name)
def release(request):
    return request.param


def create_suite(folder):
    suite = StandIn(folder)
    for name, source in TESTS.items():
        suite.write(name, source)
    shutil.copy(FIRST / "list.yml", folder)
    return suite


@pytest.fixture
def suite(tmp_path):
    return create_suite(tmp_path)


@pytest.fixture(scope="module")
def new_run(tmp_path_factory):
    """A run of the same list with the present code, in which another test fails. Its timing history lies beside it."""
    suite = create_suite(tmp_path_factory.mktemp("new-run"))
    (suite.folder / "repaired").touch()
    suite.write("test_a.py", TESTS["test_a.py"].replace("note('third')", "assert False"))
    return suite.run("--timings", suite.folder / "timings").directory


def read_report(run):
    return json.loads((run / "report.json").read_text())


def outcomes(report):
    return {test["id"]: test["outcome"] for test in report["tests"]}


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, str(new)))


def restore_run(run, folder):
    """Copy a stored run into the folder, and point its paths there. Its fingerprint stays as it was stored."""
    copy = shutil.copytree(run, folder / run.name)
    for path in copy.iterdir():
        replace_in(path, WRITTEN_IN, folder)
    return copy


def merge(folder, *runs, command=eb_pytorch):
    copies = [restore_run(run, folder) for run in runs]
    return command("merge", *copies, "--output-dir", folder / "merged", directory=folder / "merged")


@pytest.mark.parametrize("run", WHOLE_RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_run_opens_whole(tmp_path, run):
    """Merging a single run writes its report again, from the journal alone."""
    stored = read_report(run)
    done = merge(tmp_path, run, command=eb_pytorch if stored["software"] == "PyTorch" else eb_test)
    assert done.code == 1, done.output
    report = json.loads(json.dumps(done.report).replace(str(tmp_path), WRITTEN_IN))
    assert report["software"] == stored["software"]
    assert report["verdict"] == stored["verdict"]
    assert report["stopped"] == stored["stopped"]
    assert report["counts"] == stored["counts"]
    assert outcomes(report) == outcomes(stored)
    assert report["reasons"] == stored["reasons"]
    # The first release did not look for causes.
    if "causes" in stored:
        assert report["causes"] == stored["causes"]


def test_shards_merge(tmp_path, release):
    shards = [release / "shard-1", release / "shard-2"]
    first, second = map(read_report, shards)
    done = merge(tmp_path, *shards)
    assert done.code == 1, done.output
    assert done.report["counts"] == {"passed": 8, "failed": 1}
    assert done.outcomes == {**outcomes(first), **outcomes(second)}
    assert done.report["reasons"] == ["1 unexpected failure(s)"]
    assert f"--test-dir {tmp_path}/tree/test --only '{FAILING_TEST}'" in done.output


def test_merged_shards_keep_their_causes(tmp_path):
    done = merge(tmp_path, SECOND / "shard-1", SECOND / "shard-2")
    assert done.report["causes"] == read_report(SECOND / "shard-1")["causes"]


def test_a_run_is_compared_with_a_new_one(release, new_run):
    done = eb_pytorch("compare", release / "failed", new_run)
    assert done.code == 1, done.output
    assert "Newly failing (1):\n  test_a.py::test_third  passed -> failed" in done.output
    assert f"Newly passing (1):\n  {FAILING_TEST}  failed -> passed" in done.output
    assert "One run is of an older release" in done.output


def test_a_run_is_triaged(suite, release):
    """Both of these runs have one failure."""
    run = restore_run(release / ("failed" if release == FIRST else "resumed"), suite.folder)
    done = eb_pytorch("triage", run, "--python", suite.installation("reference"), cwd=suite.folder)
    assert "1 fails on the reference too" in done.output


def test_resuming_on_another_installation_runs_all_tests_again(suite, release):
    """The stored run has a result for test_first, but its fingerprint is not that of this installation."""
    done = suite.run("--resume", out=restore_run(release / "interrupted", suite.folder))
    assert "older release" in done.output
    assert sorted(suite.notes()) == ["first", "second", "third"]
    assert done.report["counts"] == {"passed": 8, "failed": 1}


def test_failures_that_passed_on_another_installation_do_not_pass_the_run(tmp_path):
    """The first release allowed --rerun-failed after the installation had changed."""
    run = restore_run(FIRST / "failed", tmp_path)
    rerun_elsewhere = [
        {"type": "attempt", "kind": "rerun-failed", "started": "2026-12-25T21:00:00+00:00", "fingerprint": "other"},
        {"type": "result", "id": FAILING_TEST, "group": "b", "outcome": "passed"},
        {"type": "end", "stopped": None},
    ]
    with (run / "journal.jsonl").open("a") as journal:
        journal.writelines(json.dumps(entry) + "\n" for entry in rerun_elsewhere)
    done = eb_pytorch("merge", run, "--output-dir", tmp_path / "merged", directory=tmp_path / "merged")
    assert done.code == 1, done.output
    assert done.report["reason_codes"] == ["changed"]


def test_a_new_report_has_every_field_of_the_first_release(new_run):
    def fields(content, prefix=""):
        if isinstance(content, list):
            return {prefix, *(field for each in content for field in fields(each, prefix))}
        if isinstance(content, dict):
            return {prefix, *(field for key, value in content.items() for field in fields(value, f"{prefix}.{key}"))}
        return {prefix}

    assert fields(read_report(FIRST / "failed")) <= fields(read_report(new_run))


def test_the_timing_history_is_used(suite, release, new_run):
    history = shutil.copytree(release / "timings", suite.folder / "history")
    # A history has a folder for each kind of processor.
    (stored,) = history.glob("*/*")
    (present,) = new_run.parent.glob("timings/*/*")
    stored.rename(stored.with_name(present.name))
    done = suite.run("--list", "--timings", history)
    # Otherwise the line continues with the number of tests that have never been timed.
    assert re.search(r"^Estimated time: .* for 9 tests on \d+ worker\(s\)$", done.output, re.M), done.output


@pytest.mark.parametrize("with_own_policy", [False, True], ids=["shipped-policy", "stored-policy"])
def test_reports_count_for_the_policy_as_they_did(tmp_path, release, with_own_policy):
    for path in release.glob("for-the-policy/*.json.gz"):
        (tmp_path / path.name.removesuffix(".json.gz")).write_bytes(gzip.decompress(path.read_bytes()))
    names = ["basic", "basic-with-failures", "stock-too-many", "stock-time-limit"]
    options = ["--policy", release / "policy.yml"] if with_own_policy else []
    done = eb_pytorch("check-policy", *names, *options, cwd=tmp_path)
    assert done.code == 0, done.output
    assert "merge policy: experimental" in done.output
    assert "| 2 failure(s) | experimental |  |" in done.output
    assert "| 11 failure(s) | experimental | only 1000 of PyTorch's own tests ran" in done.output
    assert "| nothing | the run failed: the stock test step was ended at the time limit |" in done.output


def restore_kept_build(site):
    """Unpack the kept build with its easyconfig, sources, dependency and hooks. Return the folder of the build.

    Only the path of the site is changed. The digests of the sources and of the built files stay as they were stored.
    """
    shutil.unpack_archive(SECOND / "kept-build.tar.gz", site.folder)
    (site.folder / "blas").mkdir()
    (build,) = site.folder.glob("software/.kept-builds/*")
    for path in (build / "build.json", build / "python", site.folder / "modules/all/OpenBLAS/0.3.lua"):
        replace_in(path, f"{WRITTEN_IN}/site", site.folder)
    # The name of the folder ends with a digest of the installation prefix.
    digest = hashlib.sha256(bytes(site.folder / "software/PyTorch/2.7.1")).hexdigest()
    return build.rename(build.with_name(f"PyTorch-2.7.1-{digest[:8]}"))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="The stored build was made for Python 3.11.")
def test_a_kept_build_is_tested_and_installed_without_compiling(site):
    build = restore_kept_build(site)
    origin = "lib/python3.11/site-packages/torch-2.7.1.dist-info/direct_url.json"
    stored_origin = (build / "installation" / origin).read_text()
    # The build command and the tests write to $SITE/notes. test_bad.py passes once this file exists.
    site.write("repaired", "")
    # The hooks report the processor that the build was stored with.
    options = ["--test-step-resume", "--hooks=hooks.py"]
    output = site.eb("PyTorch-2.7.1.eb", *options, SITE=str(site.folder), SETUPTOOLS_USE_DISTUTILS="stdlib")

    notes = (site.folder / "notes").read_text().split()
    assert "compiled" not in notes
    assert sorted(notes) == ["bad", "good"]
    assert "did not record all that its results depend on" in output
    prefix = site.folder / "software/PyTorch/2.7.1"
    # pip would have written the present build folder into this file.
    assert (prefix / origin).read_text() == stored_origin
    assert list(prefix.glob("lib/*/*/torch/__pycache__/*.pyc"))
    loaded = site.with_modules("module load PyTorch/2.7.1 && python -c 'import torch; print(torch.ANSWER)'")
    assert loaded.stdout == "42\n"
    assert not build.exists()
