"""Each fault is blamed on the right test, and the rest of its file still runs."""

import signal

import pytest

from easybuild.teststep.lists.loader import build_list
from easybuild.teststep.packages.examine import Request
from easybuild.teststep.planning.options import Options
from easybuild.teststep.run import examining
from easybuild.teststep.targets.local import build_python_target
from easybuild.torchtools.suites.adapter import PyTorch
from test.support.standin import eb_pytorch, is_alive, wait_until

AROUND = "def test_before(): pass\ndef test_fault():\n    {}\ndef test_after(): pass\n"
CRASHES = {
    "segfault": ("ctypes.string_at(0)", "SIGSEGV"),
    "abort": ("os.abort()", "SIGABRT"),
    "exit_zero": ("os._exit(0)", "exited with code 0"),
    "sigkill": ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
    "kills_its_group": ("os.killpg(0, signal.SIGKILL)", "SIGKILL"),
}
HANGS = {
    "python": "while True: pass",
    "c_with_the_gil": "ctypes.PyDLL(None).sleep(1000)",
    "deaf": "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(1000)",
}


def around(name, outcome):
    return {
        f"test_{name}.py::test_{test}": outcome if test == "fault" else "passed"
        for test in ("before", "fault", "after")
    }


def test_crashes(suite):
    for name, (fault, _) in CRASHES.items():
        suite.write(f"test_{name}.py", AROUND.format(fault))
    done = suite.run()
    assert done.code == 1
    assert done.outcomes == {key: value for name in CRASHES for key, value in around(name, "crashed").items()}
    for name, (_, said) in CRASHES.items():
        assert said in done.tests[f"test_{name}.py::test_fault"]["message"]
    assert "in test_fault" in done.log("test_segfault")


def test_the_tests_after_a_lost_gpu_get_a_new_process(suite):
    fault = "os.environ['LOST'] = '1'; raise RuntimeError('CUDA error: an illegal memory access was encountered')"
    suite.write(
        "test_gpu.py", AROUND.format(fault).replace("after(): pass", "after(): assert 'LOST' not in os.environ")
    )
    assert suite.run("--jobs", 1).outcomes == around("gpu", "failed")


def test_our_own_checks_also_get_a_new_process_after_a_lost_gpu(suite):
    options = Options(
        "basic", build_list(["checks/test_gpu"], ""), suite.out, expectations=PyTorch().build_expectations()
    )
    request = Request(PyTorch(), build_python_target(str(suite.python)), options, uses_installed_easyconfig=True)
    with examining(request) as examined:
        assert "CUDA error: " in examined.installation.suites[0].lasting_errors


def test_hangs_come_with_stack_traces(suite):
    for name, fault in HANGS.items():
        suite.write(f"test_{name}.py", AROUND.format(fault))
    suite.list("groups: [{name: all, tests: ['*'], timeout: 4s}]")
    done = suite.run("--jobs", 3)
    assert done.outcomes == {key: value for name in HANGS for key, value in around(name, "timeout").items()}
    for name in HANGS:
        assert "in test_fault" in done.log(f"test_{name}")
        assert "in test_fault" in done.tests[f"test_{name}.py::test_fault"]["message"]


@pytest.mark.slow
def test_hangs_outside_any_test(suite):
    suite.write("test_import.py", "def stuck(): time.sleep(1000)\nstuck()\ndef test_x(): pass")
    suite.write("test_exit.py", "import atexit\ndef test_x(): atexit.register(time.sleep, 1000)")
    suite.list("groups: [{name: all, tests: ['*'], timeout: 2s}]")
    done = suite.run("--jobs", 2)
    assert done.outcomes == {
        "test_import.py::<import>": "timeout",
        "test_exit.py::test_x": "passed",
        "test_exit.py::<exit>": "timeout",
    }
    assert "in stuck" in done.log("test_import")


