"""Real runs that must not pass."""

import os
import signal
import sys

import pytest

from test.support.standin import eb_pytorch, wait_until

GOOD, BAD = "def test_good(): pass\n", "def test_bad(): assert False\n"
EVERY_SECOND = """
RAN = []
@pytest.mark.parametrize('n', range({}))
def test_x(n):
    RAN.append(n)
    if len(RAN) % 2 == 0: {}
"""


def test_only_a_file_that_can_start_its_tests_may_decline_to(suite):
    endings = {
        "comment": "# not for __main__",
        "text": "'''python -m x.__main__'''\nNAME = '__main__'",
        "other_job": "def main(): pass\nif __name__ == '__main__': sys.exit(main())",
        "commented_out": "if __name__ == '__main__':\n    pass  # unittest.main()",
        "declines": "if __name__ == '__main__' and sys.platform == 'win32': unittest.main()",
    }
    for name, ending in endings.items():
        suite.write(f"test_{name}.py", BAD + ending)
    expected = {f"test_{name}.py::test_bad": "failed" for name in list(endings)[:-1]}
    assert suite.run().outcomes == {**expected, "test_declines.py::<import>": "skipped"}


@pytest.mark.parametrize(
    ("known", "reason"), [("test_a::*", "failures"), ("test_a", "failures"), ("test_a::<import>", "no-tests")]
)
def test_an_import_is_excused_only_by_name_and_is_no_test(suite, known, reason):
    suite.write("test_a.py", f"import no_such_module\n{GOOD}")
    suite.list(f"groups: [{{name: a, tests: [test_a]}}]\nknown_failures: [{{test: '{known}', reason: old}}]")
    done = suite.run()
    assert done.code == 1, done.output
    assert done.report["reason_codes"] == [reason]


@pytest.mark.parametrize(("excluded", "code"), [("test_a", 2), ("test_a::*", 1), ("*bad", 1)])
def test_an_exclusion_cannot_empty_a_required_group(suite, excluded, code):
    suite.write("test_a.py", BAD)
    suite.write("test_b.py", GOOD)
    groups = "[{name: vital, tests: [test_a], required: true}, {name: b, tests: [test_b]}]"
    suite.list(f"groups: {groups}\nexclude: ['{excluded}']")
    done = suite.run()
    assert done.code == code
    assert "required group" in done.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_hang_at_exit_is_still_there_when_the_run_was_stopped_first(suite, number):
    hang = (
        "def hang():\n    note('exiting')\n    time.sleep(1000 if len(notes) == 0 else 0)\n    os._exit(len(notes))\n"
    )
    suite.write(
        "test_a.py", f"import atexit\nnotes = list(HERE.glob('notes'))\n{hang}def test_x(): atexit.register(hang)"
    )
    process = suite.start()
    wait_until(suite.notes)
    process.send_signal(number)
    assert suite.finish(process).code == (3 if number == signal.SIGTERM else -number)
    merged = eb_pytorch("merge", suite.out, "--output-dir", suite.folder / "merged")
    assert merged.code in (1, 3)
    assert suite.run("--rerun-failed").code == 3
    assert suite.run("--resume").outcomes["test_a.py::<exit>"] == "crashed"


def test_on_a_changed_installation_the_failures_run_first_and_then_the_rest(suite):
    test = "import torch\ndef test_x():\n    note(f'{name} {{torch.ANSWER}}')\n    assert torch.ANSWER == {answer}"
    suite.write("test_a.py", test.format(name="a", answer=42))
    suite.write("test_b.py", test.format(name="b", answer=43))
    assert suite.run().code == 1
    other = suite.installation("other", version="2.8.0", answer=43)
    done = suite.run("--rerun-failed", python=other)
    assert done.code == 1, done.output
    assert done.outcomes == {"test_b.py::test_x": "passed", "test_a.py::test_x": "failed"}
    assert [note for note in suite.notes() if "43" in note][:2] == ["b 43", "a 43"]
    assert f"Tested: PyTorch 2.8.0 in {other.parent}/torch" in done.output


@pytest.mark.parametrize(
    "file", ["tree/test/test_a.py", "tree/test/helper.py", "tested/needed.py", "tested/torch/x.py"]
)
def test_results_are_invalid_after_a_change_to_any_file_that_they_depend_on(suite, file):
    changed = suite.folder / file
    suite.write(
        "test_a.py", f"def test_x():\n    if (HERE / 'edit').exists(): open({str(changed)!r}, 'a').write('#')\n"
    )
    for name in ("tree/test/helper.py", "tested/needed.py", "tested/torch/x.py"):
        (suite.folder / name).write_text("#")
    with open(suite.folder / "tested/torch/__init__.py", "a") as torch:
        torch.write("import needed\n")
    os.utime(changed, (1, 1.25))
    assert suite.run().code == 0
    changed.write_text(changed.read_text()[:-1] + " ")
    os.utime(changed, (1, 1.5))
    done = suite.run("--resume")
    assert done.code == 2, done.output
    assert "has changed since" in done.output
    (suite.folder / "edit").touch()
    assert suite.run().report["reason_codes"] == ["changed"]


