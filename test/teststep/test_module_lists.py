"""`run-test-suite --module` finds the lists of a module. test/framework_patches has the modules that `eb` makes."""

import argparse
import json
import shutil
import sys

import pytest

from easybuild.teststep.commands.module_lists import choose_lists
from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.installed import ListOwner, install_lists
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.lists.manifest import find_manifest
from easybuild.teststep.reports.progress import Progress
from test.support import installations

COMMANDS = "groups: [{name: %s, commands: ['true']}]"
EXTENSIONS = "numpy-2.3.1,ply-3.11,scipy-1.16.0,versioneer"
BUNDLE, NUMPY = ListOwner("SciPy-bundle", "2025.06"), ListOwner("numpy", "2.3.1", is_part=True)


@pytest.fixture
def choose(site):
    def call(module="SciPy-bundle/2025.06", extensions=EXTENSIONS, **given):
        environment = {"EBROOTSCIPYMINBUNDLE": str(site.folder / "root"), "EBEXTSLISTSCIPYMINBUNDLE": extensions}
        arguments = argparse.Namespace(
            **{**dict.fromkeys(["software", "mode", "input", "only", "test_dir"]), **given}, module=module
        )
        return choose_lists(arguments, environment, Progress())

    return call


def name_lists(chosen):
    return [(each.software, each.test_list.path.name) for each in chosen]


def install(site, subject, mode, text, name="own.yml"):
    test_list = load_list(site.write(f"lists/{name}", text), find_manifest(subject.name))
    install_lists(site.folder / "root/easybuild/test-lists", [(subject, mode, test_list)])


def test_a_bundle_has_the_shipped_lists_of_its_extensions(choose):
    assert name_lists(choose()) == [("numpy", "basic.yml"), ("scipy", "basic.yml")]
    assert name_lists(choose("GCC/14 lang/scipy-bundle/1", mode="full", software="SciPy")) == [("scipy", "full.yml")]
    assert name_lists(choose(extensions="numpy-1.16.2,scipy-1.9.0")) == [("scipy", "basic.yml")]
    assert choose()[0].known_as.keys() == {"SciPy-bundle", "numpy"}
    with pytest.raises(InputError, match="Nothing says what to test"):
        choose(extensions="ply-3.11")


def test_a_component_is_found_by_its_package(site, choose):
    site.write("root/lib/python3.13/site-packages/numpy/__init__.py", "")
    assert name_lists(choose(extensions="")) == [("numpy", "basic.yml")]


def test_a_bundles_list_replaces_only_the_shipped_lists_of_its_mode(site, choose):
    install(site, BUNDLE, "basic", COMMANDS % "all", "bundle.yml")
    assert name_lists(choose()) == [("SciPy-bundle", "bundle.yml")]
    assert name_lists(choose(mode="minimal")) == [("numpy", "minimal.yml"), ("scipy", "minimal.yml")]
    assert name_lists(choose(mode="minimal", extensions="")) == [("SciPy-bundle", "bundle.yml")]
    install(site, NUMPY, "basic", "include: [basic.yml]", "basic.yml")
    assert name_lists(choose()) == [("SciPy-bundle", "bundle.yml"), ("numpy", "basic.yml")]
    with pytest.raises(InputError, match=r"no list for mode full\. Use --mode basic"):
        choose(mode="full", extensions="", software="scipy-bundle")


def test_what_an_installed_list_accepts_stays_accepted_in_other_modes(site, choose):
    install(site, NUMPY, "minimal", "include: [minimal.yml]\nknown_failures: [{test: test_x, reason: ours}]")
    (chosen,) = choose(software="numpy")
    assert chosen.test_list.shipped
    assert [each.reason for each in chosen.test_list.known_failures if each.source == "module"] == ["ours"]
    assert all(
        each.reason != "ours" for each in choose(software="numpy", input="basic.yml")[0].test_list.known_failures
    )


