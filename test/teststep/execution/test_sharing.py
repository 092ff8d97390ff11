"""Files that share a process get the outcomes that they would get in processes of their own."""

import os
import sys
import textwrap
from contextlib import suppress

import pytest

from easybuild.teststep.attempt import run_attempt
from easybuild.teststep.drivers.pytest import PytestDriver
from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.journal.verdict import judge
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.planning.installation import Contents, Installation
from easybuild.teststep.planning.options import RERUN_FAILED, RESUME, Options
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.local import Target
from test.support import installations
from test.support.simulated import CORRUPTS, CRASHES, FACTS, FAILS, HANGS, Fault, Killed, SimulatedSuite
from test.support.standin import Finished

FILES = A, B, C = "test_a.py", "test_b.py", "test_c.py"
TESTS = {file: ["test_1", "test_2"] for file in FILES}
LIST = "groups: [{name: all, timeout: 10, tests: ['*']}]"


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture
def simulate(tmp_path_factory):
    def simulate(sharing_files=FILES):
        return SimulatedSuite(tmp_path_factory.mktemp("run"), TESTS, sharing_files)

    return simulate


def run(suite, list_text=LIST, **more):
    return suite.run(list_text, suite.folder / "timings", **more)


def list_failures(finished):
    return {test_id: outcome for test_id, outcome in finished.outcomes.items() if outcome != "passed"}


def test_only_the_named_files_share_a_process(simulate):
    suite = simulate([A, C])
    assert run(suite).code == 0
    assert suite.processes == [[A, C], [B]]


@pytest.mark.parametrize("kind", [FAILS, CRASHES, HANGS])
@pytest.mark.parametrize("where", ["<import>", "test_1", "test_2", "<exit>"])
def test_a_fault_is_blamed_as_without_sharing(simulate, where, kind):
    for file in FILES:
        shared, alone = (run(simulate(files), fault=Fault(file, where, kind)) for files in (FILES, ()))
        assert list(list_failures(shared)) == [f"{file}::{where}"]
        assert shared.outcomes == alone.outcomes
        assert shared.tests[f"{file}::{where}"]["message"] == alone.tests[f"{file}::{where}"]["message"]


def test_a_known_failure_at_exit_excuses_only_its_own_file(simulate):
    known = LIST + "\nknown_failures: [{test: 'test_a::<exit>', reason: it does that}]"
    assert run(simulate(), known, fault=Fault(A, "<exit>", CRASHES)).code == 0
    assert list_failures(run(simulate(), known, fault=Fault(B, "<exit>", CRASHES))) == {f"{B}::<exit>": "crashed"}


def test_a_crash_that_no_file_has_alone_still_counts(simulate):
    finished = run(simulate(), fault=Fault(A, "test_2", CORRUPTS))
    assert list_failures(finished) == {f"{B}::<import>": "crashed"}
    assert f"shared by {A}, {B}, {C}. None of them did this alone" in finished.tests[f"{B}::<import>"]["message"]


@pytest.mark.parametrize("way", ["max_time", "killed_at"])
@pytest.mark.parametrize("kind", [CRASHES, HANGS])
def test_a_bad_exit_is_found_wherever_the_run_stops(simulate, way, kind):
    fault = Fault(A, "<exit>", kind)
    for moment in range(1, 50, 3) if kind == CRASHES else range(1, 120, 15):
        suite = simulate()
        with suppress(Killed):
            run(suite, fault=fault, **{way: moment})
        assert judge(read_journal(suite.folder / "out/journal.jsonl")).name != "passed"
        assert f"{A}::<exit>" in list_failures(run(suite, fault=fault, options={"attempt": RESUME}))


def test_a_required_group_has_its_exit_judged_before_the_others_run(simulate):
    suite = simulate()
    run(suite, "groups: [{name: first, required: true, tests: [test_a, test_b]}, {name: rest, tests: [test_c]}]")
    assert suite.processes == [[A, B], [C]]


def test_with_fail_fast_no_file_starts_before_the_last_exit_is_judged(simulate):
    suite = simulate()
    finished = run(suite, fault=Fault(A, "<exit>", CRASHES), options={"fail_fast": True})
    assert finished.outcomes[f"{A}::<exit>"] == "crashed"
    assert suite.processes == [[A]]


