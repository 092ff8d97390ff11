"""The drivers for CTest, Automake and Meson, with the real tools."""

import fnmatch
import json
import os
import random
import re
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, strategies

from easybuild.teststep.drivers._build_tools import summarise_output
from easybuild.teststep.drivers.meson import shorten_patterns
from easybuild.teststep.history import write_snapshot
from easybuild.teststep.planning.timings import FileTimings
from test.support import cluster, forked, installations
from test.support.tool_projects import RUNNERS, Case, Project

each_runner = pytest.mark.parametrize("runner", RUNNERS)
SCRIPTS = [
    "true",
    "echo fine",
    "exit 1",
    "exit 77",
    "exit 99",
    "kill -SEGV $$",
    "echo '1/1 Test #1: t0 ... Passed'; exit 2",
]
SCRIPTS += ["echo 'PASS: t0.sh'; exit 3", "printf 'no end of line \\377'"]
# Two of these fail if they run at the same time.
CLASHES = "mkdir busy || exit 1; sleep 0.7; rmdir busy"


@each_runner
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_generated_projects_have_the_outcomes_that_the_tool_gives(tmp_path, runner, seed):
    chance = random.Random(seed)
    cases = [Case(f"t{number}", chance.choice(SCRIPTS), chance.random() < 0.3) for number in range(12)]
    project = Project(runner, tmp_path, cases)
    code, output = project.run("--no-experiments")
    ours = {name: kind if kind in ("passed", "skipped") else "failed" for name, kind in project.read_outcomes().items()}
    theirs = project.run_plainly()
    assert ours == theirs, output
    assert code == ("failed" in theirs.values())
    assert json.loads((tmp_path / "run/report.json").read_text())["software"] == "toy"


@each_runner
def test_a_wrong_result_a_crash_and_a_hang_are_blamed_on_their_tests(tmp_path, runner):
    scripts = {"good": "true", "wrong": "echo 6 x 9 is 54; exit 1", "crash": "kill -SEGV $$", "hang": "exec sleep 100"}
    project = Project(runner, tmp_path, [*map(Case, scripts, scripts.values()), Case("unwanted", "exit 1")])
    code, output = project.run("--no-experiments", group="tests: ['@default'], exclude: ['unw*'], timeout: 1s")
    assert project.read_outcomes() == {"good": "passed", "wrong": "failed", "crash": "crashed", "hang": "timeout"}, (
        output
    )
    assert code == 1
    assert "6 x 9 is 54" in project.read_tests()["wrong"]["message"]
    command = re.search(r"FAILED \S+wrong.*?reproduce: (.*?)\n", output, re.S)[1]
    again = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert again.returncode != 0
    assert "6 x 9 is 54" in again.stdout
    assert re.findall(r"^ *\d+/(\d+) |^# TOTAL: +(\d+)", again.stdout, re.M)[0] in [("1", ""), ("", "1")]
    assert ("--timeout 1 " in command) == (runner == "ctest")
    assert "`triage`" not in output


@each_runner
def test_tests_that_need_the_suites_own_order_are_flaky(tmp_path, runner):
    # The second needs the file that the first writes, and that the last removes.
    cases = [Case("a", "sleep 0.5; touch made"), Case("b", "test -f made"), Case("c", "sleep 1; rm -f made")]
    project = Project(runner, tmp_path, cases)
    code, output = project.run()
    assert code == 0, output
    flaky = {name for name, outcome in project.read_outcomes().items() if outcome == "flaky"}
    assert "b" in flaky
    assert "beside other tests" in project.read_tests()["b"]["message"]


def test_the_next_run_keeps_unsafe_tests_apart(tmp_path):
    project = Project("ctest", tmp_path, [Case("d", CLASHES), Case("e", CLASHES)])
    assert project.run()[0] == 0
    assert sorted(project.read_outcomes().values()) == ["flaky", "passed"]
    assert project.run()[0] == 0
    assert sorted(project.read_outcomes().values()) == ["passed", "passed"]