def test_an_installed_list_needs_none_of_the_files_that_it_was_made_from(site, choose):
    far = site.write("far/own.yml", "groups: [{name: far, commands: ['sh \"$TESTSTEP_LIST_DIR\"/bin/check.sh']}]")
    site.write("far/bin/check.sh", "true")
    site.write("lists/below/common.yml", f"include: {far}\n" + COMMANDS % "common")
    install(site, BUNDLE, "basic", f"# Größe\ninclude: [below/common.yml, '{far}'] # é\n" + COMMANDS % "own")
    for folder in ("far", "lists"):
        shutil.rmtree(site.folder / folder)
    groups = choose()[0].test_list.groups
    assert [group.name for group in groups] == ["far", "common", "own"]
    assert (site.folder / groups[0].list_folder / "bin/check.sh").is_file()


def test_the_lists_of_an_earlier_release_lie_beside_the_easyconfig(site, choose):
    parts = "exts_list = [('ply', '3.11', {'patches': [PATCH], 'test_step_input': {'basic': 'lists/ply.yml'}})]"
    site.write("root/easybuild/a.eb", f"name = 'SciPy-bundle'\n{parts}")
    site.write("root/easybuild/reprod/a.eb", "name = 'SciPy-bundle'\ntest_step_input = {'basic': '/gone/hook.yml'}")
    for name in ("ply", "hook"):
        site.write(f"root/easybuild/{name}.yml", COMMANDS % name)
    assert name_lists(choose()) == [("SciPy-bundle", "hook.yml"), ("ply", "ply.yml")]


def test_an_index_of_a_later_release_is_refused(site, choose):
    site.write("root/easybuild/test-lists/index.json", '{"format": 2}')
    with pytest.raises(InputError, match="Upgrade easybuild-teststep"):
        choose()


def run_on_module(site, *more):
    return site.run([sys.executable, "-m", "easybuild.teststep", "run-test-suite", "--output-dir=out", *more])


@pytest.mark.slow
def test_several_packages_have_one_exit_code(site):
    site.write("modules/all/all/1.lua", f'setenv("EBROOTALL", "{site.folder}/root")')
    lists = {
        "a": "groups: [{name: a, commands: ['false']}]",
        "b": "suite: {package: absent}\ngroups: [{name: b, tests: x}]",
    }
    for name, text in {**lists, "c": "groups: [{name: c, commands: ['echo c >> ran']}]"}.items():
        install(site, ListOwner(name, "1", is_part=True), "basic", text)
    done = run_on_module(site, "--module=all/1", "--fail-fast")
    assert done.returncode == 1
    assert "not started (--fail-fast)" in done.stdout
    site.write("known.yml", "all: [{test: 'false', reason: always}]")
    for _ in range(2):
        done = run_on_module(site, "--module=all/1", "--resume", "--known-failures=known.yml", "--max-time=10m")
        assert done.returncode == 2, done.stdout
    assert (site.folder / "ran").read_text() == "c\n"
    overview = json.loads((site.folder / "out/report.json").read_text())
    assert [run["verdict"] for run in overview["runs"]] == ["passed", "refused", "passed"]
    assert overview["verdict"] == "incomplete"
    assert "Add --software with one of: a, b, c" in run_on_module(site, "--module=all/1", "--only=x").stdout
    assert "Name one: " in site.run([sys.executable, "-m", "easybuild.teststep", "compare", "out", "out"]).stdout


@pytest.mark.slow
def test_real_numpy_and_scipy_in_one_module(site):
    prefix = installations.conda("scipy-1.16").prefix
    module = f'setenv("EBROOTSCIPYMINBUNDLE", "{prefix}")\nprepend_path("PATH", "{prefix}/bin")'
    site.write("modules/all/SciPy-bundle/1.lua", module)
    done = run_on_module(site, "--module=SciPy-bundle/1", "--mode=minimal", "--jobs=1")
    assert done.returncode == 0, done.stdout
    for name in ("numpy", "scipy"):
        assert json.loads((site.folder / "out" / name / "report.json").read_text())["counts"]["passed"] > 1000
