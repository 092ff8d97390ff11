"""Layouts, baselines, and the ways to stop, continue and divide the check of a tree."""

import json
import os
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from easybuild.teststep.commands.cli import main
from easybuild.teststep.paths import TEST_SUITES, digest_tree
from easybuild.teststep.tree.read_only import WriteGuard
from test.support.cluster import two_nodes
from test.support.eb import lmod_environment
from test.support.standin import is_alive, wait_until
from test.support.trees import LUA, TCL, ToyTree, check_tree, use_environment_modules
from test.teststep.general.building import library, linking

FAILS, PASSES = "#!/bin/sh\nexit 1\n", "#!/bin/sh\n"


@pytest.fixture
def tree(tmp_path):
    return ToyTree(tmp_path / "apps")


@pytest.mark.parametrize(
    ("syntax", "is_lmod"),
    [(LUA, True), pytest.param(TCL, True, marks=pytest.mark.slow), pytest.param(TCL, False, marks=pytest.mark.slow)],
)
def test_a_hierarchy_with_hidden_and_lost_modules(tmp_path, syntax, is_lmod):
    tree = ToyTree(tmp_path, syntax)
    if not is_lmod:
        use_environment_modules(tree.site)
    tree.add_script("cc", PASSES, level="Core", opens="Compiler/cc/1")
    tree.add_script("mpi", PASSES, level="Compiler/cc/1", opens="MPI/cc/1/mpi/1")
    tree.add_script("base", PASSES, level="Core")
    tree.add_script("secret", FAILS, level="Compiler/cc/1", version=".1")
    tree.add_script("solver", "#!/bin/sh\ncc && mpi && base\n", "base", level="MPI/cc/1/mpi/1")
    tree.add("lonely", "absent", level="Core")
    tree.add("orphan", level="Compiler/retired/1")
    checked = tree.check()
    assert [name for name, verdict in checked.verdicts.items() if verdict == "passed"] == [
        "Compiler/cc/1/mpi/1", "Core/base/1", "Core/cc/1", "MPI/cc/1/mpi/1/solver/1",
    ], checked.output  # fmt: skip
    assert "`secret`" in checked.find_cause("Compiler/cc/1/secret/.1")["summary"]
    assert checked.find_cause("Core/lonely/1")["summary"] == "The module absent/1 is not found."
    assert checked.find_cause("Compiler/retired/1/orphan/1")["summary"].startswith("No module makes")
    assert "hidden: true" in (tmp_path / "tree-check/rebuild.yml").read_text()


def test_modules_are_found_apart_from_their_software_and_by_patterns(tree, tmp_path, monkeypatch, capsys):
    for name in ("one", "two", "three"):
        tree.add(name)
    (tree.modules / "one/default").symlink_to("1.lua")
    (tree.modules / "one/.1.bak_20250101_1").write_text("#%Module")
    modules = shutil.move(tree.prefix / "modules", tmp_path / "elsewhere")
    monkeypatch.setenv("LMOD_CMD", lmod_environment()["LMOD_CMD"])

    def list_modules(*words):
        assert main(["check-tree", *map(str, words), "--list"]) == 0
        return capsys.readouterr().out.split()

    assert main(["check-tree", str(tree.prefix)]) == 2
    assert "add --module-path DIR" in capsys.readouterr().err
    assert list_modules(tree.prefix, "--module-path", modules, "T*", "--exclude", "two/1") == ["three/1"]
    assert list_modules(modules, "one") == ["one/1"]
    monkeypatch.setenv("MODULEPATH", f"{modules}/all")
    assert list_modules(tree.software) == ["one/1", "three/1", "two/1"]
    assert main(["check-tree", str(tree.prefix), "thre"]) == 2
    assert "Did you mean 'three'?" in capsys.readouterr().err
    assert main(["check-tree", str(tree.prefix), "--output-dir", str(tree.root("one") / "out")]) == 2
    assert "is inside the tree" in capsys.readouterr().err


