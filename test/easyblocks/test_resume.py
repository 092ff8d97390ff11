"""A failed test step keeps the build, and --test-step-resume goes on from it. The release is a tiny one."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from easybuild.teststep.eb.kept_build import KeptBuild
from easybuild.teststep.errors import InputError
from test.support.source_release import HELPERS, tiny_release
from test.support.standin import wait_until

NOTING = "import os, time, torch\ndef note(text):\n    print(text, file=open(os.environ['SITE'] + '/notes', 'a'))\n"
GOOD = NOTING + "def test_x():\n    note('good')\n    assert torch.ANSWER == 42\n"
# It fails until the node is repaired.
BAD = NOTING + "def test_x():\n    note('bad')\n    assert os.path.exists(os.environ['SITE'] + '/repaired')\n"
TESTS = {"run_test.py": "", "test_good.py": GOOD, "test_bad.py": BAD}
SETTINGS = """
prebuildopts = 'echo compiled >> $SITE/notes && '
preinstallopts = 'echo compiled >> $SITE/notes && '
postinstallcmds = ['cp setup.py %(installdir)s']
test_step_input = {'basic': 'list.yml'}
"""
RESUME = "--test-step-resume"


@pytest.fixture(autouse=True)
def prepared(site):
    site.environment["SITE"] = str(site.folder)
    site.write("list.yml", "- test_*")


def notes(site):
    """What has been compiled and tested since the last call."""
    path = site.folder / "notes"
    lines = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return sorted(set(lines))


def kept(site):
    return list(site.folder.glob("software/.kept-builds/*"))


def end_job(site):
    """A batch system empties these."""
    for name in ("build", "tmp"):
        shutil.rmtree(site.folder / name, ignore_errors=True)
    (site.folder / "tmp").mkdir()


def fail(site, tests=TESTS, more="", *options):
    easyconfig = tiny_release(site, tests, SETTINGS + more)
    output = site.eb(easyconfig, *options, succeeds=False)
    assert "compiled" in notes(site), output
    end_job(site)
    return easyconfig, output


def append(easyconfig, text):
    easyconfig.write_text(f"{easyconfig.read_text()}\n{text}\n")


def answer_of_module(site):
    return site.with_modules("module load PyTorch/2.7.1 && python -c 'import torch; print(torch.ANSWER)'").stdout


def test_a_failed_step_is_studied_and_finished_without_compiling(site):
    easyconfig, output = fail(site)
    (build,) = kept(site)
    assert re.search(rf"Where: {build} \([0-9.]+ MB", output)
    assert RESUME in output.partition("To go on:")[2]
    assert Path(re.search("Results: (.*)", output)[1]).is_file()
    again = site.run(["bash", "-c", re.search("reproduce: (.*)", output)[1]])
    assert "FAILED test_bad.py::test_x" in again.stdout
    assert notes(site) == ["bad"]

    site.eb(easyconfig, RESUME, "--parallel=1", f"--buildpath={site.folder}/build/elsewhere", succeeds=False)
    assert notes(site) == ["bad"]
    end_job(site)
    site.write("repaired", "")
    assert "1 test(s) had passed on this build before" in site.eb(easyconfig, RESUME)
    assert notes(site) == ["bad"]
    (report,) = site.folder.glob("software/PyTorch/2.7.1/easybuild/*-tests/report.json")
    assert json.loads(report.read_text())["counts"] == {"passed": 2}
    assert answer_of_module(site) == "42\n"
    assert (site.folder / "software/PyTorch/2.7.1/setup.py").is_file()
    assert not kept(site)


@pytest.mark.parametrize(
    ("parameter", "options", "tested"),
    [
        ("excluded_tests = {'': ['test_bad']}", [], []),
        pytest.param(
            "max_failed_tests = 1",
            ["--test-step-mode=full", "--test-step-input=list.yml"],
            ["bad"],
            marks=pytest.mark.slow,
        ),
        ("", ["--test-step-input=known.yml"], ["bad"]),
        pytest.param("", ["--ignore-test-failure"], ["bad"], marks=pytest.mark.slow),
        pytest.param("", ["--test-step-mode=skip"], [], marks=pytest.mark.slow),
        # The earlier pass says nothing about these.
        pytest.param("", ["--test-step-input=threads.yml"], ["good"], marks=pytest.mark.slow),
        ("pretestopts = 'export A=1 && '", ["--ignore-test-failure"], ["bad", "good"]),
    ],
)
def test_what_is_tested_may_change(site, parameter, options, tested):
    easyconfig, _ = fail(site)
    site.write("known.yml", "include: [list.yml]\nknown_failures: [{test: test_bad, reason: it is known}]")
    site.write("threads.yml", "groups: [{name: more, threads: 2, tests: [test_good]}]")
    append(easyconfig, parameter)
    site.eb(easyconfig, RESUME, *options)
    assert notes(site) == tested
    assert answer_of_module(site) == "42\n"
    assert not kept(site)


def test_no_result_holds_once_a_dependency_was_installed_again(site):
    easyconfig, _ = fail(site)
    site.write("blas/easybuild/log", "")
    site.eb(easyconfig, RESUME, succeeds=False)
    assert notes(site) == ["bad", "good"]


def test_a_crash_at_exit_is_not_lost_among_the_passes(site):
    crashes = GOOD + "    import atexit; atexit.register(os.abort)\n"
    easyconfig, _ = fail(site, {"run_test.py": "", "test_crash.py": crashes})
    assert "test_crash.py::<exit>" in site.eb(easyconfig, RESUME, succeeds=False)


def test_whatever_shapes_the_build_is_refused_by_name(site):
    easyconfig, _ = fail(site)
    original, (build,) = easyconfig.read_text(), kept(site)

    def refusal(parameter="", *options, **variables):
        easyconfig.write_text(f"{original}\n{parameter}\n")
        output = site.eb(easyconfig, RESUME, "--ignore-test-failure", *options, succeeds=False, **variables)
        assert (notes(site), kept(site)) == ([], [build])
        return " ".join(output.split())

    site.write("modules/all/zlib/1.lua", 'setenv("EBROOTZLIB", "/zlib")\nsetenv("EBVERSIONZLIB", "1")')
    site.write("fix.patch", "--- a/new\n+++ b/new\n@@ -0,0 +1 @@\n+text\n")
    changed = "patches = [('fix.patch', 1)]\ncustom_opts = ['USE_MKLDNN=0']\nbuilddependencies = [('zlib', '1')]"
    output = refusal(changed, "--optarch=GENERIC", CXXFLAGS="-O1", USE_NUMA="0")
    for named in (
        "patches: fix.patch is new",
        "options: custom_opts was '[]', and is now '['USE_MKLDNN=0']'",
        "options: --optarch was",
        "options: $USE_NUMA is new",
        "dependencies: ZLIB 1 is new",
        "compiler flags: $CXXFLAGS is new",
    ):
        assert named in output
    elsewhere = f"--installpath-software={site.folder}/other"
    assert "another installation prefix" in refusal("", elsewhere, f"--test-step-keep-path={build.parent}")

    (build / "installation/bin").mkdir(exist_ok=True)
    (build / "installation/bin/added").touch()
    assert "changed, added or removed since it was kept: bin/added" in refusal()

    manifest = json.loads((build / "build.json").read_text())
    manifest["inputs"]["processor"]["the model"] = "'Another'"
    (build / "build.json").write_text(json.dumps(manifest))
    tiny_release(site, {**TESTS, "test_new.py": ""}, SETTINGS)
    output = refusal()
    assert "processor: the model was 'Another'" in output
    assert "sources: pytorch-v2.7.1.tar.gz was" in output


def test_what_a_hook_does_to_the_source_shapes_the_build(site):
    easyconfig, _ = fail(site)
    hook = "def pre_build_hook(self):\n    print('# edited', file=open(self.start_dir + '/setup.py', 'a'))\n"
    output = site.eb(easyconfig, RESUME, f"--hooks={site.write('hooks.py', hook)}", succeeds=False)
    assert "unpacked source: setup.py was" in output
    assert "--module-only installs no build" in site.eb(easyconfig, RESUME, "--module-only", succeeds=False)


def test_the_easyconfigs_after_the_failed_one_are_compiled(site):
    easyconfig, _ = fail(site)
    other = site.write("PyTorch-2.7.1-other.eb", easyconfig.read_text() + "versionsuffix = '-other'\n")
    site.write("repaired", "")
    output = site.eb(easyconfig, other, RESUME)
    assert output.count("Nothing is compiled") == 1
    assert "No build of PyTorch/2.7.1-other is kept, so it is compiled" in output


def test_without_a_kept_build_nothing_is_fetched(site):
    output = site.eb(tiny_release(site, TESTS, SETTINGS), RESUME, succeeds=False)
    assert "no build of PyTorch-2.7.1.eb is kept in" in output
    assert "fetching" not in output


def test_an_existing_installation_is_untouched_until_the_tests_pass(site):
    easyconfig = tiny_release(site, TESTS, SETTINGS)
    site.eb(easyconfig, "--test-step-mode=skip")
    old = site.write("software/PyTorch/2.7.1/old", "")
    site.eb(easyconfig, "--rebuild", succeeds=False)
    assert answer_of_module(site) == "42\n"
    assert old.exists()
    site.write("repaired", "")
    site.eb(easyconfig, RESUME)
    assert answer_of_module(site) == "42\n"
    assert not old.exists()


@pytest.mark.slow
def test_kept_builds_do_not_pile_up_unnoticed(site):
    easyconfig, _ = fail(site)
    (build,) = kept(site)
    (unrelated := build.with_name("backup-20240101")).mkdir()
    output = site.eb(site.easyconfig())
    assert f"A build is kept in {build} (" in output
    assert unrelated.name not in output
    unrelated.rmdir()
    assert "This run will compile anew and replace it" in site.eb(easyconfig, succeeds=False)
    assert notes(site) == ["bad", "compiled", "good"]
    assert "Nothing is compiled" in site.eb(easyconfig, RESUME, "-x")
    assert kept(site) == [build]
    site.eb(easyconfig, "--test-step-mode=skip")
    assert not kept(site)


@pytest.mark.parametrize(("ending", "tested"), [(signal.SIGTERM, ["bad"]), (signal.SIGKILL, ["bad", "good"])])
def test_a_job_that_is_ended_in_its_tests_goes_on(site, ending, tested):
    waits = "def test_y():\n    note('bad')\n    while not os.path.exists(os.environ['SITE'] + '/go'): time.sleep(0.1)"
    easyconfig = tiny_release(site, {"run_test.py": "", "test_waits.py": GOOD + waits}, SETTINGS)
    command = site.command(easyconfig, "--parallel=1", "--ignore-locks")
    with subprocess.Popen(command, env=site.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as eb:
        wait_until(lambda: (site.folder / "notes").exists() and "bad" in (site.folder / "notes").read_text())
        eb.send_signal(ending)
        assert RESUME.encode() in eb.communicate()[0]
    notes(site)
    end_job(site)
    site.write("go", "")
    site.eb(easyconfig, RESUME)
    assert notes(site) == tested


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a small file system")
def test_a_full_disk_gives_a_warning_and_hides_no_failure(site):
    small = site.folder / "small"
    small.mkdir()
    eb = site.command(tiny_release(site, TESTS, SETTINGS), f"--test-step-keep-path={small}")
    script = 'mount -t tmpfs -o size=8k none "$0" && "$@"; echo "code $?, left: $(ls -A "$0")."'
    output = site.run(["unshare", "--mount", "sh", "-c", script, small, *eb]).stdout
    assert re.search("WARNING: The build cannot be kept in .*No space left on device", output)
    assert "verdict failed" in output
    assert re.search(r"code [1-9][0-9]*, left: \.", output)
    assert "To go on" not in output


def test_the_first_format_of_a_kept_build_is_read_and_a_newer_one_refused(tmp_path):
    build = KeptBuild(tmp_path)
    build.installation.mkdir()
    (build.installation / "empty").touch()
    files = {"empty": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
    manifest = {"format": 1, "created": "2026-12-25T12:00:00+00:00", "inputs": {"options": {"a": "1"}}, "files": files}
    (tmp_path / "build.json").write_text(json.dumps(manifest))
    build.check({"options": {"a": "1"}})
    for text, complaint in ((json.dumps({**manifest, "format": 2}), "Upgrade"), ("[", "damaged"), ("[]", "damaged")):
        (tmp_path / "build.json").write_text(text)
        with pytest.raises(InputError, match=complaint):
            build.check({})


STOCK_RUNNER = """
import os, subprocess, sys
excluded = tuple(sys.argv[2:])
failed = []
for name in ("test_bad", "test_bad_twin", "test_good", "test_good_twin", "test_b"):
    if not name.startswith(excluded):
        print(f"Running {name} 1/1 ... [now]")
        xml = f"test-reports/python-pytest/{name}/{name}-1.xml"
        os.makedirs(os.path.dirname(xml), exist_ok=True)
        if subprocess.call([sys.executable, "-m", "pytest", f"{name}.py", "-ojunit_family=xunit1", "--junitxml", xml]):
            failed.append(name)
        elif name != "test_good_twin":
            print(f"{name} 1/1 was successful, full logs can be found in artifacts")
