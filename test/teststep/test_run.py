"""Interrupting, resuming and repeating a run, and what it may do to its directory."""

import json
import os
import resource
import signal

import pytest

from test.support.standin import wait_until

STOPS_HALFWAY = """
def test_first(): note("first")
def test_second():
    note("second")
    while not (HERE / "go").exists(): time.sleep(0.05)
def test_third(): note("third")
"""


def start_and_wait(suite):
    suite.write("test_a.py", STOPS_HALFWAY)
    process = suite.start("--jobs", 1)
    wait_until(lambda: "second" in suite.notes())
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_valid_report(suite, number):
    process = start_and_wait(suite)
    os.killpg(process.pid, number)
    done = suite.finish(process)
    assert done.code == 3, done.output
    assert done.report["verdict"] == "incomplete"
    assert list(done.outcomes.values()) == ["passed", "not-run", "not-run"]


def test_resume_after_a_kill_repeats_and_loses_nothing(suite):
    process = start_and_wait(suite)
    second = suite.run()
    assert second.code == 2
    assert "Another run is writing" in second.output
    process.kill()
    suite.finish(process)
    (suite.folder / "go").touch()
    done = suite.run("--resume")
    assert done.code == 0, done.output
    assert list(done.outcomes.values()) == ["passed"] * 3
    assert suite.notes() == ["first", "second", "second", "third"]


def test_resume_after_a_full_disk(suite):
    suite.write("test_a.py", "@pytest.mark.parametrize('n', range(400))\ndef test_x(n): note(n)")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    first = suite.finish(suite.start("--jobs", 1, preexec_fn=limit_files))
    assert first.code == 3
    assert "--resume" in first.output
    recorded = (suite.out / "journal.jsonl").read_text().count('"type": "result"')
    assert 10 < recorded < 400
    done = suite.run("--resume")
    assert done.code == 0, done.output
    assert len(done.outcomes) == 400
    # Only the result that could not be written is made twice.
    assert len(suite.notes()) <= 401


def test_resume_refuses_a_changed_list_or_installation(suite):
    suite.write("test_a.py", "def test_x(): pass\ndef test_y(): pass")
    suite.list("- test_a::test_x")
    assert suite.run().code == 0
    journal = (suite.out / "journal.jsonl").read_bytes()
    suite.list("- test_a")
    assert "test list has changed" in suite.run("--resume").output
    suite.list("- test_a::test_x")
    suite.installation("tested", blas="another")
    done = suite.run("--resume")
    assert done.code == 2, done.output
    assert (suite.out / "journal.jsonl").read_bytes() == journal
    assert "installation has changed" in done.output


def test_rerun_failed_runs_only_the_failures(suite):
    suite.write(
        "test_a.py",
        "def test_good(): note('good')\ndef test_bad():\n    assert (HERE / 'fixed').exists()\n    note('bad')",
    )
    suite.write("test_b.py", "assert (HERE / 'fixed').exists()\ndef test_x(): note('b')")
    assert suite.run().code == 1
    (suite.folder / "fixed").touch()
    done = suite.run("--rerun-failed")
    assert done.code == 0, done.output
    assert sorted(suite.notes()) == ["b", "bad", "good"]
    assert set(done.outcomes) == {"test_a.py::test_good", "test_a.py::test_bad", "test_b.py::test_x"}


def test_nothing_in_an_existing_directory_is_deleted(suite):
    suite.write("test_a.py", "def test_x(): pass")
    theirs = ["thesis.tex", "logs/job.log", "test-reports/notes.txt", "report.html"]
    for name in theirs:
        (suite.out / name).parent.mkdir(parents=True, exist_ok=True)
        (suite.out / name).write_text(f"my {name}")
    assert suite.run().code == suite.run().code == 0
    kept = {path.read_text() for path in suite.out.rglob("*") if path.is_file()}
    assert {f"my {name}" for name in theirs} <= kept
    assert json.loads((suite.out / "earlier/2/report.json").read_text())["verdict"] == "passed"