def test_with_a_baseline_only_what_is_new_fails(tree, tmp_path):
    lost, changed = (library(tmp_path / "system" / name, "") for name in ("liblost.so.1", "libchanged.so.1"))
    library(tree.add("host") / "lib/plugins/extra.so", "", *linking(lost), changed)
    tree.add_script("old", FAILS)
    assert tree.check(folder="before").code == 1
    same = tree.check("--baseline", "before")
    assert same.code == 0, same.output
    assert "Failing as in the baseline: old/1" in same.output
    assert ElementTree.parse(tree.prefix / "tree-check/junit.xml").find(".//failure") is None

    lost.unlink()
    library(changed, "int more[9999] = {1};")
    checked = tree.check("--baseline", "before")
    assert checked.code == 1
    assert checked.report["baseline"]["newly_failing"] == ["host/1"]
    assert f"liblost.so.1 is not found.\n  Needed by host/1. It was in {lost.parent} in the baseline." in checked.output
    assert f"{lost} is gone" in checked.output
    assert f"{changed} has changed" in checked.output
    failed = ElementTree.parse(tree.prefix / "tree-check/junit.xml").findall(".//testcase[failure]")
    assert [case.get("classname") for case in failed] == ["host/1"]


def test_a_perl_module_fails_if_it_could_be_loaded_in_the_baseline(tree):
    root = tree.add("bundle", exts_defaultclass="PerlModule", exts_list=["User", "Optional"])
    for name, text in (("User", "use Helper; 1;"), ("Helper", "1;"), ("Optional", "use Never; 1;")):
        tree.site.write(root / f"perl/{name}.pm", text)
    assert tree.check(folder="before").code == 0
    (root / "perl/Helper.pm").unlink()
    causes = tree.check("--baseline", "before").report["causes"]
    assert [cause["summary"] for cause in causes] == ["The Perl module Helper.pm is not found."]


def test_continuing_with_a_pattern_keeps_the_other_results(tree):
    scripts = [tree.add_script(name, FAILS) for name in ("one", "two")]
    assert tree.check().code == 1
    for script in scripts:
        script.write_text(PASSES)
    assert tree.check("one", "--rerun-failed").verdicts == {"one/1": "passed", "two/1": "failed"}


@pytest.mark.parametrize("text", ["#!/retired/lua\n", "#!/bin/sh\necho \"module 'posix' not found\" >&2; exit 1\n"])
def test_no_module_is_blamed_for_a_broken_modules_tool(tree, text):
    tree.add("healthy")
    tool = tree.site.write("lmod", text)
    tool.chmod(0o755)
    checked = tree.check(LMOD_CMD=str(tool))
    assert checked.code == 2
    assert f"The modules tool {tool} does not start" in checked.output


def test_nothing_is_written_to_the_tree(tree):
    commands = ["cd %(installdir)s && touch new", "echo > $EBROOTWRITER/easybuild/writer-1.eb"]
    if WriteGuard([]).is_active:
        commands.append(f"{sys.executable} -Ic 'import sys; sys.path.append(\"%(installdir)s\"); import cached'")
    tree.site.write(tree.add("writer", commands=commands) / "cached.py", "")
    before = digest_tree(tree.software), sorted(tree.software.rglob("*"))
    checked = tree.check()
    assert checked.code == 0, checked.output
    assert (digest_tree(tree.software), sorted(tree.software.rglob("*"))) == before


def test_a_known_failure_is_accepted_and_a_secret_is_hidden(tree):
    tree.add_script("tool", "#!/bin/sh\necho $SITE_TOKEN; exit 1\n")
    known = tree.site.write("known.yml", "TOOL: [{test: 'sanity-commands::tool', reason: no licence here}]")
    checked = tree.check("--known-failures", known, SITE_TOKEN="hunter2hunter2")
    assert checked.code == 0, checked.output
    assert checked.list_checks("tool/1")["sanity-commands::tool"] == "known-failure"
    assert "hunter2" not in (tree.prefix / "tree-check/journal.jsonl").read_text()


@pytest.mark.slow
def test_a_hang_or_a_bad_easyconfig_does_not_end_the_run(tree):
    tree.add_script("hangs", f"#!/bin/sh\necho $$ > {tree.prefix}/home/pid; exec sleep 999\n")
    tree.add("exits", more="raise SystemExit\n")
    tree.add("odd", more="sanity_check_paths = 5\n")
    tree.add_script("rest", PASSES)
    checked = tree.check("--timeout", "3")
    assert checked.verdicts == {"exits/1": "passed", "hangs/1": "failed", "odd/1": "incomplete", "rest/1": "passed"}
    assert checked.find_cause("hangs/1")["summary"] == "The command `hangs` of hangs/1 does not end."
    assert not is_alive(int((tree.prefix / "home/pid").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL, None])
