"""A failed test step keeps the build, and --test-step-resume continues from it. The release is tiny."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from easybuild.teststep.eb.resume.manifest import Manifest
from easybuild.teststep.errors import InputError
from test.framework_patches.test_options import SBATCH
from test.support.installations import ROOT
from test.support.installed_files import describe_tree
from test.support.source_release import HELPERS, tiny_release
from test.support.standin import wait_until

NOTING = "import os, time, torch\ndef note(text):\n    print(text, file=open(os.environ['SITE'] + '/notes', 'a'))\n"
GOOD = NOTING + "def test_x():\n    note('good')\n    assert torch.ANSWER == 42\n"
# This test fails until the node is repaired.
BAD = NOTING + "def test_x():\n    note('bad')\n    assert os.path.exists(os.environ['SITE'] + '/repaired')\n"
TESTS = {"run_test.py": "", "test_good.py": GOOD, "test_bad.py": BAD}
SETTINGS = """
prebuildopts = 'echo compiled >> $SITE/notes && '
postinstallcmds = ['cp setup.py %(installdir)s']
test_step_input = {'basic': 'list.yml'}
"""
RESUME = "--test-step-resume"
# Commit 453d84a wrote these files. Never change them.
FORMAT_1 = ROOT / "test/stored/kept-build-format-1"


@pytest.fixture(autouse=True)
def prepared(site):
    site.environment["SITE"] = str(site.folder)
    site.write("list.yml", "- test_*")


def notes(site):
    """Return what has been compiled and tested since the last call."""
    path = site.folder / "notes"
    lines = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return sorted(set(lines))


def kept(site):
    return list(site.folder.glob("sources/kept-builds/*/PyTorch-*"))


def fail(site, tests=TESTS, more="", *options):
    easyconfig = tiny_release(site, tests, SETTINGS + more)
    output = site.eb(easyconfig, *options, succeeds=False)
    assert "compiled" in notes(site), output
    site.end_job()
    return easyconfig, output


def append(easyconfig, text):
    easyconfig.write_text(f"{easyconfig.read_text()}\n{text}\n")


def answer_of_module(site):
    return site.with_modules("module load PyTorch/2.7.1 && python -c 'import torch; print(torch.ANSWER)'").stdout


@pytest.mark.slow
def test_a_build_in_the_software_tree_is_named_and_replaced_by_one_outside(site):
    easyconfig, _ = fail(site, TESTS, "", f"--test-step-keep-path={site.folder}/software/.kept-builds")
    (old,) = site.folder.glob("software/.kept-builds/PyTorch-*")
    assert f"A build is kept in {old}" in site.eb(easyconfig, succeeds=False)
    assert not old.exists()
    assert len(kept(site)) == 1


def test_a_failed_step_is_studied_and_finished_without_compiling(site):
    easyconfig, output = fail(site)
    (build,) = kept(site)
    assert re.search(rf"Where: {build} \([0-9.]+ MB", output)
    assert RESUME in output.partition("To continue:")[2]
    assert Path(re.search("Results: (.*)", output)[1]).is_file()
    again = site.run(["bash", "-c", re.search("reproduce: (.*)", output)[1]])
    assert "FAILED test_bad.py::test_x" in again.stdout
    assert notes(site) == ["bad"]

    job = {"SLURM_JOB_ID": "2", "HOSTNAME": "another"}
    site.eb(easyconfig, RESUME, "--parallel=1", f"--buildpath={site.folder}/build/elsewhere", succeeds=False, **job)
    assert notes(site) == ["bad"]
    site.end_job()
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
        pytest.param(
            "pretestopts = 'export A=1 && '", ["--ignore-test-failure"], ["bad", "good"], marks=pytest.mark.slow
        ),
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


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ("blas/lib/sub/libblas.so", "the dependencies (OPENBLAS 0.3)"),
        pytest.param("settings.sh", "the files that the settings name", marks=pytest.mark.slow),
        pytest.param("libraries/libother.so.1", "files in $LD_LIBRARY_PATH", marks=pytest.mark.slow),
    ],
)
def test_no_result_is_valid_once_a_file_that_tests_depend_on_has_changed(site, changed, named):
    site.environment["LD_LIBRARY_PATH"] = str(site.folder / "libraries")
    site.write(changed, "")
    easyconfig, _ = fail(site, TESTS, f"pretestopts = '. {site.write('settings.sh', '')} && '")
    site.write(changed, "# repaired")
    assert named in site.eb(easyconfig, RESUME, succeeds=False)
    assert notes(site) == ["bad", "good"]


@pytest.mark.slow
def test_a_file_with_a_failure_runs_again_whole_and_other_variables_invalidate_passes(site):
    corrupts = NOTING + "def test_1(): torch.ANSWER = 0\ndef test_2(): torch.ANSWER or os.abort()\n"
    crashes_at_exit = NOTING + "def test_x(): import atexit; atexit.register(os.abort)\n"
    kernels = NOTING + "def test_x(): assert os.environ.get('ATEN_CPU_CAPABILITY')\n"
    tests = {"test_corrupts.py": corrupts, "test_exit.py": crashes_at_exit, "test_kernels.py": kernels}
    site.environment["ATEN_CPU_CAPABILITY"] = "default"
    easyconfig, _ = fail(site, {"run_test.py": "", "test_good.py": GOOD, **tests}, "", "--parallel=1")
    output = site.eb(easyconfig, RESUME, "--parallel=1", succeeds=False)
    assert "test_corrupts.py::test_2" in output
    assert "test_exit.py::<exit>" in output
    assert notes(site) == []

    del site.environment["ATEN_CPU_CAPABILITY"]
    output = site.eb(easyconfig, RESUME, succeeds=False)
    assert "test_kernels.py::test_x" in output
    assert "the variables that reach the tests" in output
    assert notes(site) == ["good"]


def test_whatever_shapes_the_build_is_refused_by_name(site):
    easyconfig, _ = fail(site)
    original, (build,) = easyconfig.read_text(), kept(site)

    def refusal(parameter="", *options, **variables):
        easyconfig.write_text(f"{original}\n{parameter}\n")
        output = site.eb(easyconfig, RESUME, "--ignore-test-failure", *options, succeeds=False, **variables)
        assert notes(site) == []
        assert kept(site) == [build]
        return " ".join(output.split())

    site.write("modules/all/zlib/1.lua", 'setenv("EBROOTZLIB", "/zlib")\nsetenv("EBVERSIONZLIB", "1")')
    site.write("fix.patch", "--- a/new\n+++ b/new\n@@ -0,0 +1 @@\n+text\n")
    changed = "patches = [('fix.patch', 1)]\ncustom_opts = ['USE_MKLDNN=0']\nbuilddependencies = [('zlib', '1')]"
    output = refusal(changed, "--optarch=GENERIC", CXXFLAGS="-O1", USE_NUMA="0")
    for named in (
        "patches: fix.patch is new",
        "options: custom_opts was '[]', and is now '['USE_MKLDNN=0']'",
        "options: --optarch was not set, and is now 'GENERIC'",
        "Undo that, or compile again without --test-step-resume.",
        "options: $USE_NUMA is new",
        "dependencies: ZLIB 1 is new",
        "compiler flags: $CXXFLAGS is new",
    ):
        assert named in output
    elsewhere = f"--installpath-software={site.folder}/other"
    assert "another installation prefix" in refusal("", elsewhere, f"--test-step-keep-path={build.parent}")

    (build / "installation/bin").mkdir(exist_ok=True)
    (build / "installation/bin/added").touch()
    (build / "installation/bin/torch-prefix").chmod(0o644)
    assert "changed, added or removed since it was kept: bin/added, bin/torch-prefix" in refusal()

    manifest = json.loads((build / "build.json").read_text())
    manifest["inputs"]["processor"]["the model"] = "'Another'"
    (build / "build.json").write_text(json.dumps(manifest))
    tiny_release(site, {**TESTS, "test_new.py": ""}, SETTINGS)
    output = refusal()
    assert "processor: the model was 'Another'" in output
    assert "sources: pytorch-v2.7.1.tar.gz was" in output


@pytest.mark.slow
def test_what_a_hook_does_to_the_source_shapes_the_build(site):
    easyconfig, _ = fail(site)
    hook = "def pre_build_hook(self):\n    print('# edited', file=open(self.start_dir + '/setup.py', 'a'))\n"
    output = site.eb(easyconfig, RESUME, f"--hooks={site.write('hooks.py', hook)}", succeeds=False)
    assert "unpacked source: setup.py was" in output
    assert "--module-only installs no build" in site.eb(easyconfig, RESUME, "--module-only", succeeds=False)


@pytest.mark.slow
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


INSTALLING = """
prebuildopts += 'mkdir -p build && echo made | tee build/a.txt > build/b.txt && '
preinstallopts = 'mkdir -p %(installdir)s/etc && echo line >> %(installdir)s/etc/lines && '
preinstallopts += 'cp build/a.txt %(installdir)s/etc/ && '
installopts = '--no-deps --no-build-isolation . && ln -sf lines %(installdir)s/etc/link && true'
postinstallcmds = ['cp build/b* %(installdir)s']
"""
# This test passes once the node is repaired, and then changes the kept build as requested.
MEDDLING = BAD + "    assert os.system('cd $SITE/sources/kept-builds/* && sh $SITE/repaired') == 0\n"


@pytest.mark.parametrize(
    "meddling",
    [
        "rm -rf PyTorch-*",
        pytest.param("sed -i s/42/43/ PyTorch-*/installation/lib/*/*/torch/__init__.py", marks=pytest.mark.slow),
    ],
)
def test_a_resume_ends_in_the_installation_of_a_straight_build_whatever_becomes_of_the_kept_one(site, meddling):
    easyconfig = tiny_release(site, {**TESTS, "test_bad.py": MEDDLING}, SETTINGS + INSTALLING)
    prefix = site.folder / "software/PyTorch/2.7.1"
    site.eb(easyconfig, "--test-step-mode=skip")
    straight = describe_tree(prefix)
    assert str(prefix) in (prefix / "bin/torch-prefix").read_text()
    old = site.write("software/PyTorch/2.7.1/old", "")
    site.eb(easyconfig, "--rebuild", "--umask=077", succeeds=False)
    assert answer_of_module(site) == "42\n"
    assert old.exists()
    notes(site)
    site.write("repaired", meddling)
    site.eb(easyconfig, RESUME)
    assert notes(site) == ["bad"]
    assert describe_tree(prefix) == straight
    assert answer_of_module(site) == "42\n"
    assert not kept(site)
    assert list(prefix.parent.iterdir()) == [prefix]


@pytest.mark.slow
def test_nothing_is_removed_for_a_build_that_cannot_be_installed(site):
    more = "preinstallopts = 'test ! -e $SITE/in-the-way && '\n"
    easyconfig = tiny_release(site, TESTS, SETTINGS + more)
    site.eb(easyconfig, "--test-step-mode=skip")
    old = site.write("software/PyTorch/2.7.1/old", "")
    site.eb(easyconfig, "--rebuild", succeeds=False)
    (build,) = kept(site)
    notes(site)

    def refusal(hook=""):
        hooks = site.write("hooks.py", f"import os\n{hook}")
        output = site.eb(easyconfig, RESUME, "--test-step-mode=skip", f"--hooks={hooks}", succeeds=False)
        assert old.exists()
        assert answer_of_module(site) == "42\n"
        assert notes(site) == []
        return " ".join(output.split())

    in_the_way = site.write("in-the-way", "")
    assert "and its module were put back" in refusal()
    in_the_way.unlink()
    damages = "def pre_install_hook(self): os.system(f'find {self.builddir} -name torch-prefix -delete')"
    assert "changed, added or removed since it was kept: bin/torch-prefix" in refusal(damages)
    assert "was deleted" in refusal(f"def pre_configure_hook(self): os.system('rm -r {build}')")


@pytest.mark.slow
def test_results_do_not_go_to_a_build_that_has_replaced_theirs(site):
    easyconfig, _ = fail(site, {**TESTS, "test_bad.py": MEDDLING})
    (build,) = kept(site)
    site.write("repaired", """sed -i 's/"created": "2/"created": "3/' */build.json && rm -r */runs""")
    site.eb(easyconfig, RESUME)
    assert kept(site) == [build]
    assert not (build / "runs").exists()


@pytest.mark.slow
def test_a_download_by_pip_fails_the_sanity_check_of_a_resume_too(site):
    site.environment["PIP_SAYS"] = "Downloading https://example.org/packages/other-1.0.tar.gz"
    easyconfig, _ = fail(site)
    output = site.eb(easyconfig, RESUME, "--test-step-mode=skip", succeeds=False)
    assert "found one or more downloaded dependencies" in " ".join(output.split())


def test_a_kept_build_is_open_to_colleagues_and_contains_no_secret(site):
    site.environment["CMAKE_MIRROR"] = "https://me:first-pw@example.org/"
    more = "pretestopts = 'export HUB_TOKEN=second-pw && '\ncustom_opts = ['API_KEY=third-pw']\n"
    more += "prebuildopts += 'echo $CMAKE_MIRROR && '\n"
    easyconfig, _ = fail(site, TESTS, more, "--umask=002")
    (build,) = kept(site)
    for path in (build.parent, build, *build.rglob("*")):
        wanted = 0o070 if path.is_dir() or path == build / "python" else 0o060
        assert path.stat().st_mode & wanted == wanted, path
    for name in ("build.json", "python", "build-output.txt"):
        assert "-pw" not in (build / name).read_text(), name
    assert site.run([build / "python", "-c", "import torch; print(torch.ANSWER)"]).stdout == "42\n"
    output = site.eb(easyconfig, RESUME, succeeds=False, CMAKE_MIRROR="https://me:other-pw@example.org/")
    assert "options: $CMAKE_MIRROR has changed" in output
    assert "custom_opts" not in output
    assert "-pw" not in output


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


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_is_ended_in_its_tests_continues_with_the_whole_unfinished_file(site, ending):
    waits = "def test_y():\n    note('bad')\n    while not os.path.exists(os.environ['SITE'] + '/go'): time.sleep(0.1)"
    easyconfig = tiny_release(site, {"run_test.py": "", "test_waits.py": GOOD + waits}, SETTINGS)
    command = site.command(easyconfig, "--parallel=1", "--ignore-locks")
    with subprocess.Popen(command, env=site.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as eb:
        wait_until(lambda: (site.folder / "notes").exists() and "bad" in (site.folder / "notes").read_text())
        eb.send_signal(ending)
        assert RESUME.encode() in eb.communicate()[0]
    notes(site)
    site.end_job()
    site.write("go", "")
    site.eb(easyconfig, RESUME)
    assert notes(site) == ["bad", "good"]


@pytest.mark.slow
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
    assert "To continue" not in output
    assert "FAILED test_bad.py" in site.run(["bash", "-c", re.search("reproduce: (.*)", output)[1]]).stdout


def test_the_first_format_of_a_kept_build_is_read_and_a_newer_one_refused(tmp_path):
    stored = json.loads((FORMAT_1 / "build.json").read_text())
    manifest, inputs = Manifest.read(FORMAT_1 / "build.json"), stored["inputs"]
    assert manifest.files == stored["files"]
    assert list(manifest.describe_changes(inputs)) == []
    inputs["options"]["$CMAKE_MIRROR"] = "'none'"
    assert list(manifest.describe_changes(inputs)) == [
        "options: $CMAKE_MIRROR was 'https://me:[hidden]@example.org/', and is now 'none'"
    ]
    for text, complaint in ((json.dumps({**stored, "format": 3}), "Upgrade"), ("[", "damaged"), ("[]", "damaged")):
        (tmp_path / "build.json").write_text(text)
        with pytest.raises(InputError, match=complaint):
            Manifest.read(tmp_path / "build.json")


@pytest.mark.slow
def test_what_the_compile_did_to_the_tests_is_kept_and_what_a_hook_did_is_not_done_twice(site):
    more = "prebuildopts += 'rm test/test_gone.py && cp test/test_bad.py test/test_made.py && '\n"
    hook = "def post_build_hook(self):\n    open(self.start_dir + '/test/only-once', 'x').close()\n"
    hooks = f"--hooks={site.write('hooks.py', hook)}"
    easyconfig, _ = fail(site, {**TESTS, "test_gone.py": "def test_x(): assert False"}, more, hooks)
    output = site.eb(easyconfig, RESUME, hooks, succeeds=False)
    assert "test_made.py::test_x" in output
    assert "test_gone" not in output
    assert notes(site) == ["bad"]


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


def fail_the_stock_step(site):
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
    return easyconfig


@pytest.mark.slow
def test_the_stock_step_repeats_only_the_files_that_failed(site):
    easyconfig = fail_the_stock_step(site)
    (kept_report,) = site.folder.glob("sources/kept-builds/*/PyTorch-*/runs/1/report.json")
    assert json.loads(kept_report.read_text())["reason_codes"] == ["failures", "failures"]
    append(easyconfig, "max_failed_tests = 1")
    assert "1 test file(s) had passed" in site.eb(easyconfig, RESUME, "--test-step-mode=full")
    # One file did not finish, and excluding test_b or test_good would also exclude another file.
    assert notes(site) == ["b", "bad", "good", "good_twin"]
    assert "Detected 1 failed tests (out of 5)" in site.logs()
    assert site.report()["counts"] == {"passed": 4, "failed": 1}
    assert site.report()["command"].split()[-1] == "run_test.py"


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["ATEN_CPU_CAPABILITY", "PYTORCH_TEST_WITH_SLOW", "PYTEST_ADDOPTS"])
def test_the_stock_step_repeats_all_files_under_other_variables(site, variable):
    site.environment[variable] = "-q"
    easyconfig = fail_the_stock_step(site)
    del site.environment[variable]
    site.eb(easyconfig, RESUME, "--test-step-mode=full", succeeds=False)
    assert notes(site) == ["b", "bad", "bad_twin", "good", "good_twin"]


def refuses_and_touches_nothing(site, *arguments):
    before = {path: path.stat().st_mtime_ns for path in (site.folder / "build").rglob("*")}
    output = site.eb(*arguments, RESUME, succeeds=False)
    assert "fetching" not in output
    assert {path: path.stat().st_mtime_ns for path in (site.folder / "build").rglob("*")} == before
    return " ".join(output.split())


def stack(site, *entries):
    return "--easystack", site.write("stack.yml", "easyconfigs:\n" + "".join(f"  - {each}\n" for each in entries))


@pytest.mark.slow
@pytest.mark.parametrize("more", ["buildininstalldir = True", "buildopts = ['', '']"])
def test_a_pytorch_whose_test_installation_is_not_all_resumes_like_other_software(site, more):
    easyconfig = tiny_release(site, TESTS, SETTINGS + more)
    assert "For a shell" in site.eb(easyconfig, succeeds=False)
    notes(site)
    site.write("repaired", "")
    assert "1 test(s) had passed on this build before" in site.eb(easyconfig, RESUME)
    assert answer_of_module(site) == "42\n"
    assert not kept(site)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["robot", "easystack", "job"])
def test_what_was_never_built_is_built_and_what_has_failed_is_refused(site, way):
    site.write("bin/sbatch", SBATCH.replace(" > ", " >> ")).chmod(0o755)
    site.write("bin/scontrol", "#!/bin/sh\n").chmod(0o755)
    site.environment["PATH"] = f"{site.folder}/bin:{site.environment['PATH']}"
    toy = site.easyconfig(check="test -e $$SITE/repaired")
    app = site.easyconfig("app", more="dependencies = [('toy', '1.0'), ('PyTorch', '2.7.1')]")
    arguments = {
        "robot": (app, "--robot"),
        "easystack": stack(site, toy.name, "PyTorch-2.7.1.eb", app.name),
        "job": (app, "--robot", "--job"),
    }[way]
    tiny_release(site, TESTS, SETTINGS)
    assert re.search(r"no build of .*PyTorch-2.7.1.eb.* is kept", refuses_and_touches_nothing(site, *arguments))
    fail(site)
    site.eb(toy, "--stop=build")
    assert "no build of toy-1.0.eb is kept" in refuses_and_touches_nothing(site, *arguments)
    assert not (site.folder / "submitted").exists()

    site.end_job()
    site.write("repaired", "")
    site.eb(*arguments, RESUME)
    submitted = (site.folder / "submitted").read_text().splitlines() if way == "job" else []
    for option, command in zip(submitted, submitted[1:]):
        if option == "--wrap":
            done = site.run(["bash", "-c", command])
            assert done.returncode == 0, done.stdout
    assert notes(site) == ["bad"]
    assert (site.folder / "modules/all/app/1.0.lua").exists()