def test_failures_around_tests(suite):
    suite.write("test_import_error.py", "import no_such_module\ndef test_x(): pass")
    suite.write("test_import_crash.py", "ctypes.string_at(0)\ndef test_x(): pass")
    suite.write("test_script_error.py", "raise OSError('no')\nif __name__ == '__main__': unittest.main()")
    suite.write("test_declines.py", "sys.exit(0)\nif __name__ == '__main__': unittest.main()")
    suite.write("test_exit.py", "import atexit\ndef test_x(): atexit.register(ctypes.string_at, 0)")
    suite.write(
        "test_parts.py",
        """
        @pytest.fixture
        def broken(): raise RuntimeError("no fixture")
        @pytest.fixture
        def broken_later():
            yield
            raise RuntimeError("no teardown")
        def test_setup(broken): pass
        def test_teardown(broken_later): pass
        def test_calls_exit(): sys.exit(0)
        class TestCase(unittest.TestCase):
            def test_subtest(self):
                for number in range(3):
                    with self.subTest(number):
                        self.assertNotEqual(number, 1)
            @unittest.expectedFailure
            def test_expected(self): self.fail()
            @unittest.expectedFailure
            def test_unexpected(self): pass
        if __name__ == '__main__': unittest.main()
        """,
    )
    done = suite.run()
    assert done.outcomes == {
        "test_import_error.py::<import>": "error",
        "test_import_crash.py::<import>": "crashed",
        "test_script_error.py::<import>": "error",
        "test_declines.py::<import>": "skipped",
        "test_exit.py::test_x": "passed",
        "test_exit.py::<exit>": "crashed",
        "test_parts.py::test_setup": "error",
        "test_parts.py::test_teardown": "error",
        "test_parts.py::test_calls_exit": "failed",
        "test_parts.py::TestCase::test_subtest": "failed",
        "test_parts.py::TestCase::test_expected": "skipped",
        "test_parts.py::TestCase::test_unexpected": "failed",
    }
    assert "no_such_module" in done.tests["test_import_error.py::<import>"]["message"]


def test_a_skipped_subtest_hides_none_of_the_others(suite):
    suite.write(
        "test_a.py",
        """
        class TestCase(unittest.TestCase):
            def check(self, second):
                with self.subTest(1):
                    self.skipTest("not this sample")
                with self.subTest(2):
                    self.assertTrue(second)
            def test_right(self): self.check(True)
            def test_wrong(self): self.check(False)
        """,
    )
    done = suite.run()
    assert done.outcomes == {"test_a.py::TestCase::test_right": "passed", "test_a.py::TestCase::test_wrong": "failed"}


LEAVES_PROCESSES = """
def test_leaves_processes():
    note(subprocess.Popen(["sleep", "1000"]).pid)
    note(subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 1000"], start_new_session=True).pid)
    note(subprocess.check_output("setsid sleep 1000 >&2 & echo $!", shell=True, text=True).strip())
    note(os.getpid())
    {}
"""


def test_grandchildren_that_keep_the_pipe_open_neither_block_nor_survive(suite):
    suite.write("test_a.py", LEAVES_PROCESSES.format(""))
    assert suite.run().code == 0
    assert len(suite.notes()) == 4
    assert not any(map(is_alive, suite.notes()))


def test_no_process_survives_the_supervisor(suite):
    suite.write("test_a.py", LEAVES_PROCESSES.format("note(os.environ['TMPDIR']); time.sleep(1000)"))
    process = suite.start()
    wait_until(lambda: len(suite.notes()) == 5)
    process.send_signal(signal.SIGKILL)
    suite.finish(process)
    wait_until(lambda: not any(map(is_alive, suite.notes()[:4])), 30)


def test_a_failed_test_is_retried_once_alone_in_a_fresh_process(suite):
    suite.write(
        "test_a.py",
        """
        STATE = []
        def test_leaks(): STATE.append(1)
        def test_victim(): assert not STATE
        def test_always():
            note(os.getpid())
            assert False
        """,
    )
    done = suite.run("--jobs", 1)
    assert list(done.outcomes.values()) == ["passed", "flaky", "failed"]
    assert len(set(suite.notes())) == len(suite.notes()) == 2
    assert "Flaky (failed, then passed alone):\n  test_a.py::test_victim" in done.output


def test_our_own_checks_are_never_retried(reference, tmp_path):
    options = ["--python", reference.python, "--only", "checks/test_features::test_feature_is_present[vectorization]"]
    options += ["--no-experiments"]
    done = eb_pytorch(
        "run-test-suite", *options, "--output-dir", tmp_path, directory=tmp_path, ATEN_CPU_CAPABILITY="default"
    )
    assert done.report["counts"] == {"failed": 1}
    assert done.log("checks/test_features").count("--- failed") == 1


def test_two_files_never_share_a_process(suite):
    for name in "abc":
        suite.write(
            f"test_{name}.py", "import torch\ndef test_x():\n    assert torch.ANSWER == 42\n    torch.ANSWER = 0"
        )
    assert set(suite.run("--jobs", 1).outcomes.values()) == {"passed"}