sys.exit("".join(f"{name} 1/1 failed!\\n" for name in failed) or 0)
if IS_CI:
    # Add the option to generate XML test report
    pass
"""


def test_the_stock_step_repeats_only_the_files_that_failed(site):
    def noting(name, source):
        return source.replace("note('good')", f"note('{name}')").replace("note('bad')", f"note('{name}')")

    files = {"bad": BAD, "bad_twin": GOOD, "good": GOOD, "good_twin": GOOD, "b": GOOD}
    tests = {f"test_{name}.py": noting(name, source) for name, source in files.items()}
    tests["run_test.py"] = STOCK_RUNNER
    command = "runtest = 'cd test && %(python)s run_test.py %(excluded_tests)s'\nmax_failed_tests = 0\n"
    # The stock step patches this for XML reports, if it finds their writer.
    site.write(f"release/{HELPERS}", "# default=_get_test_report_path() if IS_CI else None")
    site.write(f"prebuilt/{HELPERS}", "")
    site.write("modules/all/writer/1.lua", f'prepend_path("PYTHONPATH", "{site.write("xml/xmlrunner.py", "").parent}")')
    command += "builddependencies = [('writer', '1')]\n"
    easyconfig, _ = fail(site, tests, command, "--test-step-mode=full")
    (kept_report,) = site.folder.glob("software/.kept-builds/*/runs/1/report.json")
    assert json.loads(kept_report.read_text())["reason_codes"] == ["failures", "failures"]
    append(easyconfig, "max_failed_tests = 1")
    assert "1 test file(s) had passed" in site.eb(easyconfig, RESUME, "--test-step-mode=full")
    # One did not come to its end, and to exclude test_b or test_good would take another along.
    assert notes(site) == ["b", "bad", "good", "good_twin"]
    assert "Detected 1 failed tests (out of 5)" in site.logs()
    assert (site.report()["counts"], site.report()["command"].split()[-1]) == (
        {"passed": 4, "failed": 1},
        "run_test.py",
    )
