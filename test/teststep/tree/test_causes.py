"""One tree with many faults, each in modules of its own. Each must be one cause, traced to the right module."""

import os
import platform
import shutil

import pytest
import yaml

from test.support import browser
from test.support.trees import ToyTree
from test.teststep.general.building import distribution, library, linking, program

ILLEGAL = '__asm__("ud2");' if platform.machine() == "x86_64" else '__asm__(".inst 0");'
PACKAGES = "lib/python3/site-packages"
# By the module that shows it: the first line, the modules at fault, and the other modules that fail.
EXPECTED = {
    "lostuser": ("The library liblost.so.1 is not found.", "lost", "lostmiddle lostuser"),
    "wrappeduser": ("The library libwrapped.so.1 is not found.", "wrapped", "wrappeduser"),
    "needyuser": ("The library libsystem.so.1 is not found.", "needy", "needyuser"),
    "upgradeduser": ("The library libupgraded.so.1 is not found.", "upgradeduser", ""),
    "olduser": ("The library libold.so.1 lacks old_answer.", "old", "olduser"),
    "olderuser": ("The library libolder.so.1 lacks older_extra.", "older", "olderuser"),
    "cutuser": ("The file lib/libcut.so.1 of cut/1 cannot be used: it is cut short.", "cut", "cutuser"),
    "vectoruser": (
        "lib/libvector.so.1 of vector/1 dies of an illegal instruction on this node.",
        "vector",
        "vectoruser",
    ),
    "goneuser": ("The folder {prefix}/software/gone is missing.", "gone", "goneuser"),
    "unnameduser": ("The module unnamed/1 is not found.", "unnamed", "unnameduser"),
    "typouser": ("The module typo/1 does not load.", "typo", "typouser"),
    "script": ("The interpreter {prefix}/software/shell/1/bin/shell is not found.", "shell", "script"),
    "plain": ("The file bin/plain of plain/1 cannot be used: it is not executable.", "plain", ""),
    "importer": ("The Python module helper is not found.", "bundle", "importer"),
    "perlish": ("The Perl module Lost/Thing.pm is not found.", "perlish", ""),
    "failing": ("The command `failing` of failing/1 fails with exit code 3.", "failing", ""),
    "wheeluser": ("The library libprivate.so is not found.", "wheel", "wheeluser"),
    "datauser": ("Files of data 1 are missing: data/table.txt.", "data", "datauser"),
    "piped": ("The command `echo input | piped` of piped/1 fails with exit code 1.", "piped", ""),
    "launcher": ("The file libexec/proxy of launcher/1 is missing.", "launcher", ""),
    "statsuser": ("The library methods.so of an R package is not found.", "stats", "statsuser"),
    "retired": ("The file bin/other of retired/1 is missing.", "retired", ""),
}


def break_libraries(tree, system):
    lost = tree.add_library("lost")
    tree.add_library("lostmiddle", "lost")
    tree.add_program("lostuser", "lostmiddle")
    tree.add("unharmed", "lostmiddle")
    lost.unlink()

    wrapped = tree.add_library("wrapped")
    tree.add_program("wrappeduser", "wrapped")
    wrapped.unlink()
    wrapped.symlink_to(system / wrapped.name)

    needy = tree.add_library("needy")
    tree.add_program("needyuser", "needy")
    library(needy, "int needy_answer(void) { return 0; }", library(system / "libsystem.so.1", ""))

    upgraded = tree.add_library("upgraded")
    tree.add_program("upgradeduser", "upgraded")
    upgraded.unlink()
    upgraded.with_suffix("").unlink()
    upgraded.with_suffix("").symlink_to(library(upgraded.with_suffix(".2"), "").name)

    old = tree.add_library("old")
    tree.add_program("olduser", "old")
    library(old, "int old_question(void) { return 0; }")

    older = tree.add_library("older")
    code = "int older_answer(void), older_extra(void); int use(void) { return older_answer() + older_extra(); }"
    library(tree.add_library("olderuser", "older"), code, older)
    library(older, "int older_answer(void) { return 0; }")

    cut = tree.add_library("cut")
    tree.add_program("cutuser", "cut")
    os.truncate(cut, 2000)

    tree.add_library("vector", body=ILLEGAL)
    tree.add_program("vectoruser", "vector", commands=["vectoruser 2>&1 | grep usage"])