@each_runner
def test_a_killed_tool_passes_nothing_and_a_resume_repeats_no_pass(tmp_path, runner):
    kills = "test -f spare || { sleep 1; pkill -KILL -s 0; sleep 5; }"
    project = Project(runner, tmp_path, [Case("first", "echo ran >> count"), Case("killer", kills)])
    if runner != "automake":  # These two start each test in a session or group of its own.
        (tmp_path / "source/killer.sh").write_text(
            "#!/bin/sh\ntest -f spare || { sleep 1; kill -KILL $PPID; sleep 5; }\n"
        )
    code, output = project.run("--no-experiments")
    assert code == 1, output
    assert project.read_outcomes() == {"first": "passed", "killer": "error"}
    runs = (project.build / "count").read_text()
    (project.build / "spare").touch()
    code, output = project.run("--rerun-failed")
    assert code == 0, output
    assert (project.build / "count").read_text() == runs


def test_ctests_fixtures_filters_and_late_programs(tmp_path):
    more = """
        enable_language(C)
        file(WRITE ${CMAKE_BINARY_DIR}/late.c "int main(void) { return ${ANSWER}0; }")
        add_executable(late EXCLUDE_FROM_ALL ${CMAKE_BINARY_DIR}/late.c)
        add_test(NAME "Late::one [x]" COMMAND late)
        set_tests_properties(setup PROPERTIES FIXTURES_SETUP data)
        set_tests_properties(user PROPERTIES FIXTURES_REQUIRED data)
    """
    cases = [Case("user", "test -f data"), Case("setup", "sleep 0.3; touch data"), Case("slow", "exit 1")]
    project = Project("ctest", tmp_path, cases, more)
    code, output = project.run(group="tests: [user, 'Late::one*', 's*w']", suite=", options: -E slow")
    assert code == 2
    assert "'s*w' matches no test" in output
    code, output = project.run(group="tests: [user, 'Late::one*']", suite=", options: -E slow")
    assert project.read_outcomes() == {"user": "passed", "Late::one [x]": "passed"}, output
    (project.build / "late.c").write_text("no C")
    (project.build / "late").unlink()
    code, output = project.run()
    assert code == 1
    assert "the tests could not be built" in output


def test_automakes_other_targets_and_its_declared_order(tmp_path):
    more = "NOTHING =\n$(NOTHING)second.sh.log: first.sh.log\ncheck-local:\n\ttest -f local-may-pass"
    project = Project(
        "automake", tmp_path, [Case("second", "test -f made"), Case("first", "sleep 0.3; touch made")], more
    )
    output = project.run("--no-experiments", more="known_failures: [{test: check-local, reason: not yet}]")[1]
    assert project.read_outcomes() == {"first": "passed", "second": "passed", "check-local": "known-failure"}, output


def test_under_a_time_limit_the_tests_that_fit_run_first(tmp_path):
    cases = [Case("long", "echo long >> order"), Case("quick", "sleep 0.5; echo quick >> order")]
    project = Project("ctest", tmp_path, cases)
    write_snapshot(tmp_path / "times", {"ctest": FileTimings(tests={"long": (7200, 0), "quick": (1, 0)})})
    project.run("--max-time=1h", f"--timings={tmp_path / 'times'}")
    assert (project.build / "order").read_text().split() == ["quick", "long"]


@pytest.mark.parametrize(("runner", "file", "long"), [("ctest", "ctest", "long"), ("automake", "Makefile", "long.sh")])
def test_a_long_test_starts_first(tmp_path, runner, file, long):
    cases = [Case(name, f"echo {name} >> order; sleep 0.3") for name in ("a", "b", "c", "long")]
    project = Project(runner, tmp_path, cases)
    write_snapshot(tmp_path / "times", {file: FileTimings(tests={long: (60, 0)})})
    project.run(f"--timings={tmp_path / 'times'}")
    assert "long" in (project.build / "order").read_text().split()[:2]