@pytest.mark.parametrize("source", ["def helper(): pass", "def test_x(): pytest.skip('not built')"])
def test_a_run_in_which_no_test_ran_fails(suite, source):
    suite.write("test_a.py", source)
    suite.write("test_b.py", "def test_x(): pytest.skip('not built')")
    done = suite.run()
    assert done.code == 1, done.output
    assert done.report["reasons"] == ["no test ran"]


def test_a_floor_on_the_tests_that_really_ran(suite):
    suite.write("test_a.py", "def test_x(): pass\ndef test_y(): pytest.skip('not built')")
    suite.list("min_tests: {pytorch: 2}\ngroups: [{name: a, tests: [test_a]}]")
    assert suite.run().report["reasons"] == ["only 1 of the 'pytorch' tests really ran; the list asks for 2"]


def test_tests_get_a_private_offline_environment(suite):
    suite.write(
        "test_a.py",
        """
        import json, socket, tempfile
        def test_x():
            Path("dropped").write_text("")
            (Path.home() / "dropped").write_text("")
            socket.socket(socket.AF_UNIX).bind(os.path.join(tempfile.mkdtemp(prefix="pymp-"), "listener-12345678"))
            note(json.dumps(dict(os.environ)))
        def test_assertions_count(): assert False
        """,
    )
    suite.list("groups: [{name: a, tests: [test_a], threads: 3}]")
    long_temp, home = suite.folder / ("t" * 120), suite.folder / "home"
    long_temp.mkdir(), home.mkdir()
    kept = {"TRITON_PTXAS_PATH": "/opt/ptxas", "CUDA_VISIBLE_DEVICES": "1"}
    dropped = {"SLURM_PROCID": "3", "RANK": "1", "MASTER_PORT": "1", "OMPI_COMM_WORLD_SIZE": "4", "PYTHONOPTIMIZE": "1"}
    done = suite.run(
        TMPDIR=str(long_temp),
        HOME=str(home),
        TORCHINDUCTOR_CACHE_DIR=str(home),
        OMP_NUM_THREADS="64",
        **kept,
        **dropped,
    )
    assert list(done.outcomes.values()) == ["passed", "failed"]
    seen = json.loads(suite.notes()[0])
    assert kept.items() <= seen.items()
    assert not set(dropped) & set(seen)
    assert seen["OMP_NUM_THREADS"] == "3"
    assert seen["PIP_NO_INDEX"] == "1"
    assert seen["GLOO_SOCKET_IFNAME"] == "lo"
    assert seen["TORCHINDUCTOR_CACHE_DIR"].startswith(seen["HOME"])
    assert not os.path.exists(seen["HOME"])
    assert os.listdir(home) == []
    assert os.listdir(suite.tests) == ["test_a.py"]


def test_names_never_reach_a_shell(suite):
    name = "$(touch hit);`touch hit` '\" *"
    suite.write("test_a.py", f"@pytest.mark.parametrize('x', [{name!r}])\ndef test_x(x): assert False")
    done = suite.run("--only", f"test_a::test_x[{name}]")
    assert done.outcomes == {f"test_a.py::test_x[{name}]": "failed"}
    command = done.output.partition("reproduce: eb-pytorch")[2].splitlines()[0]
    words = os.popen(f"cd '{suite.folder}' && printf '%s\\n' {command}").read().splitlines()
    assert words[-1] == f"test_a.py::test_x[{name}]"
    assert not list(suite.folder.rglob("hit"))


def test_the_source_tree_is_in_reach_of_the_working_folder(suite):
    (suite.tests / "run_test.py").touch()
    (suite.tests.parent / "version.txt").write_text("2.7.1")
    suite.write(
        "test_a.py",
        "def test_x(): note(Path('../version.txt').read_text()); Path('new').touch(); Path('../new').touch()",
    )
    assert suite.run("--only", "test_a").code == 0
    assert suite.notes() == ["2.7.1"]
    assert not list(suite.tests.parent.rglob("new"))