def test_known_failures(suite):
    suite.write(
        "test_a.py", "".join(f"def test_{name}(): assert {name != 'known'}\n" for name in ("known", "fixed", "flaky"))
    )
    suite.write("test_b.py", "def test_elsewhere(): assert False")
    suite.list(
        """
        groups: [{name: all, tests: ['*']}]
        known_failures:
          - {test: 'test_a::test_kn*', reason: an old BLAS, link: 'https://example.org/1'}
          - {test: 'test_a::test_fixed', reason: gone now}
          - {test: 'test_a::test_flaky', reason: a race, flaky: true}
          - {test: test_b, reason: only there, when: {version: '<2'}}
        """
    )
    done = suite.run()
    assert done.outcomes == {
        "test_a.py::test_known": "known-failure",
        "test_a.py::test_fixed": "passed",
        "test_a.py::test_flaky": "passed",
        "test_b.py::test_elsewhere": "failed",
    }
    assert "Known failures that passed (remove them?):\n  test_a.py::test_fixed\n\n" in done.output
    assert done.tests["test_a.py::test_known"]["message"].startswith("an old BLAS (https://example.org/1)")


def test_a_flood_of_output_leaves_a_small_log_with_its_end(suite):
    suite.write(
        "test_a.py", "def test_flood():\n    for _ in range(300): os.write(1, b'x' * 2**20)\n    print('the end')"
    )
    done = suite.run()
    assert done.code == 0
    assert len(done.log("test_a")) < 2**20
    assert "the end" in done.log("test_a")


def test_a_long_file_is_split_among_idle_workers(suite):
    suite.write(
        "test_a.py",
        "@pytest.mark.parametrize('n', range(40))\ndef test_x(n):\n    note(f'{n} {os.getpid()}')\n    time.sleep(0.2)",
    )
    assert suite.run("--jobs", 2).code == 0
    numbers, pids = zip(*map(str.split, suite.notes()))
    assert sorted(map(int, numbers)) == list(range(40))
    assert len(set(pids)) > 1


def test_a_serial_test_has_the_machine_to_itself(suite):
    body = "():\n    note('start {0}')\n    time.sleep(0.4)\n    note('end {0}')\n"
    suite.write(
        "test_a.py", "@pytest.mark.serial\ndef test_alone" + body.format("alone") + "def test_x" + body.format("a")
    )
    suite.write("test_b.py", "def test_x" + body.format("b"))
    assert suite.run("--jobs", 3).code == 0
    assert suite.notes()[:2] == ["start alone", "end alone"]


def test_gpus_are_assigned_to_workers(suite):
    for name in "abcd":
        suite.write(
            f"test_{name}.py", "def test_x():\n    note(os.environ['CUDA_VISIBLE_DEVICES'])\n    time.sleep(0.5)"
        )
    suite.list("groups: [{name: a, tests: ['*'], exclusive: gpu}, {name: many, tests: [test_a], needs: {gpus: 3}}]")
    done = suite.run("--jobs", 4, python=suite.installation("gpu", cuda="12.6", gpus=2), CUDA_VISIBLE_DEVICES="5,7")
    assert set(suite.notes()) == {"5", "7"}
    assert "Skipped many: needs 3 GPU(s), found 2" in done.output


def test_fail_fast_gives_the_first_required_groups_verdict_before_other_files_are_imported(suite):
    suite.write("test_a.py", "def test_bad(): assert False")
    suite.write("test_b.py", "note('imported')\ndef test_later(): pass")
    suite.list("groups: [{name: a, tests: [test_a], required: true}, {name: b, tests: [test_b], required: true}]")
    done = suite.run("--fail-fast", "--jobs", 2)
    assert done.code == 1, done.output
    assert suite.notes() == []
    assert "The verdict is failed. Looking for the cause of 1 failure(s)" in done.output


def test_fail_fast_stops_and_says_what_is_left(suite):
    suite.write("test_a.py", "def test_bad(): assert False")
    suite.write("test_b.py", "def test_later(): time.sleep(1000)")
    suite.list("groups: [{name: first, tests: [test_a]}, {name: second, tests: [test_b]}]")
    done = suite.run("--fail-fast", "--jobs", 1)
    assert done.code == 1, done.output
    assert done.outcomes == {"test_a.py::test_bad": "failed", "test_b.py::test_later": "not-run"}