def test_a_folder_that_is_no_build_is_refused(tmp_path):
    project = Project("ctest", tmp_path, [Case("one")])
    code, output = project.run(suite=", folder: elsewhere")
    assert code == 2
    assert "has no CTestTestfile.cmake" in output
    code, output = project.run(suite=", folder: ..")
    assert code == 2
    assert "build is a build folder for 'runner: ctest'" in output


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["ctest", "meson"])
def test_the_newest_tools(tmp_path, monkeypatch, runner):
    tools = installations.packages("newest-build-tools", "cmake", "meson", "ninja")
    monkeypatch.setenv("PATH", f"{tools}/cmake/data/bin:{tools}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(tools))
    test_generated_projects_have_the_outcomes_that_the_tool_gives(tmp_path / "generated", runner, 1)
    test_a_wrong_result_a_crash_and_a_hang_are_blamed_on_their_tests(tmp_path / "planted", runner)


@pytest.mark.slow
def test_a_resume_runs_only_the_tests_that_are_left(tmp_path):
    project = Project("automake", tmp_path, [Case("a", "echo >> count"), Case("b", "test -f hurry || sleep 100")])
    assert project.run("--max-time=8s")[0] == 3
    (project.build / "hurry").touch()
    code, output = project.run("--resume")
    assert code == 0, output
    assert project.read_outcomes() == {"a": "passed", "b": "passed"}
    assert (project.build / "count").read_text() == "\n"


COMPILED = """
    enable_language(C)
    add_executable(root root.c)
    target_compile_options(root PRIVATE -fno-builtin)
    target_link_libraries(root m)
    add_test(NAME root COMMAND root)
"""


@pytest.mark.slow
def test_an_experiment_blames_a_preloaded_library(tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/root.c").write_text("double cbrt(double); int main(void) { return cbrt(8) != 2; }")
    project = Project("ctest", tmp_path, [Case("good")], COMPILED)
    compiler = ["cc", "-shared", "-fPIC", "-o", tmp_path / "libbad.so", "-xc", "-"]
    subprocess.run(compiler, input=b"double cbrt(double x) { return x; }", check=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "libbad.so"))
    code, output = project.run()
    assert code == 1
    assert "libbad.so in LD_PRELOAD is at fault" in output


RANKS = """
    enable_language(C)
    find_package(MPI REQUIRED)
    add_executable(ranks ranks.c)
    target_link_libraries(ranks MPI::MPI_C)
    add_test(NAME declared COMMAND ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:ranks>)
    set_tests_properties(declared PROPERTIES PROCESSORS 2)
    add_test(NAME undeclared COMMAND ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:ranks>)
"""
# It fails beside the test `other`.
RANKS_SOURCE = """
#include <mpi.h>
#include <unistd.h>
int main(void) {
    int size, is_alone = access("busy", F_OK);
    MPI_Init(0, 0); MPI_Comm_size(MPI_COMM_WORLD, &size); MPI_Finalize();
    return size != 2 || !is_alone;
}
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs Debian's libopenmpi-dev")
def test_mpi_tests_get_their_cores_in_a_slurm_job_with_one_task(tmp_path, monkeypatch):
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")  # The cluster has no other interface.
    (tmp_path / "source").mkdir()
    (tmp_path / "source/ranks.c").write_text(RANKS_SOURCE)
    project = Project("ctest", tmp_path, [Case("other", "touch busy; sleep 2; rm busy")], RANKS)
    (tmp_path / "list.yml").write_text("suite: {runner: ctest}\ngroups: [{name: all, tests: ['@default']}]")
    ours = f"{sys.executable} -m easybuild.teststep run-test-suite --input ../list.yml --output-dir ../run --jobs=2"
    with cluster.two_nodes(tmp_path) as slurm:
        slurm.run("sbatch", "--wait", "--ntasks=1", f"--chdir={project.build}", "--output=out", f"--wrap={ours}")
    outcomes = project.read_outcomes()
    assert outcomes == dict.fromkeys(["other", "declared", "undeclared"], "passed"), (project.build / "out").read_text()


@given(strategies.dictionaries(strategies.text("ab*[:", min_size=1, max_size=4), strategies.booleans()))
def test_mesons_short_patterns_match_exactly_the_wanted_tests(is_wanted):
    wanted = {name for name in is_wanted if is_wanted[name]}
    patterns = [pattern.removeprefix("*:") for pattern in shorten_patterns(wanted, is_wanted.keys() - wanted)]
    assert {name for pattern in patterns for name in fnmatch.filter(is_wanted, pattern)} == wanted


def test_leaving_out_one_of_10000_meson_tests_takes_few_patterns():
    assert len(shorten_patterns([f"t{number}" for number in range(10000) if number != 5000], ["t5000"])) < 50


# As in every project that uses Gnulib, the GNUmakefile exports a variable too.
HANDED_DOWN = """SUBDIRS = sub
export FROM_TOP = two words
AM_MAKEFLAGS = "FROM_FLAGS=a b"
"""


@pytest.mark.parametrize("harness", ["parallel-tests", pytest.param("serial-tests", marks=pytest.mark.slow)])
def test_automakes_subfolders_get_the_variables_that_make_hands_down(tmp_path, monkeypatch, harness):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    folder = tmp_path / "source/sub"
    folder.mkdir(parents=True)
    (folder / "Makefile.am").write_text(f"AUTOMAKE_OPTIONS = {harness}\nTESTS = inner.sh")
    (folder / "inner.sh").write_text('#!/bin/sh\ntest "$FROM_TOP/$FROM_FLAGS/$LC_ALL" = "two words/a b/C"')
    (folder / "inner.sh").chmod(0o755)
    project = Project("automake", tmp_path, [Case("outer", 'test "$FROM_FLAGS" = "a b"')], HANDED_DOWN)
    (project.build / "GNUmakefile").write_text("include Makefile\nexport LC_ALL = C\n")
    output = project.run("--no-experiments")[1]
    assert project.read_outcomes() == {"inner": "passed", "outer": "passed"}, output
    assert project.run_plainly() == project.read_outcomes()


def test_automakes_serial_harness_shows_the_test_and_not_make(tmp_path):
    cases = [Case("wrong", "echo 54; exit 1"), Case("crash", "kill -SEGV $$"), Case("skip", "printf no; exit 77")]
    project = Project("automake", tmp_path, cases, "AUTOMAKE_OPTIONS = serial-tests")
    output = project.run("--no-experiments")[1]
    assert project.read_outcomes() == {"wrong": "failed", "crash": "crashed", "skip": "skipped"}, output
    assert project.read_tests()["wrong"]["message"] == "make says: FAIL\n54"


@pytest.mark.parametrize("case", ["not ok 2 - dot", "a.cc:7: Failure", "a.cpp:7: FAILED:", "  ... dot [FAILED]"])
def test_a_message_has_the_first_failed_case_and_the_end(case):
    lines = ["not ok 1 # TODO later", case, "  expected 42", *(f"ok {number}" for number in range(3, 30))]
    shown = summarise_output("\n".join(lines)).splitlines()
    assert shown[:2] == [case, "  expected 42"]
    assert shown[-1] == "ok 29"


@pytest.mark.parametrize("count", [pytest.param(5, marks=pytest.mark.slow), 12])
def test_the_printed_entries_accept_all_failures_or_say_how_many_are_left(tmp_path, count):
    project = Project("ctest", tmp_path, [Case(f"t{number}", "exit 1") for number in range(count)])
    output = project.run("--no-experiments")[1]
    assert ("The other 2 need entries too" in output) == (count == 12)
    (tmp_path / "known.yml").write_text(re.search(r"file of known failures:\n((?:  .*\n)+)", output)[1])
    project.run("--no-experiments", "--resume", f"--known-failures={tmp_path / 'known.yml'}")
    assert list(project.read_outcomes().values()).count("known-failure") == min(count, 10)


@pytest.mark.parametrize("runner", ["ctest", *(pytest.param(each, marks=pytest.mark.slow) for each in RUNNERS[1:])])
def test_a_build_folder_needs_no_list_and_a_list_needs_no_groups(tmp_path, runner):
    project = Project(runner, tmp_path, [Case("good"), Case("bad", "exit 1")])

    def run(*arguments):
        command = ["run-test-suite", "--test-dir=build", "--output-dir=run", "--no-experiments", *arguments]
        output = forked.run_module("easybuild.teststep", command, tmp_path, 300)[1]
        assert "Verdict" in output
        return project.read_outcomes()

    assert run() == {"good": "passed", "bad": "failed"}
    assert run("--only=good*") == {"good": "passed"}
    (tmp_path / "list.yml").write_text(f"suite: {{runner: {runner}}}\nexclude: [good*]")
    assert run("--input=list.yml") == {"bad": "failed"}
    code, output = forked.run_module("easybuild.teststep", ["triage", "run", "--python", sys.executable], tmp_path, 300)
    assert code == 2
    assert "triage cannot run the tests of a build folder" in output
