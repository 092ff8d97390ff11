"""A failure counts only if the plain way has it too, and confirming failures ends in time."""

import re
import textwrap

import pytest

from test.support.toy import EVERYTHING

PRELUDE = """
import os, sys, time, pytest, toy
def turn(name):
    with open({folder!r} + "/turns-" + name, "a") as file:
        file.write("x")
        return file.tell()
"""


def write(toy, name, text):
    toy.write(name, PRELUDE.format(folder=str(toy.folder)) + textwrap.dedent(text))


def turns(toy, name):
    return (toy.folder / f"turns-{name}").stat().st_size


def run(toy, keys="", *more):
    return toy.run(EVERYTHING % (keys and f", {keys}"), "--no-experiments", *more)


def names(done):
    return {test_id.partition("::")[2]: outcome for test_id, outcome in done.outcomes.items()}


STEPS = """
    DONE = []
    @pytest.mark.parametrize("step", range(6))
    def test_step(step):
        turn(f"process-{os.getpid()}")
        time.sleep(0.45)
        assert DONE == list(range(step))
        DONE.append(step)
"""


def test_a_file_stays_whole(toy):
    write(toy, "test_a.py", STEPS)
    assert run(toy, "", "--jobs=2").report["counts"] == {"passed": 6}
    assert len(list(toy.folder.glob("turns-process-*"))) == 1


@pytest.mark.slow
def test_splitting_a_file_changes_no_outcome(toy):
    write(toy, "test_a.py", STEPS)
    done = run(toy, "split: true", "--jobs=2")
    assert done.report["counts"] == {"passed": 6}
    assert "That result counts" in done.output


def test_what_only_the_fast_way_breaks_is_no_failure(toy):
    toy.write("__init__.py", "")
    toy.write("heavy.py", "")
    write(toy, "test_import.py", "assert 'toy.heavy' not in sys.modules\ndef test_loaded(): pass")
    write(
        toy, "test_exit.py", "import atexit\ndef test_exits(): 'toy.heavy' in sys.modules and atexit.register(os.abort)"
    )
    tests = """
        @pytest.fixture
        def light(): assert "toy.heavy" not in sys.modules
        def test_fixture(light): pass
        def test_crash(): "toy.heavy" in sys.modules and os.abort()
        def test_skip():
            if "toy.heavy" not in sys.modules: pytest.skip()
            assert False
        @pytest.mark.parametrize("number", range(5))
        def test_threads(number): assert "OMP_NUM_THREADS" not in os.environ
    """
    write(toy, "test_a.py", tests)
    done = run(toy, "preload: [toy.heavy]")
    assert done.report["counts"] == {"passed": 9, "skipped": 1}, done.output
    assert len(done.report["warnings"]) == 3


def test_what_fails_once_is_flaky_only_in_its_own_body(toy):
    tests = """
        @pytest.fixture
        def once(): assert turn("fixture") > 1
        def test_fixture(once): pass
        def test_body(): assert turn("body") > 1
        def test_skips_later(): assert turn("skip") > 1; pytest.skip()
        def test_crash(): turn("crash") > 1 or os.abort()
    """
    write(toy, "test_a.py", tests)
    assert names(run(toy)) == {
        "test_fixture": "passed",
        "test_body": "flaky",
        "test_skips_later": "failed",
        "test_crash": "crashed",
    }


def test_a_failure_that_only_a_plain_run_shows_counts(toy):
    tests = """
        def test_first(): assert "OMP_NUM_THREADS" not in os.environ
        def test_second(): assert "OMP_NUM_THREADS" in os.environ
    """
    write(toy, "test_a.py", tests)
    assert names(run(toy)) == {"test_first": "passed", "test_second": "failed"}
    assert run(toy, "", "--rerun-failed").code == 1