def break_modules(tree):
    for name in ("gone", "unnamed", "typo"):
        tree.add_library(name)
        tree.add_program(f"{name}user", name)
    shutil.rmtree(tree.software / "gone")
    tree.site.write("ebfiles_repo/gone/gone-1.eb", tree.site.easyconfig("gone", "1").read_text())
    tree.module_file("unnamed").unlink()
    tree.module_file("typo").write_text(tree.module_file("typo").read_text() + "setenv(")


def break_programs(tree):
    shell = tree.add_script("shell", "")
    tree.add_script("script", f"#!{shell}\n", "shell")
    shell.unlink()
    tree.add_program("plain", commands=[]).chmod(0o644)
    tree.add_script("piped", "#!/bin/sh\necho no engine; exit 1\n", commands=["echo input | piped"])
    text = '#!/bin/sh\necho "execvp error on $EBROOTLAUNCHER/libexec/proxy (No such file)"; echo giving up; exit 1\n'
    tree.add_script("launcher", text)
    for name, *dependencies in (["stats"], ["statsuser", "stats"]):
        text = f"#!/bin/sh\necho 'Error: no {name}:'; echo \" shared object 'methods.so' not found\"; exit 1\n"
        tree.add_script(name, text, *dependencies)
    tree.add_script("failing", "#!/bin/sh\necho '<script>no licence</script>'; exit 3\n")
    # The easyconfig has only what is there. The easyblock has asked for more, and is no longer known.
    log = "== 2019 INFO Starting sanitycheck step\n== 2019 easyblock.py:1 INFO Using customized sanity check paths: "
    root = tree.add("retired", easyblock="EB_retired", more="sources = [RETIRED_CONSTANT]\n")
    tree.site.write(root / "easybuild/build.log", log + "{'files': ['bin/other'], 'dirs': []}\n")


def break_packages(tree):
    root = tree.add("bundle", easyblock="PythonBundle", exts_list=[("Fine-One", "1"), ("helper", "1")])
    distribution(root / PACKAGES, "fine_one", "1", {"fine_one.py": ""})
    root = tree.add("importer", "bundle", easyblock="PythonPackage")
    distribution(root / PACKAGES, "importer", "1", {"importer.py": "import helper"}, "Requires-Dist: helper")
    root = tree.add("perlish", exts_defaultclass="PerlModule", exts_list=["strict", "Lost::Thing", "Shy"])
    tree.site.write(root / "perl/Shy.pm", "die 'load me through another module';")


def break_wheels(tree):
    site = tree.add("wheel") / PACKAGES
    private = library(site / "wheel.libs/libprivate.so", "")
    library(site / "native/core.so", "", *linking(private))
    code = "import ctypes; ctypes.CDLL(__path__[0] + '/core.so')"
    files = {"native/__init__.py": code, "native/core.so": None, "wheel.libs/libprivate.so": None}
    distribution(site, "native", "1", files)
    private.unlink()
    site = tree.add("data") / PACKAGES
    distribution(site, "data", "1", {"data/__init__.py": "open(__path__[0] + '/table.txt')", "data/table.txt": "1"})
    (site / "data/table.txt").unlink()
    for module, package in (("wheel", "native"), ("data", "data")):
        name = f"{module}user"
        site = tree.add(name, module, easyblock="PythonPackage") / PACKAGES
        distribution(site, name, "1", {f"{name}.py": f"import {package}"}, f"Requires-Dist: {package}")


