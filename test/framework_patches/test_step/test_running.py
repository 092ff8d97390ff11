import shutil

import pytest

from test.support.standin import is_alive

NOTES = 'echo stock >> "$$EASYBUILD_PREFIX/ran"'
HANGS = """\
echo output so far
(trap '' TERM; exec sleep 600) & echo $! >> "$EASYBUILD_PREFIX/pids"
(setsid sleep 600 & echo $! >> "$EASYBUILD_PREFIX/pids")
echo $$ >> "$EASYBUILD_PREFIX/pids"
exec sleep 600
"""
HANGING = 'bash "$$EASYBUILD_PREFIX/hangs.sh"'
COMPONENTS = """
default_easyblock = 'ConfigureMake'
default_component_specs = {
    'sources': [{'filename': 'toy.mk', 'extract_cmd': 'cp %s Makefile'}],
    'skipsteps': ['configure'], 'runtest': 'check', 'installopts': 'PREFIX=%(installdir)s', 'start_dir': '.',
}
components = [('first', '1.0'), ('second', '1.0')]
sanity_check_paths = {'files': ['bin/result.txt'], 'dirs': []}
"""
PYTHON_EXTENSION = """
exts_defaultclass = 'PythonPackage'
exts_filter = ('true', '')
exts_list = [('part', '1.0', {
    'nosource': True, 'runtest': 'bash $EASYBUILD_PREFIX/hangs.sh', 'testinstall': False, 'skipsteps': ['install'],
})]
"""


def survivors(site):
    pids = (site.folder / "pids").read_text().split()
    assert len(pids) >= 3
    return list(filter(is_alive, pids))


def steps(output):
    return [line for line in output.splitlines() if line.startswith("== ") and line.endswith(("...", "[skipped]"))]


def test_other_software_builds_exactly_as_without_this_package(site):
    toy = site.easyconfig(check=NOTES)
    stock = "import sys; sys.modules['easybuild.tools.job.teststep_activation'] = sys\nimport easybuild.main as eb\n"
    without = site.run([site.python, "-c", f"{stock}eb.main_with_hooks([{str(toy)!r}])"])
    assert without.returncode == 0, without.stdout
    usage = site.run([site.python, "-c", f"{stock}eb.main_with_hooks(['--help'])"]).stdout
    assert "--robot" in usage
    assert "--test-step-mode" not in usage
    module = (site.folder / "modules/all/toy/1.0.lua").read_text()
    files = sorted(path.suffix for path in (site.folder / "software").rglob("*"))
    for folder in ("software", "modules"):
        shutil.rmtree(site.folder / folder)

    assert steps(site.eb(toy)) == steps(without.stdout)
    assert (site.folder / "modules/all/toy/1.0.lua").read_text() == module
    assert sorted(path.suffix for path in (site.folder / "software").rglob("*")) == files
    assert (site.folder / "ran").read_text() == "stock\nstock\n"


def test_skip_is_skip_test_step(site):
    site.write("list.yml", "groups: [{name: a, commands: ['false']}]")
    toy = site.easyconfig(check="false", more="test_step_input = {'basic': 'list.yml'}")
    assert "testing [skipped]" in site.eb(toy, "--test-step-mode=skip")
    assert "testing [skipped]" in site.eb(toy, "--rebuild", "--skip-test-step")
    assert not site.run_directories()


def test_each_command_is_a_test_in_the_build_directory_with_pretestopts(site):
    commands = ["test -f result.txt", 'test "$FROM" = pretestopts', "echo cause $((6*7)); exit 3"]
    site.write("list.yml", f"groups:\n- name: own\n  commands: {commands}\n")
    toy = site.easyconfig(more="pretestopts = 'export FROM=pretestopts && '\ntest_step_input = {'basic': 'list.yml'}")
    output = site.eb(toy, "--dump-test-report=report.md", succeeds=False)
    assert [test["outcome"] for test in site.report()["tests"]] == ["passed", "passed", "failed"]
    assert "cause 42" in output
    assert f"Results of the test step are in {site.run_directories()[0]}" in output
    assert "list list.yml, verdict failed (2 passed, 1 failed" in (site.folder / "report.md").read_text()
    assert not (site.folder / "modules/all/toy/1.0.lua").exists()

    shutil.rmtree(site.run_directories()[0])
    site.eb(toy, "--ignore-test-failure")
    (directory,) = site.run_directories()
    assert (directory.parent / directory.name.replace("-tests", ".log")).is_file()
    assert directory.parent == site.folder / "software/toy/1.0/easybuild"


