"""--test-step-runner=auto, and lists for build tools, under stock `eb`."""

import re
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from test.support.eb import OFFLINE_HOOKS
from test.support.standin import wait_until
from test.support.tool_projects import Case, write_sources

AUTO = "--test-step-runner=auto"
CASES = [
    Case("good", 'test "$FROM" = pretestopts'),
    Case("bad", "echo 6 x 9 is 54; exit 1"),
    Case("unwanted", "exit 1"),
]
CHECK_TARGET = (
    "add_custom_target(check COMMAND touch prepared COMMAND ${CMAKE_CTEST_COMMAND} -E unwanted COMMAND touch after)"
)
MORE = {"ctest": CHECK_TARGET, "automake": "test: check"}
BLOCKS = {"ctest": "CMakeMake", "automake": "ConfigureMake", "meson": "MesonNinja"}


def write_easyconfig(site, runner, settings, easyblock=None, cases=CASES):
    write_sources(runner, site.folder / "toy-1.0", cases, MORE.get(runner, ""))
    with tarfile.open(site.folder / "sources/toy-1.0.tar.gz", "w:gz") as archive:
        archive.add(site.folder / "toy-1.0", "toy-1.0")
    tools = ["Meson", "Ninja"] if runner == "meson" else []
    for name in tools:
        site.add_system_module(name)
    text = f"""\
        easyblock = {easyblock or BLOCKS[runner]!r}
        name, version, homepage, description, toolchain = 'toy', '1.0', 'https://example.org', 'For a test', SYSTEM
        builddependencies = {[(name, "1") for name in tools]}
        sources = ['toy-1.0.tar.gz']
        pretestopts = 'export FROM=pretestopts && '
        sanity_check_paths = {{'files': [], 'dirs': ['bin']}}
        {settings}
    """
    return site.write("toy-1.0.eb", text)


def read_outcomes(site):
    return {test["id"].partition("::")[2].removesuffix(".sh"): test["outcome"] for test in site.report()["tests"]}


@pytest.mark.parametrize(
    ("runner", "easyblock", "settings"),
    [
        ("ctest", None, "runtest = True; testopts = '-E \"unw|other\"'"),
        pytest.param("ctest", None, "runtest = 'test ARGS=\"-E unwanted\"'", marks=pytest.mark.slow),
        ("ctest", None, "runtest = 'check'"),
        pytest.param("ctest", "CMakeNinja", "runtest = 'check'", marks=pytest.mark.slow),
        ("automake", None, "runtest = 'check TESTS=\"good.sh bad.sh\"'"),
        pytest.param("automake", None, "runtest = 'test TESTS=\"good.sh bad.sh\"'", marks=pytest.mark.slow),
        pytest.param("meson", None, "runtest = 'meson test good bad'", marks=pytest.mark.slow),
    ],
)
def test_an_unedited_easyconfig_runs_on_our_runner_with_the_sites_known_failures(site, runner, easyblock, settings):
    known = site.write("known.yml", "toy: [{test: 'bad*', reason: accepted}]")
    easyconfig = write_easyconfig(site, runner, settings, easyblock)
    output = site.eb(easyconfig, AUTO, f"--test-step-known-failures={known}", "--disable-cleanup-builddir")
    assert read_outcomes(site) == {"good": "passed", "bad": "known-failure"}, output
    assert "cannot be applied" not in output
    if "check'" in settings and runner == "ctest":
        assert {path.name for path in site.folder.glob("build/**/easybuild_obj/*")} >= {"prepared", "after"}


