"""--test-step-resume for any easyblock. The software is a small C program, and each compile leaves a note."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest

from test.support.eb import HEADER, OFFLINE_HOOKS
from test.support.installed_files import describe_installed
from test.support.standin import wait_until

RESUME = "--test-step-resume"
MAKEFILE = """\
program: main.c
\techo $(NAME) >> $(SITE)/notes && $(CC) -DNAME='"$(NAME)"' main.c -o program
late: main.c
\t$(file < compiler.txt) -DNAME='"late"' main.c -o late
check:
\t./program > check.log && echo tested-$(NAME) >> $(SITE)/notes && sh $(SITE)/check.sh $(NAME)
\t$(MAKE) late
install:
\tmkdir -p $(PREFIX)/bin && cp program $(PREFIX)/bin/$(NAME) && echo $(NAME) $(MARK) >> $(PREFIX)/names
"""
SOURCES = {
    "main.c": "int puts(const char *);\nint main(void) { return puts(NAME) < 0; }\n",
    "Makefile": MAKEFILE,
    # As CMake does, it remembers the path of EasyBuild's compiler wrapper.
    "configure": "#!/bin/sh\necho configured >> $SITE/notes\ncommand -v gcc > compiler.txt\n",
}
EASYCONFIG = """
sources = ['toy.tar']
runtest = 'check'
buildopts = testopts = 'NAME=one'
installopts = 'NAME=one PREFIX=%(installdir)s'
sanity_check_paths = {'files': ['names'], 'dirs': []}
"""
ITERATED = """
prebuildopts = ['export NAME=%s && ' % local for local in ('one', 'two', 'three')]
pretestopts = preinstallopts = 'export NAME=$(./program) && '
buildopts = testopts = ''
installopts = 'PREFIX=%(installdir)s'
"""
PART = """{'sources': ['NAME.tar'], 'start_dir': 'NAME', 'runtest': 'check',
    'buildopts': 'NAME=NAME', 'testopts': 'NAME=NAME', 'installopts': 'NAME=NAME PREFIX=%(installdir)s'}"""
EASYBLOCK = """
import os, tempfile
from easybuild.easyblocks.generic.configuremake import ConfigureMake
from easybuild.tools import LooseVersion
from easybuild.tools.environment import setvar
from easybuild.tools.filetools import change_dir, write_file

SEEN = []

class EB_toy(ConfigureMake):
    counts = {}

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.scratch = tempfile.mkdtemp()

    def configure_step(self):
        write_file('main.c', '// once\\n', append=True)
        self.before = sorted(os.listdir('.'))
        super().configure_step()

    def build_step(self):
        super().build_step()
        write_file(os.path.join(self.scratch, 'made'), 'in the temporary folder')
        self.found, self.counts['builds'] = LooseVersion('1.2'), 1
        SEEN.append('build')
        setvar('MARK', 'marked')
        self.cfg.update('testopts', 'UNUSED=1')
        self.module_load_environment.PATH = ['bin', 'more']
        os.mkdir('below')
        change_dir('below')
        MORE

    def test_step(self):
        assert os.getcwd().endswith('below')
        change_dir('..')
        super().test_step()

    def install_step(self):
        super().install_step()
        made = open(os.path.join(self.scratch, 'made')).read()
        state = [self.before, self.found, self.counts, SEEN, made, open('main.c').read()]
        write_file(os.path.join(self.installdir, 'more', 'state'), repr(state))