def test_merge_hides_no_waiver_from_the_policy(suite):
    suite.write("test_a.py", GOOD)
    suite.run("--shard", "1/2", out=suite.folder / "1")
    for name in ("1", "2"):
        suite.run("--shard", f"{name}/2", "--waive", "lapack", out=suite.folder / f"waived-{name}")
    done = eb_pytorch("merge", "1", "waived-2", "--output-dir", "out", cwd=suite.folder)
    assert done.code == 2, done.output
    assert "--waive" in done.output
    done = eb_pytorch("merge", "waived-1", "waived-2", "--output-dir", "out", cwd=suite.folder, directory=suite.out)
    assert done.report["waived"] == ["lapack"]


def test_a_crash_is_never_just_flaky(suite):
    suite.write("test_a.py", EVERY_SECOND.format(2, "ctypes.string_at(0)"))
    assert suite.run("--jobs", 1).report["counts"] == {"passed": 1, "crashed": 1}
    assert suite.run("--jobs", 1, "--rerun-failed").report["counts"] == {"passed": 1, "crashed": 1}
    assert suite.run("--jobs", 1, "--mode", "full", "--only", "*").report["counts"] == {"passed": 1, "flaky": 1}


def test_the_number_of_flaky_tests_is_limited(suite):
    suite.write("test_a.py", EVERY_SECOND.format(8, "assert False"))
    done = suite.run("--jobs", 1)
    assert done.code == 1, done.output
    assert done.report["reason_codes"] == ["too-flaky"]
    assert done.report["counts"]["flaky"] == 4


def test_a_selector_that_matches_nothing_is_refused_by_a_shard_too(suite):
    for name in "abcdef":
        suite.write(f"test_{name}.py", GOOD)
    done = suite.run("--only", "*", "--only", "*::test_goood", "--shard", "1/6")
    assert done.code == 2, done.output
    assert "matches no test" in done.output


def test_a_pytest_ini_above_the_tests_selects_nothing(suite):
    suite.write("test_a.py", f"{GOOD}{BAD}@pytest.mark.xfail\ndef test_fixed(): pass")
    settings = "[pytest]\naddopts = -k good --tb=native\npython_functions = test_g\nxfail_strict = true"
    (suite.tests.parent / "pytest.ini").write_text(settings)
    assert list(suite.run("--jobs", 1).outcomes.values()) == ["passed", "failed", "passed"]
    (suite.tests / "run_test.py").touch()
    assert list(suite.run("--jobs", 1).outcomes.values()) == ["passed", "failed", "failed"]


def test_what_ran_and_what_was_skipped_is_named(suite):
    suite.write("test_a.py", GOOD)
    (suite.tests.parent / "version.txt").write_text("2.5.0a0\n")
    suite.list("groups: [{name: a, tests: [test_a]}, {name: gpu, tests: [test_a], needs: {gpus: 1}}]")
    done = suite.run()
    assert "Verdict: passed (1 group(s) skipped: needs 1 GPU(s), found 0)\nList list.yml, " in done.output
    assert "the tests are those of PyTorch 2.5.0, and the installation is 2.7.1" in done.output
    assert "mode basic" not in (done.output + (suite.out / "report.html").read_text()).lower()
    assert suite.run("--only", "test_a").report["title"] == "--only test_a"


def test_two_runs_do_not_share_a_folder_where_flock_fails(suite, monkeypatch):
    suite.write("test_a.py", "def test_x():\n    note('begun')\n    while not (HERE / 'go').exists(): time.sleep(0.05)")
    script = (
        "import errno, fcntl, sys\nfrom easybuild.torchtools.cli import main\n"
        "def flock(*_): raise OSError(errno.ENOLCK, 'No locks')\nfcntl.flock = flock\nsys.exit(main())"
    )
    monkeypatch.setattr("test.support.standin.EB_PYTORCH", [sys.executable, "-c", script])
    first = suite.start()
    wait_until(suite.notes)
    second = suite.run()
    (suite.folder / "go").touch()
    assert second.code == 2, second.output
    assert "Another run is writing" in second.output
    assert suite.finish(first).code == suite.run("--resume").code == 0