def test_no_part_of_a_command_runs_if_pretestopts_fails(site):
    site.write("list.yml", "groups: [{name: a, commands: ['false; true']}]")
    toy = site.easyconfig(more="pretestopts = 'cd nowhere && '")
    assert "nowhere: No such file" in site.eb(toy, "--test-step-input=list.yml", succeeds=False)


def test_results_of_a_failed_build_go_with_its_copied_log(site):
    site.write("list.yml", "groups: [{name: a, commands: ['false']}]")
    kept = site.folder / "failed"
    site.eb(site.easyconfig(), "--test-step-input=list.yml", f"--failed-install-logs-path={kept}", succeeds=False)
    (report,) = kept.rglob("report.json")
    assert list(report.parent.parent.glob("*.log"))


def test_a_dry_run_shows_the_mode_and_the_groups(site):
    site.write("list.yml", "groups: [{name: own, commands: [make quick], required: true}]")
    output = site.eb(site.easyconfig(), "-x", "--test-step-input=list.yml", "--test-step-max-time=90")
    assert "test step mode basic: test list" in output
    assert "time limit 1m30s" in output
    assert "group own (required): make quick" in output


def test_the_limit_ends_a_hanging_check_with_all_its_descendants(site):
    site.write("hangs.sh", HANGS)
    output = site.eb(site.easyconfig(check=HANGING), "--test-step-max-time=2", succeeds=False)
    assert "ended at the time limit of 2.0s" in output
    assert "output so far" in site.logs()
    assert not survivors(site)


def test_the_limit_honours_ignore_test_failure_and_spares_the_later_steps(site):
    site.write("hangs.sh", HANGS)
    toy = site.easyconfig(check=HANGING, more="postinstallcmds = ['sleep 1']")
    assert "ended at the time limit" in site.eb(toy, "--test-step-max-time=2", "--ignore-test-failure")
    assert (site.folder / "modules/all/toy/1.0.lua").exists()


def test_components_share_one_limit(site):
    site.easyconfig(check='sleep 4; echo done >> "$$EASYBUILD_PREFIX/ran"')
    bundle = site.easyconfig("bundle", easyblock="Bundle", more=COMPONENTS)
    assert "The test step of second was ended" in site.eb(bundle, "--test-step-max-time=7", succeeds=False)
    assert (site.folder / "ran").read_text() == "done\n"


def test_the_limit_covers_python_extensions(site):
    site.write("hangs.sh", HANGS)
    output = site.eb(site.easyconfig(more=PYTHON_EXTENSION), "--test-step-max-time=4", succeeds=False)
    assert "The test step of part was ended" in output
    assert not survivors(site)


@pytest.mark.skipif(not shutil.which("perl"), reason="needs Perl")
def test_the_limit_covers_perl_modules_which_test_while_they_install(site):
    site.write("hangs.sh", HANGS)
    makefile = f"all:\\ntest:\\n\\t{HANGING}\\ninstall:\\n".replace("$", "\\$").replace('"', '\\"')
    site.write("sources/Makefile.PL", f'open(F, ">Makefile"); print F "{makefile}";')
    more = "sources = [{'filename': 'Makefile.PL', 'extract_cmd': 'cp %s .'}]\nruntest = 'test'"
    output = site.eb(site.easyconfig(easyblock="PerlModule", more=more), "--test-step-max-time=2", succeeds=False)
    assert "ended at the time limit" in output
    assert not survivors(site)


def test_a_list_stopped_by_the_limit_is_a_warning_unless_it_was_required(site):
    groups = "groups:\n- {name: a, commands: ['true'], required: true}\n- {name: b, commands: [sleep 600], %s}\n"
    site.write("list.yml", groups % "required: false")
    options = [site.easyconfig(), "--test-step-input=list.yml", "--test-step-max-time=8", "--rebuild"]
    assert "WARNING: The tests of toy are incomplete" in site.eb(*options)
    assert site.report()["verdict"] == "incomplete"
    site.write("list.yml", groups % "required: true")
    assert "required group(s) not finished" in site.eb(*options, succeeds=False)