"""


@pytest.fixture(autouse=True)
def prepared(site):
    site.environment["SITE"] = str(site.folder)
    pack(site, "toy", SOURCES)
    fail_at(site, "one")


def pack(site, name, files):
    for file, text in files.items():
        site.write(f"unpacked/{name}/{file}", text).chmod(0o755 if file == "configure" else 0o644)
    with tarfile.open(site.folder / f"sources/{name}.tar", "w") as archive:
        archive.add(site.folder / "unpacked" / name, name)


def fail_at(site, name):
    site.write("check.sh", f'test "$1" != "{name}"')


def write_easyconfig(site, more="", easyblock="ConfigureMake", body=EASYCONFIG):
    return site.write("toy-1.0.eb", HEADER.format(easyblock=easyblock, name="toy", version="1.0") + body + more + "\n")


def notes(site):
    """Return what has been configured, compiled and tested since the last call."""
    path = site.folder / "notes"
    lines = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return lines


def build_straight(site, *arguments):
    """Return what a build without a failure installs, and remove that again."""
    check = (site.folder / "check.sh").read_text()
    fail_at(site, "none")
    site.eb(*arguments, TESTSTEP_DISABLE="1")
    installed = describe_installed(site)
    for name in ("software", "modules/all/toy"):
        shutil.rmtree(site.folder / name)
    site.write("check.sh", check)
    notes(site)
    return installed


def fail(site, *arguments):
    output = site.eb(*arguments, succeeds=False)
    assert "need not be compiled again" in output, output
    notes(site)
    return output


def resume(site, *arguments):
    fail_at(site, "none")
    output = site.eb(*arguments, RESUME)
    assert not list(site.folder.rglob("build.json"))
    assert not list(site.folder.glob("build/*"))
    return output


def refusal(site, *arguments, **variables):
    before = {path: path.lstat().st_ctime_ns for path in (site.folder / "build").rglob("*")}
    output = site.eb(*arguments, RESUME, succeeds=False, **variables)
    assert {path: path.lstat().st_ctime_ns for path in (site.folder / "build").rglob("*")} == before
    assert notes(site) == []
    return " ".join(output.split())


def test_a_failed_step_is_studied_in_its_shell_and_finished_without_compiling(site):
    easyconfig = write_easyconfig(site)
    straight = build_straight(site, easyconfig)
    output = fail(site, easyconfig)
    (record,) = site.folder.glob("sources/kept-builds/*/toy-*")
    assert sorted(path.name for path in record.iterdir()) == ["build.json", "folders.json.gz", "shell"]
    shell = re.search("For a shell .*: (.*)", output)[1]
    assert "Error 1" in site.run([shell, "-c", "make check NAME=one"]).stdout
    assert notes(site) == ["tested-one"]

    shutil.rmtree(site.folder / "tmp")
    (site.folder / "tmp").mkdir()
    resume(site, easyconfig, "--parallel=1")
    assert notes(site) == ["tested-one"]
    assert describe_installed(site) == straight
    assert not list(site.folder.glob("tmp/*"))


@pytest.mark.slow
def test_iterations_continue_from_a_saved_build_on_another_node(site):
    keep = f"--test-step-keep-path={site.folder}/kept"
    easyconfig = write_easyconfig(site, ITERATED)
    straight = build_straight(site, easyconfig)
    fail_at(site, "two")
    assert re.search(r"saved in .*kept/toy-1.0-\w+ \([0-9.]+ MB", fail(site, easyconfig, keep))
    assert re.search(r"A build is kept in .*toy-1.0-\w+ \([0-9.]+ MB", site.eb(site.easyconfig("other"), keep, "-x"))
    site.end_job()
    fail_at(site, "three")
    site.eb(easyconfig, keep, RESUME, succeeds=False)
    assert notes(site) == ["tested-two", "configured", "three", "tested-three"]
    site.end_job()
    shutil.rmtree(site.folder / "software")
    resume(site, easyconfig, keep, f"--buildpath={site.folder}/elsewhere")
    assert notes(site) == ["tested-three"]
    assert describe_installed(site) == straight


@pytest.mark.slow
@pytest.mark.parametrize("tests", ["stock", "list"])
def test_a_bundle_continues_at_its_component(site, tests):
    names = ("one", "two", "three")
    for name in names:
        pack(site, name, SOURCES)
    components = ", ".join(f"({name!r}, '1', {re.sub('NAME(?!=)', name, PART)})" for name in names)
    body = f"default_easyblock = 'ConfigureMake'\ncomponents = [{components}]\n"
    easyconfig = write_easyconfig(site, "sanity_check_paths = {'files': ['names'], 'dirs': []}", "Bundle", body)
    straight = build_straight(site, easyconfig)
    site.write("list.yml", "groups: [{name: all, commands: ['sh $SITE/check.sh two']}]")
    options = ["--test-step-input=toy:list.yml"] if tests == "list" else []
    fail_at(site, "two")
    fail(site, easyconfig, *options)
    assert "changed: names" in refusal_after_edit(site, site.folder / "software/toy/1.0/names", easyconfig, *options)
    resume(site, easyconfig, *options)
    assert notes(site) == (["tested-two", "configured", "three", "tested-three"] if tests == "stock" else [])
    assert describe_installed(site) == straight


def refusal_after_edit(site, file, *arguments):
    """Return the refusal for an edit that keeps the size and the time, and then put a copy of the folder back."""
    folder = next(each for each in file.parents if each.parent.parent.parent in (site.folder, site.folder / "build"))
    subprocess.run(["cp", "-a", folder, site.folder / "backup"], check=True)
    status = file.stat()
    file.write_text(file.read_text().upper())
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    output = refusal(site, *arguments)
    shutil.rmtree(folder)
    (site.folder / "backup").rename(folder)
    return output


def test_the_state_of_an_easyblock_and_the_work_of_hooks_are_those_of_a_straight_build(site):
    hook = "def post_patch_hook(self):\n    open(self.src[0]['finalpath'] + '/main.c', 'a').write('// hook\\n')\n"
    hooks = site.write("hooks.py", OFFLINE_HOOKS + hook)
    included = site.write("toy.py", EASYBLOCK.replace("MORE", ""))
    arguments = (write_easyconfig(site, easyblock="EB_toy"), f"--include-easyblocks={included}", f"--hooks={hooks}")
    straight = build_straight(site, *arguments)
    fail(site, *arguments)
    site.write("hooks.py", OFFLINE_HOOKS + hook + "def pre_test_hook(self):\n    print('new hook')\n")
    write_easyconfig(site, "testopts = 'NAME=other'", "EB_toy")
    assert "new hook" in resume(site, *arguments)
    assert notes(site) == ["tested-other"]
    assert describe_installed(site) == straight


@pytest.mark.slow
def test_state_that_cannot_be_stored_is_refused_by_name(site):
    included = site.write("toy.py", EASYBLOCK.replace("MORE", "self.later = lambda: 1"))
    arguments = (write_easyconfig(site, easyblock="EB_toy"), f"--include-easyblocks={included}")
    assert "cannot be resumed" in site.eb(*arguments, succeeds=False)
    notes(site)
    assert "the attribute later has a value of the type function" in refusal(site, *arguments)


def test_whatever_shapes_the_build_is_refused_by_name_and_the_old_module_stays(site):
    easyconfig = write_easyconfig(site, "preconfigopts = 'echo $FLAVOUR && '")
    fail(site, easyconfig)
    module = site.write("modules/all/toy/1.0.lua", "")
    assert "variables: $FLAVOUR is new" in refusal(site, easyconfig, "--rebuild", FLAVOUR="sweet")
    assert module.exists()

    pack(site, "toy", {**SOURCES, "more": ""})
    hooks = site.write("hooks.py", OFFLINE_HOOKS + "def pre_build_hook(self): pass\n")
    write_easyconfig(site, "configopts = '--fast'")
    output = refusal(site, easyconfig, "--optarch=GENERIC", f"--hooks={hooks}")
    assert "sources: toy.tar was" in output
    assert "options: configopts was '', and is now '--fast'" in output
    assert "options: --optarch was not set" in output
    assert "hooks: pre_build_hook is new" in output


@pytest.mark.slow
def test_a_folder_that_is_edited_or_gone_is_refused(site):
    easyconfig = write_easyconfig(site)
    fail(site, easyconfig)
    (source,) = site.folder.glob("build/toy/1.0/*/toy/main.c")
    assert "changed: toy/main.c" in refusal_after_edit(site, source, easyconfig)
    source.with_name("new.h").touch()
    assert "added: toy/new.h Remove what was added" in refusal(site, easyconfig)
    site.end_job()
    assert "is gone, and was not saved" in refusal(site, easyconfig)


@pytest.mark.slow
def test_a_build_that_has_failed_in_another_step_is_refused(site):
    easyconfig = write_easyconfig(site, "prebuildopts = 'false && '")
    assert "kept" not in site.eb(easyconfig, succeeds=False).replace(str(site.folder), "")
    notes(site)
    assert "no build of toy-1.0.eb is kept" in refusal(site, easyconfig)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parameter", "option"),
    [("", "--ignore-test-failure"), ("", "--test-step-mode=skip"), ("runtest = False", "--debug")],
)
def test_what_is_tested_may_change(site, parameter, option):
    fail(site, write_easyconfig(site))
    site.eb(write_easyconfig(site), "--fetch")
    site.eb(write_easyconfig(site, parameter), RESUME, option)
    assert "one" not in notes(site)
    assert (site.folder / "software/toy/1.0/bin/one").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_is_ended_in_its_tests(site, ending):
    site.write("check.sh", "echo $$ > $SITE/pid; exec sleep 100")
    arguments = (write_easyconfig(site), f"--test-step-keep-path={site.folder}/kept", "--ignore-locks")
    with subprocess.Popen(site.command(*arguments), env=site.environment, stdout=subprocess.DEVNULL) as eb:
        wait_until(lambda: (site.folder / "pid").exists() and (site.folder / "pid").read_text())
        eb.send_signal(ending)
    notes(site)
    if ending == signal.SIGKILL:
        os.kill(int((site.folder / "pid").read_text()), signal.SIGKILL)
        assert "or `eb` is killed" in refusal(site, *arguments)
    else:
        site.end_job()
        resume(site, *arguments)
        assert notes(site) == ["tested-one"]


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a small file system")
def test_a_full_disk_leaves_a_build_that_resumes_in_place(site):
    (small := site.folder / "small").mkdir()
    eb = site.command(write_easyconfig(site), f"--test-step-keep-path={small}")
    script = f'mount -t tmpfs -o size=48k none "$0" && "$@"; echo : > $SITE/check.sh; "$@" {RESUME}'
    done = site.run(["unshare", "--mount", "sh", "-c", script, small, *eb])
    assert re.search("WARNING: The build cannot be saved in .*It can be resumed on this node", done.stdout)
    assert done.returncode == 0, done.stdout
    assert notes(site) == ["configured", "one", "tested-one", "tested-one"]


@pytest.mark.slow
def test_a_damaged_archive_is_refused_and_no_secret_is_open_to_others(site):
    arguments = (write_easyconfig(site, "configopts = 'API_KEY=first-pw'"), f"--test-step-keep-path={site.folder}/kept")
    fail(site, *arguments)
    for path in (*site.folder.glob("kept/*/*"), *site.folder.glob("build/toy/1.0/.*")):
        is_private = not path.stat().st_mode & 0o077
        assert is_private or b"first-pw" not in path.read_bytes(), path
    site.end_job()
    (archive,) = site.folder.glob("kept/*/folder-1.tar")
    archive.write_bytes(archive.read_bytes().replace(b"puts", b"gets"))
    assert "folder-1.tar is missing, damaged or not readable" in refusal(site, *arguments)


CMAKE = """\
cmake_minimum_required(VERSION 3.14)
project(toy C)
enable_testing()
add_executable(program main.c)
target_compile_definitions(program PRIVATE NAME="x")
install(TARGETS program)
foreach(name one two)
  add_test(${name} sh -c "echo tested-${name} >> $SITE/notes; sh $SITE/check.sh ${name}")