def add_healthy_oddities(tree, system):
    absent, driver = library(system / "libabsent.so.1", ""), library(system / "libcuda.so.1", "")
    root = tree.add("plugins")
    library(root / "lib/libopen.so", "int host(void); int call(void) { return host(); }")
    library(root / "lib/plugins/optional.so", "", absent)
    program(tree.add("gpu", commands=["gpu | grep usage"]) / "bin/gpu", "int main(void) { return 0; }", driver)
    commands = ["$CC --version", "test -d %(builddir)s", "touch %(installdir)s/new", "test %(version_major)s = 1"]
    tree.add("ofbuild", commands=[*commands, "test -e copied-from-the-build"])
    tree.add_script("window", "#!/bin/sh\necho cannot open display; exit 1\n", commands=["echo quit | window"])
    tree.add("steps", commands=["touch first", "test -e first"])
    root = tree.add("vendor", easyblock="Binary", files=["bin/tool0"])
    for number in range(9):
        tree.site.write(root / f"bin/tool{number}", "#!/bin/sh\n").chmod(0o755)
    program(root / "bin/debugger", "int main(void) { return 0; }", absent)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    made, system = ToyTree(tmp_path_factory.mktemp("tree")), tmp_path_factory.mktemp("system")
    break_libraries(made, system)
    break_modules(made)
    break_programs(made)
    break_packages(made)
    break_wheels(made)
    add_healthy_oddities(made, system)
    return made


@pytest.fixture(scope="module")
def checked(tree):
    # The caller's search path has the library, but no user's has.
    return tree.check(LD_LIBRARY_PATH=str(library(tree.prefix / "home/liblost.so.1", "").parent))


@pytest.mark.parametrize("module", EXPECTED)
def test_a_fault_is_one_cause_with_its_lowest_module(tree, checked, module):
    summary, at_fault, others = EXPECTED[module]
    cause = checked.find_cause(f"{module}/1")
    assert cause["summary"] == summary.format(prefix=tree.prefix)
    assert cause["at_fault"] == [f"{at_fault}/1"]
    assert checked.verdicts.get(f"{at_fault}/1", "failed") == "failed"
    assert set(cause["modules"]) - {f"{at_fault}/1"} == {f"{name}/1" for name in others.split()}


def test_nothing_else_fails(checked):
    assert checked.code == 1
    assert len(checked.report["causes"]) == len(EXPECTED), checked.output
    for name in ("unharmed", "plugins", "gpu", "ofbuild", "steps", "window", "vendor", "upgraded"):
        assert checked.verdicts[f"{name}/1"] == "passed"
    assert checked.list_checks("perlish/1")["extensions::Shy"] == "skipped"
    assert checked.list_checks("ofbuild/1")["sanity-commands::test 1 = 1"] == "passed"


def test_the_summary_says_who_needs_a_library_and_what_to_do(checked):
    assert (
        "The library libwrapped.so.1 is not found.\n  Needed by wrapped/1, and through it by 1 other.\n"
        in checked.output
    )
    assert "  Next: install it again, or rebuild: eb --easystack tree-check/rebuild.yml\n" in checked.output
    assert "do not get the caller's LD_LIBRARY_PATH" in checked.output


def test_the_error_of_a_program_that_reads_from_a_pipe_is_shown(checked):
    assert "It prints: no engine" in checked.find_cause("piped/1")["evidence"]


def test_the_easystack_has_only_those_at_fault(tree, checked):
    stack = yaml.safe_load((tree.prefix / "tree-check/rebuild.yml").read_text())["easyconfigs"]
    options = {os.path.basename(path): value["options"] for entry in stack for path, value in entry.items()}
    assert options.keys() == {f"{at_fault}-1.eb" for _, at_fault, _ in EXPECTED.values()}
    assert options["unnamed-1.eb"] == {"rebuild": True, "module-only": True}
    assert options["lost-1.eb"] == {"rebuild": True}


def test_the_page_shows_the_causes_and_searches_the_modules(tree, checked):
    script = """
        const search = document.getElementById("search");
        search.value = "LIBLOST"; search.oninput();
        const names = [...document.querySelectorAll("#rows tr")].map(row => row.cells[1].textContent);
        return [document.querySelectorAll(".cause").length, document.scripts.length, ...names].join(" ");
    """
    found = browser.evaluate(tree.prefix / "tree-check/report.html", script)
    assert found == f"{len(EXPECTED)} 3 lost/1 lostmiddle/1 lostuser/1"