@pytest.mark.parametrize(
    ("runner", "command"),
    [
        ("meson", "ninja test"),
        pytest.param("automake", "check", marks=pytest.mark.slow),
        pytest.param("ctest", "test", marks=pytest.mark.slow),
    ],
)
def test_a_failure_says_how_to_repeat_and_accept_it_and_the_build_then_resumes(site, runner, command):
    cases = [CASES[0], Case("bad", f"cp /bin/true program; {CASES[1].script}")]
    easyconfig = write_easyconfig(site, runner, f"runtest = {command!r}", cases=cases)
    output = site.eb(easyconfig, AUTO, succeeds=False)
    assert read_outcomes(site) == {"good": "passed", "bad": "failed"}
    shutil.rmtree(site.folder / "tmp")
    (site.folder / "tmp").mkdir()
    assert "6 x 9 is 54" in site.run(["bash", "-c", re.search("reproduce: (.*)", output)[1]]).stdout
    entry = re.search(r"file of known failures:\n((?:  .*\n)+)", output)[1]
    site.eb(easyconfig, AUTO, "--test-step-resume", f"--test-step-known-failures={site.write('known.yml', entry)}")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("runtest = True; testopts = '-R good --stop-on-failure'", "cannot run ctest with these options"),
        ("runtest = True; testopts = '-R good | grep 100%'", "passes the output of the tests on"),
        pytest.param("""test_cmd = 'test -n "$(ctest -R good)"'""", "passes the output", marks=pytest.mark.slow),
        pytest.param("runtest = 'test ARGS=\"-R good\" > log'", "passes the output", marks=pytest.mark.slow),
        pytest.param(
            "runtest = True; testopts = '-R good --output-junit j.xml && test -s j.xml'",
            "with these options",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "runtest = True; testopts = '-R good && grep -q good Testing/Temporary/LastTest.log'",
            "uses LastTest.log",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_stock_step_runs_where_ours_is_not_safe(site, settings, reason):
    output = site.eb(write_easyconfig(site, "ctest", settings), AUTO)
    assert re.search(f"the stock test step has run the tests, and not our runner: .*{reason}", output)
    assert not site.run_directories()


@pytest.mark.slow
def test_eb_names_the_calls_that_ran_without_our_runner_beside_those_that_used_it(site):
    calls = "-R good && ctest -R good --stop-on-failure && ctest -R good | cat"
    output = site.eb(write_easyconfig(site, "ctest", f"runtest = True; testopts = {calls!r}"), AUTO)
    assert read_outcomes(site) == {"good": "passed"}
    assert re.search("have run without our runner: .*--stop-on-failure.*passes the output", output)


def test_a_list_runs_the_tests_of_each_iteration_although_the_easyconfig_runs_none(site):
    site.write("list.yml", "suite: {runner: ctest}\ngroups: [{name: some, tests: [good]}]")
    output = site.eb(write_easyconfig(site, "ctest", "configopts = ['-DA=1', '-DA=2']"), "--test-step-input=list.yml")
    assert output.count("verdict passed (1 passed)") == 2
    assert len(site.run_directories()) == 2


@pytest.mark.slow
def test_a_sites_hook_can_set_variables_and_change_the_command(site):
    hook = """
import os
def pre_run_shell_cmd_hook(command, **_):
    if "ctest" in command:
        os.environ["FROM_HOOK"] = "yes"
        return command + " -E bad"
"""
    cases = [Case("good", 'test "$FROM_HOOK" = yes'), CASES[1]]
    hooks = site.write("hooks.py", OFFLINE_HOOKS + hook)
    site.eb(write_easyconfig(site, "ctest", "runtest = True", cases=cases), AUTO, f"--hooks={hooks}")
    assert read_outcomes(site) == {"good": "passed"}


@pytest.mark.slow
def test_ctests_own_repeat_cannot_pass_what_we_have_failed(site):
    # Our last start of CTest has only the test that passes at its third try.
    late = Case("late", "echo >> count; test $(wc -l < count) -ge 3")
    settings = "runtest = True; testopts = '--timeout 1 || ctest --rerun-failed'"
    easyconfig = write_easyconfig(site, "ctest", settings, cases=[Case("hang", "exec sleep 100"), late])
    assert "ctest::hang" in site.eb(easyconfig, AUTO, succeeds=False)


@pytest.mark.slow
def test_a_failure_can_be_ignored(site):
    easyconfig = write_easyconfig(site, "ctest", "runtest = 'test'", cases=CASES[:2])
    assert "ctest::bad" in site.eb(easyconfig, AUTO, "--ignore-test-failure")
    assert read_outcomes(site) == {"good": "passed", "bad": "failed"}


@pytest.mark.slow
def test_a_bundles_component_runs_on_our_runner(site):
    write_easyconfig(site, "ctest", "", cases=[Case("good")])
    part = "{'easyblock': 'CMakeMake', 'sources': ['toy-1.0.tar.gz'], 'start_dir': 'toy-1.0', 'runtest': True}"
    more = f"components = [('toy', '1.0', {part})]\nsanity_check_paths = {{'files': [], 'dirs': ['bin']}}"
    output = site.eb(site.easyconfig("Set", more=more, easyblock="Bundle"), AUTO)
    assert "Tests of toy: CTest's tests, verdict passed" in output
    assert read_outcomes(site) == {"good": "passed"}


# As in GROMACS, `check` only depends on the target that calls CTest, and that on the target that builds the tests.
NESTED_TARGETS = """
    add_custom_target(tests COMMAND touch built)
    add_custom_target(run-ctest COMMAND ${CMAKE_CTEST_COMMAND} --output-on-failure -E unwanted USES_TERMINAL VERBATIM)
    add_dependencies(run-ctest tests)
    add_custom_target(check DEPENDS run-ctest)
"""
# The stock configure step needs a toolchain with BLAS.
GROMACS_HOOK = """
from easybuild.easyblocks.generic.cmakemake import CMakeMake
def pre_prepare_hook(self):
    type(self).configure_step = CMakeMake.configure_step
"""


@pytest.mark.slow
def test_gromacs_easyblock_tests_each_precision_on_our_runner(site, monkeypatch):
    monkeypatch.setitem(MORE, "ctest", NESTED_TARGETS)
    cases = [Case("good", 'test -f built && test "$OMP_NUM_THREADS" = 1'), CASES[2]]
    easyconfig = write_easyconfig(site, "ctest", "version = '2025.2'", "EB_GROMACS", cases)
    hooks = site.write("hooks.py", OFFLINE_HOOKS + GROMACS_HOOK)
    output = site.eb(easyconfig, AUTO, f"--hooks={hooks}", "--disable-rpath", "--stop=postiter")
    assert output.count("verdict passed (1 passed)") == 2, output


@pytest.mark.slow
def test_the_time_limit_keeps_the_results_and_the_installation(site):
    cases = [Case("good"), Case("long", "exec sleep 200")]
    settings = "runtest = 'check'; testopts = '&& ctest && sleep 0.5 && touch %(builddir)s/last'"
    settings += "; configopts = ['-DA=1', '-DA=2']"
    easyconfig = write_easyconfig(site, "ctest", settings, cases=cases)
    output = site.eb(easyconfig, AUTO, "--test-step-max-time=20s", "--disable-cleanup-builddir")
    assert output.count("are incomplete") == 3
    assert output.count("ran out before the further tests") == 1
    assert "(1 passed, 1 not-run" in output
    assert list(site.folder.glob("build/**/last"))


@pytest.mark.slow
def test_a_signal_ends_the_tests_and_eb_after_the_report(site):
    cases = [Case("good"), Case("long", f"sleep 1; echo $$ > {site.folder}/pid; exec sleep 200")]
    command = site.command(write_easyconfig(site, "ctest", "runtest = 'test'", cases=cases), AUTO)
    with subprocess.Popen(command, env=site.environment, cwd=site.folder, stdout=subprocess.PIPE, text=True) as eb:
        wait_until(lambda: (site.folder / "pid").exists() and (site.folder / "pid").read_text())
        eb.send_signal(signal.SIGTERM)
        assert "not our runner" not in eb.communicate(timeout=60)[0]
        assert eb.returncode != 0
    assert read_outcomes(site) == {"good": "passed", "long": "not-run"}
    assert not Path("/proc", (site.folder / "pid").read_text().strip()).exists()
    assert not list(site.folder.glob("modules/all/toy/*"))