def test_a_stopped_run_continues(tree, stop):
    home = tree.prefix / "home"
    tree.add_script("first", f"#!/bin/sh\necho run >> {home}/count\n")
    tree.add_script("second", f"#!/bin/sh\ntouch {home}/waits; until test -e {home}/go; do sleep 0.1; done\n")
    if stop:
        command = [sys.executable, "-m", "easybuild.teststep", "check-tree", ".", "--jobs=1"]
        with subprocess.Popen(command, cwd=tree.prefix, env=tree.site.environment) as process:
            wait_until((home / "waits").exists)
            process.send_signal(stop)
        assert process.returncode == (3 if stop == signal.SIGTERM else -stop)
    else:
        assert tree.check("--max-time=5", "--jobs=1").verdicts == {"first/1": "passed", "second/1": "not-run"}
    (home / "go").touch()
    assert tree.check("--resume").code == 0
    assert (home / "count").read_text() == "run\n"


def add_two_users_of_a_lost_library(tree):
    lost = tree.add_library("lost")
    for name in ("one", "two"):
        tree.add_program(name, "lost")
    lost.unlink()


@pytest.mark.slow
def test_shards_are_merged_into_one_cause(tree):
    add_two_users_of_a_lost_library(tree)
    tree.add("whole")
    for number in (1, 2):
        assert len(tree.check("--shard", f"{number}/2", folder=str(number)).verdicts) == 2
    for shards, missing in ((["1"], ["one/1", "whole/1"]), (["1", "2"], [])):
        assert tree.site.run(["eb-test", "merge", *shards, "--output-dir", "all"]).returncode == 1
        report = json.loads((tree.prefix / "all/report.json").read_text())
        assert [each["name"] for each in report["modules"] if each["verdict"] == "not-run"] == missing
    assert [cause["modules"] for cause in report["causes"]] == [["lost/1", "one/1", "two/1"]]


@pytest.mark.slow
def test_slurm_runs_the_shards(tree, tmp_path):
    add_two_users_of_a_lost_library(tree)
    with two_nodes(tmp_path) as cluster:
        for more in ([], ["--resume"]):
            checked = tree.check("--slurm", 2, "--jobs", 1, *more, before=cluster.prefix)
            assert checked.code == 1, checked.output
            assert checked.find_cause("two/1")["modules"] == ["lost/1", "one/1", "two/1"]


@pytest.mark.slow
def test_reframe_reports_the_causes(tree):
    add_two_users_of_a_lost_library(tree)
    options = ["-S", f"tree={tree.prefix}", "--report-file=reframe.json"]
    done = tree.site.run(["reframe", "-c", TEST_SUITES / "reframe_check.py", *options, "-r"])
    (case,) = json.loads((tree.prefix / "reframe.json").read_text())["runs"][0]["testcases"]
    assert "The library liblost.so.1 is not found. Next: install it again" in case["fail_reason"], done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_shared_library_is_read_once(tree):
    shared = tree.add_library("shared")
    for number in range(6):
        tree.add_program(f"user{number}", "shared", commands=[])
    trace = tree.prefix / "home/trace"
    assert tree.check("--jobs", 4, before=["strace", "-fe", "openat", "-o", str(trace)]).code == 0
    assert trace.read_text().count(str(shared.with_suffix(""))) == 1


@pytest.mark.slow
def test_stock_eb_repairs_what_it_has_built_and_installed_lists_run(site):
    listed = (
        "groups: [{name: a, commands: ['make check', 'grep built ${EBROOTTOY:-.}/bin/result.txt || test -e Makefile']}]"
    )
    site.write("minimal.yml", listed)
    more = "test_step_input = {'minimal': 'minimal.yml'}"
    site.eb(site.easyconfig(more=more), "--test-step-mode=minimal")
    assert check_tree(site, site.folder).code == 0
    assert "No easyconfig files found" not in site.eb("--easystack", "tree-check/rebuild.yml")
    (site.folder / "software/toy/1.0/bin/result.txt").write_text("damaged")
    checked = check_tree(site, site.folder)
    assert checked.list_checks("toy/1.0")["lists::toy minimal"] == "failed"
    os.unlink(site.folder / "minimal.yml")
    site.eb("--easystack", "tree-check/rebuild.yml", "--test-step-mode=minimal")
    assert check_tree(site, site.folder).code == 0
