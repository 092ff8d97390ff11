"""What happens to jobs and machines changes no verdict, and loses nothing."""

import gzip
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

from easybuild.teststep import lock
from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.shell import add_prefix, quote_command
from easybuild.teststep.worker import process_tree
from test.support.standin import EB_PYTORCH, eb_pytorch, wait_until

GOOD = "def test_good(): pass\n"


def shell(script, *arguments, **options):
    """Run a script, in which "$@" is the command."""
    command = ["bash", "-c", script, "-", *EB_PYTORCH, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300, **options)


def in_namespaces(setup, *arguments):
    if subprocess.run(["unshare", "-rmn", "true"]).returncode:
        pytest.skip("user namespaces are switched off here")
    return shell(f"""unshare -rmn bash -c '{setup} && exec "$@"' - "$@\"""", *arguments)


def assert_one_message(done, cause):
    assert done.returncode == 2, done.stdout
    assert done.stdout.count("eb-pytorch: error:") == 1, done.stdout
    assert cause in done.stdout.splitlines()[-1]
    assert "Traceback" not in done.stdout


def test_time_in_which_the_job_is_suspended_does_not_count(suite):
    suite.write(
        "test_a.py",
        """
        def test_with_a_limit_of_its_own():
            start = time.monotonic()
            note("begun")
            while not (HERE / "go").exists(): time.sleep(0.05)
            assert time.monotonic() - start < 5
        """,
    )
    suite.list("groups: [{name: a, tests: [test_a], timeout: 5s}]")
    process = suite.start()
    wait_until(suite.notes)
    job = [process.pid, *(entry.pid for entry in process_tree.list_descendants(process.pid))]
    for pid in job:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(7)
    (suite.folder / "go").touch()
    for pid in job:
        os.kill(pid, signal.SIGCONT)
    assert suite.finish(process).report["counts"] == {"passed": 1}


def test_resume_runs_again_what_zeros_in_the_journal_have_taken(suite):
    suite.write("test_a.py", "def test_x(): note('x')\ndef test_lost(): assert note('lost')")
    assert suite.run("--jobs", 1).code == 1
    data = (suite.out / "journal.jsonl").read_bytes()
    (suite.out / "journal.jsonl").write_bytes(data.replace(b"test_a.py::test_lost", bytes(20)))
    done = suite.run("--resume")
    assert done.code == 1, done.output
    assert done.report["counts"] == {"passed": 1, "failed": 1}
    assert suite.notes().count("lost") == 4


def test_a_pass_without_its_reports_is_a_runner_error(suite):
    suite.write("test_a.py", "def test_x(): (HERE / 'out/report.html/in the way').mkdir(parents=True)")
    done = shell('"$@"', *suite.arguments())
    assert_one_message(done, "The tests passed, but the reports could not be written")
    assert "Report:" not in done.stdout
    assert not (suite.out / "report.json").exists()
    shutil.rmtree(suite.out / "report.html")
    assert suite.run("--resume").report["verdict"] == "passed"


@pytest.mark.parametrize("output", ["| true", "> /dev/full 2>&1", ">&-"])
def test_output_that_goes_nowhere_leaves_the_exit_code_alone(suite, output):
    suite.write("test_a.py", GOOD)
    assert shell(f'set -o pipefail; "$@" {output}', *suite.arguments()).returncode == 0


def test_runs_that_start_together_get_a_folder_each(suite):
    suite.write("test_a.py", GOOD)
    arguments = ["run-test-suite", "--python", suite.python, "--test-dir", suite.tests, "--only", "test_a"]
    shell('"$@" & "$@" & "$@" & wait', *arguments, cwd=suite.folder)
    assert len(list(suite.folder.glob("pytorch-tests-*/report.json"))) == 3


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("mkdir gone && cd gone && rmdir ../gone", "working folder has been deleted"),
        ("mkdir out && touch out/report.json out/earlier", "earlier is in the way"),
        ("mkdir out && touch out/logs", "logs is in the way"),
        ("ulimit -n 20", "ulimit -n"),
        ("ulimit -n 6", "ulimit"),
        ("ulimit -f 0", "File too large"),
    ],
)
def test_a_runner_error_is_one_message(suite, setup, cause):
    suite.write("test_a.py", GOOD)
    assert_one_message(shell(f'{setup} && "$@"', *suite.arguments(), cwd=suite.folder), cause)


def test_no_inodes(suite):
    suite.write("test_a.py", GOOD)
    suite.out.mkdir()
    assert_one_message(in_namespaces(f"mount -t tmpfs -o nr_inodes=3 none {suite.out}", *suite.arguments()), "No space")


def test_a_history_with_nan_is_ignored(suite):
    suite.write("test_a.py", GOOD)
    suite.run()
    (snapshot,) = suite.folder.glob("timings/*/*/*.gz")
    stored = b'{"format": 1, "files": {"test_a.py": {"startup": NaN, "count": 1, "tests": {"test_good": [NaN, 1]}}}}'
    snapshot.write_bytes(gzip.compress(stored))
    done = suite.run()
    assert done.code == 0, done.output
    assert "ignoring a part of the timing history" in done.output