endforeach()
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_our_runner_repeats_only_the_tests_that_have_not_passed(site):
    pack(site, "toy", {**SOURCES, "CMakeLists.txt": CMAKE})
    body = "sources = ['toy.tar']\nruntest = True\nsanity_check_paths = {'files': ['bin/program'], 'dirs': []}\n"
    arguments = (write_easyconfig(site, "", "CMakeMake", body), "--test-step-runner=auto")
    fail(site, *arguments)
    assert "1 test(s) had passed on this build before" in resume(site, *arguments)
    assert notes(site) == ["tested-one"]
    (report,) = site.folder.glob("software/toy/1.0/easybuild/*-tests/report.json")
    assert json.loads(report.read_text())["counts"] == {"passed": 2}


SETUP = """\
import os, setuptools
print("NAME", file=open(os.environ["SITE"] + "/notes", "a"))
setuptools.setup(name="NAME", version="1", py_modules=["NAME"], ext_modules=[setuptools.Extension("_NAME", ["c.c"])],
                 entry_points={"console_scripts": ["NAME = NAME:main"]})
"""


@pytest.mark.slow
@pytest.mark.parametrize("tests", ["stock", "list"])
def test_a_bundle_continues_at_its_extension_and_pip_does_not_run_again(site, tests):
    names = ("one", "two", "three")
    for name in names:
        pack(site, name, {"setup.py": SETUP.replace("NAME", name), "c.c": "int x;", f"{name}.py": "main = print"})
    options = "{'source_tmpl': '%(name)s.tar', 'testinstall': True, 'runtest': 'sh $SITE/check.sh %(name)s'}"
    body = f"exts_list = {[(name, '1') for name in names]}\nexts_default_options = {options}\n"
    body += "preinstallopts = 'export CFLAGS=-g0 && '\nsanity_pip_check = sanity_check_pip_list = False\n"
    body += f"dependencies = [('Python', '{platform.python_version()}')]\n"
    lines = f'setenv("EBROOTPYTHON", "{sys.prefix}")\nsetenv("EBVERSIONPYTHON", "{platform.python_version()}")'
    site.write(f"modules/all/Python/{platform.python_version()}.lua", lines)
    easyconfig = write_easyconfig(site, "", "PythonBundle", body)
    straight = build_straight(site, easyconfig)
    site.write("list.yml", "groups: [{name: all, commands: ['two && sh $SITE/check.sh two']}]")
    arguments = [easyconfig, f"--test-step-keep-path={site.folder}/kept"]
    arguments += ["--test-step-input=two:list.yml"] if tests == "list" else []
    fail_at(site, "two")
    fail(site, *arguments)
    site.end_job()
    fail_at(site, "three")
    site.eb(*arguments, RESUME, succeeds=False)
    assert set(notes(site)) == {"three"}
    site.end_job()
    resume(site, *arguments)
    assert notes(site) == []
    assert describe_installed(site) == straight
    logs = site.folder / "software/toy/1.0/easybuild"
    assert len(list(logs.glob("*-tests-two/report.json"))) == (tests == "list")
    assert len(list(logs.glob("test-lists/**/list.yml"))) == (tests == "list")


@pytest.mark.slow
def test_a_build_for_several_versions_of_a_dependency_continues_at_the_second(site):
    for version, name in (("1", "one"), ("2", "two")):
        site.add_system_module("dep", version)
        with open(site.folder / f"modules/all/dep/{version}.lua", "a") as module:
            module.write(f'setenv("NAME", "{name}")\n')
    more = "multi_deps = {'dep': ['1', '2']}\nbuildopts = testopts = ''\ninstallopts = 'PREFIX=%(installdir)s'"
    easyconfig = write_easyconfig(site, more)
    straight = build_straight(site, easyconfig)
    fail_at(site, "two")
    fail(site, easyconfig)
    resume(site, easyconfig)
    assert notes(site) == ["tested-two"]
    assert describe_installed(site) == straight


@pytest.mark.slow
def test_the_robot_resumes_a_dependency_and_then_builds_the_rest(site):
    write_easyconfig(site)
    user = site.easyconfig("user", more="dependencies = [('toy', '1.0')]", check="true")
    arguments = [user, f"--robot={site.folder}"]
    fail(site, *arguments)
    resume(site, *arguments)
    assert notes(site) == ["tested-one"]
    assert (site.folder / "modules/all/user/1.0.lua").exists()