def test_a_tight_time_limit_leaves_no_finished_file_without_its_exit(simulate):
    suite, seconds = simulate(), dict.fromkeys(FILES, 20)
    run(suite, LIST.replace("10", "60"), seconds=seconds)  # Records the timings.
    finished = run(suite, LIST.replace("10", "60"), seconds=seconds, max_time=80)
    assert finished.outcomes[f"{A}::test_2"] == "passed"
    assert f"{A}::<exit>" not in finished.outcomes


def test_a_rerun_clears_the_exit_once_it_is_fixed(simulate):
    suite = simulate()
    run(suite, fault=Fault(B, "<exit>", CRASHES))
    assert run(suite, options={"attempt": RERUN_FAILED}).code == 0
    assert suite.processes == [[B]]


CONFTEST = """
import os, pytest
def pytest_collection_modifyitems(items):
    items.reverse()
@pytest.fixture(autouse=True)
def announced(request):
    print(f"{request.node.nodeid} is in process {os.getpid()}")
"""
PLAIN = "def test_1(tmp_path): pass\ndef test_2(): pass\n"


def run_really(folder, sources, **variables):
    """Run three files with real processes. Those that are not in `sources` only pass."""
    (root := folder / "tests").mkdir()
    for name, text in {"conftest.py": CONFTEST, **dict.fromkeys(FILES, PLAIN), **sources}.items():
        (root / name).write_text(textwrap.dedent(text))
    (folder / "list.yml").write_text(LIST.replace("10", "120"))
    options = Options("basic", load_list(folder / "list.yml"), folder / "out", jobs=1, timings=folder / "timings")
    suite = Suite("tests", PytestDriver(root), root, files=FILES, sharing_files=FILES)
    with Session(Target(sys.executable, {**os.environ, **variables})) as session:
        installation = Installation("real", FACTS, [suite], contents=Contents("unchanged"))
        run_attempt(session, options, installation, Progress(lambda _: None))
    return Finished(0, "", folder / "out")


def check_one_process(finished):
    assert list(finished.outcomes.values()) == ["passed"] * 6
    logs = {file: finished.log(file.removesuffix(".py")) for file in FILES}
    lines = {file: [line.split() for line in log.splitlines() if "process" in line] for file, log in logs.items()}
    for file in FILES:
        assert [words[0] for words in lines[file]] == [f"{file}::test_2", f"{file}::test_1"]
    assert len({words[-1] for found in lines.values() for words in found}) == 1


def test_each_file_of_a_process_gets_the_conftest_and_its_own_log(tmp_path):
    check_one_process(run_really(tmp_path, {}))


@pytest.mark.slow
def test_pytest_9_also_runs_further_files(tmp_path):
    check_one_process(run_really(tmp_path, {}, PYTHONPATH=str(installations.packages("pytest9", "pytest>=9,<10"))))


def test_the_file_that_spoils_the_exit_is_found(tmp_path):
    finished = run_really(tmp_path, {B: "import atexit, os\ndef test_1(): atexit.register(os.abort)"})
    assert list_failures(finished) == {f"{B}::<exit>": "crashed"}
    assert "Fatal Python error: Aborted" in finished.log("test_b")


def test_a_crash_is_not_blamed_on_the_test_that_meets_an_earlier_files_damage(tmp_path):
    damaging = """
        import atexit, os
        def test_1():
            os.is_damaged = True
            atexit.register(os.abort)
        def test_2(): pass
        def test_3(): pass
    """
    meeting = "import os\ndef test_1():\n    if hasattr(os, 'is_damaged'): os.abort()"
    assert list_failures(run_really(tmp_path, {A: damaging, B: meeting})) == {f"{A}::<exit>": "crashed"}


def test_a_process_that_has_grown_large_is_not_passed_on(tmp_path):
    growing = "import os\ndef test_1(): os.kept = b'x' * 300_000_000\ndef test_2(): pass\ndef test_3(): pass"
    finished = run_really(tmp_path, {A: growing, B: "import os\ndef test_1(): assert not hasattr(os, 'kept')"})
    assert list_failures(finished) == {}


def test_a_file_that_cannot_be_loaded_does_not_harm_the_others(tmp_path):
    finished = run_really(tmp_path, {B: "import missing_module"})
    assert list_failures(finished) == {f"{B}::<import>": "error"}
    assert "missing_module" in finished.tests[f"{B}::<import>"]["message"]