@pytest.mark.parametrize(
    ("setup", "file", "cause"),
    [
        ("true", "checks/test_distributed", "the loopback interface does not work"),
        ("mount -t tmpfs -o ro none /dev/shm", "checks/test_data", "/dev/shm"),
        ("mount -t tmpfs -o size=1m none /dev/shm", "checks/test_data", "/dev/shm"),
    ],
)
def test_what_the_machine_lacks_is_named_first(suite, setup, file, cause):
    suite.write("test_a.py", GOOD)
    assert_one_message(in_namespaces(setup, *suite.arguments("--only", file)), cause)
    assert not suite.out.exists()
    assert in_namespaces(setup, *suite.arguments()).returncode == 0


def test_a_noexec_tmpdir_is_not_used(suite):
    suite.write("test_a.py", "def test_x(): assert not os.statvfs(os.environ['TMPDIR']).f_flag & os.ST_NOEXEC")
    done = in_namespaces("mount -t tmpfs -o noexec none /mnt && export TMPDIR=/mnt", *suite.arguments())
    assert done.returncode == 0, done.stdout


def test_a_low_process_limit_is_named(suite):
    suite.write("test_a.py", GOOD)
    # Root is exempt from this limit.
    script = f"import os, resource; resource.setrlimit({resource.RLIMIT_NPROC}, (40, 40)); os.getuid = lambda: 1"
    script += "; from easybuild.torchtools.cli import main; raise SystemExit(main())"
    done = subprocess.run([sys.executable, "-c", script, *suite.arguments()], capture_output=True, text=True)
    assert done.returncode == 2
    assert "ulimit -u" in done.stderr


def test_a_command_is_reproduced_just_as_it_ran(suite):
    suite.list(
        """
        groups:
          - name: site
            commands:
              - |
                rm -f scratch.dat  # it's é
                echo "two  spaces" >> ran
                grep x results.txt
        """
    )
    suite.write("test_a.py", GOOD)
    (suite.folder / "results.txt").write_text("kept")
    line = suite.run().output.partition("reproduce: ")[2].splitlines()[0]
    assert subprocess.run(["bash", "-c", line], cwd="/").returncode == 1
    assert (suite.folder / "ran").read_text() == "two  spaces\n" * 2
    assert (suite.folder / "results.txt").exists()


@pytest.mark.parametrize("word", ["", "a b", "it's\n\\n", "\x1b[0m7", "é😀", "\udcff1", "$(x) `y` !z"])
def test_any_word_survives_pasting(word):
    line = quote_command(["printf", "%s", word])
    assert line.isascii()
    assert line.isprintable()
    assert subprocess.check_output(["bash", "-c", line]) == os.fsencode(word)


@pytest.mark.parametrize("command", ["true; echo b", "false || echo b", "true\necho b", "true & echo b"])
def test_a_prefix_governs_the_whole_command(command):
    def run(prefix):
        return subprocess.run(["bash", "-c", add_prefix(prefix, command.replace("b", "$B"))], capture_output=True)

    failed = run("cd nowhere && ")
    assert failed.returncode != 0
    assert failed.stdout == b""
    for prefix in ("B=b && ", "B=b", "env B=b "):
        done = run(prefix)
        assert done.returncode == 0, done.stderr
        assert done.stdout == b"b\n"


def test_a_floor_for_no_kind_of_test_is_refused_before_the_run(suite):
    suite.write("test_a.py", "def test_x(): note('ran')")
    suite.list("min_tests: {pytroch: 1}\ngroups: [{name: a, tests: [test_a]}]")
    done = suite.run()
    assert done.code == 2, done.output
    assert suite.notes() == []
    assert "Did you mean 'pytorch'" in done.output


def test_triage_writes_a_list_that_loads_whatever_a_message_contains(suite):
    suite.write("test_a.py", r"def test_x(): raise ValueError('\U0001f600 \udcff \x00 \ufffe: #')")
    suite.run()
    eb_pytorch("triage", suite.out, "--python", suite.installation("reference"), "--output-dir", suite.folder / "t")
    suite.list("include: [t/known-failures.yml]\ngroups: [{name: a, tests: [test_a]}]")
    assert "\U0001f600" in load_list(suite.folder / "list.yml").known_failures[0].reason
    assert suite.run().report["counts"] == {"known-failure": 1}


def test_a_run_on_another_node_locks_the_folder_while_it_is_alive(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_flock", lambda _: True)
    monkeypatch.setattr(lock, "SILENCE", 3.0)
    with lock.DirectoryLock(tmp_path):
        monkeypatch.setattr(lock, "_identify_node", lambda: "another")
        with pytest.raises(InputError, match="Another run"), lock.DirectoryLock(tmp_path):
            pass
    (tmp_path / ".run-crashed-1-1").touch()
    with lock.DirectoryLock(tmp_path):
        assert not (tmp_path / ".run-crashed-1-1").exists()