def test_a_retry_sees_nothing_that_the_first_run_left(toy):
    tests = """
        import tempfile
        def test_makes(): [os.mkdir(f"{each}/made") for each in (".", os.environ["HOME"], tempfile.gettempdir())]
        def test_body(): assert turn("body") > 1
    """
    write(toy, "test_a.py", tests)
    assert names(run(toy)) == {"test_makes": "passed", "test_body": "flaky"}


def test_the_package_keeps_its_temporary_folder_for_all_files(toy):
    making = (
        "import atexit, shutil, tempfile\nFOLDER = tempfile.mkdtemp()\natexit.register(lambda: shutil.rmtree(FOLDER))"
    )
    toy.write("__init__.py", making)
    for name in "abc":
        write(toy, f"test_{name}.py", "def test_it(): assert os.path.isdir(toy.FOLDER)")
    done = run(toy, "", "--jobs=1")
    assert done.report["counts"] == {"passed": 3}
    assert done.report["warnings"] == []


def test_only_a_limited_number_of_similar_errors_is_confirmed(toy):
    tests = """
        @pytest.fixture
        def absent(): raise OSError(f"no display {turn('fixture')}")
        @pytest.mark.parametrize("number", range(20))
        def test_it(absent, number): pass
    """
    for number in range(4):
        write(toy, f"test_{number}.py", tests)
    done = run(toy)
    assert done.report["counts"] == {"error": 80}
    assert turns(toy, "fixture") == 80 + 10
    assert "70 failure(s) were not run again" in done.output
    assert re.search(r"no display \d+ \(and similar\)", done.report["causes"][0]["summary"])


def test_random_parameters_keep_their_message(toy):
    write(
        toy, "test_a.py", "@pytest.mark.parametrize('x', [time.time()])\ndef test_it(x): assert not x, 'the real one'"
    )
    (test,) = run(toy).tests.values()
    assert test["outcome"] == "failed"
    assert test["message"].startswith("AssertionError: the real one")


@pytest.mark.parametrize("skipping", ["", "    pytest.skip(allow_module_level=True)"], ids=["test", "file"])
def test_a_skip_clears_no_failure(toy, skipping):
    tests = f"""
        IS_ELSEWHERE = os.path.exists({str(toy.folder / "elsewhere")!r})
        if IS_ELSEWHERE:
            pass
        {skipping}
        def test_good(): pass
        @pytest.mark.skipif(IS_ELSEWHERE, reason="no")
        def test_bad(): {"os.abort()" if skipping else "assert False"}
    """
    write(toy, "test_a.py", tests)
    write(toy, "test_b.py", "def test_other(): pass")
    assert run(toy).code == 1
    (toy.folder / "elsewhere").touch()
    done = run(toy, "", "--rerun-failed")
    assert done.code == 1
    assert names(done)["test_bad"] in ("failed", "crashed")


def test_a_resume_runs_the_tests_before_those_that_are_left(toy):
    tests = """
        STATE = []
        def test_first(): STATE.append(turn("first"))
        def test_second():
            if turn("second") == 1:
                os.kill(int(open(toy.__path__[0] + "/../../../../../pid").read()), 15)
                time.sleep(60)
            assert STATE
    """
    write(toy, "test_a.py", tests)
    process = toy.start(EVERYTHING % "")
    (toy.folder / "pid").write_text(str(process.pid))
    assert process.wait(60) == 3
    assert names(run(toy, "", "--resume")) == {"test_first": "passed", "test_second": "passed"}
    assert turns(toy, "second") == 2


def test_a_failure_is_not_lost_when_parameters_change_their_order(toy):
    tests = """
        open(toy.__path__[0] + "/../../../../../hashes", "a").write(f"{hash('text')}\\n")
        SHIFT = turn("import")
        @pytest.mark.parametrize("x", [((number + SHIFT) % 5,) for number in range(5)])
        def test_it(x): assert x != (0,), "https://me:pw1@host"
    """
    write(toy, "test_a.py", tests)
    done = run(toy)
    assert done.code == 1
    assert len(set((toy.folder / "hashes").read_text().split())) == 1
    assert "https://me:[hidden]@host" in done.output
