"""What happens when EasyBuild changes, when a patch fails, and when the patches are switched off."""

import ast
import re
import shutil
from pathlib import Path

import pytest

import easybuild.framework
from easybuild.framework_patches.seams import FEATURES
from test.framework_patches.experimental.easyconfigs import EXPERIMENTAL, FLAG
from test.support.source_release import tiny_release
from test.test_layout import sources

SEAMS = [seam for feature in FEATURES for seam in feature.seams]
OTHER_NAMES = ["EasyBuildOptions", "print_warning", "use_rich", "letter_dir_for", "find_backup_name_candidate"]
LIST = "groups:\n- name: own\n  commands: ['touch \"$EASYBUILD_PREFIX/listed\"']\n"
SITE_DEFAULTS = "[override]\ntest-step-mode = minimal\ntest-step-max-time = 2h\n"
NOT_AVAILABLE = "feature of easybuild-teststep that is not available"


def rename_in_easybuild(site, name):
    """Give the site a copy of EasyBuild in which a name is changed everywhere."""
    copy = site.folder / "changed/easybuild"
    shutil.copytree(Path(easybuild.framework.__file__).parents[1], copy)
    changed = [path for path in copy.rglob("*.py") if name.encode() in path.read_bytes()]
    for path in changed:
        path.write_text(re.sub(rf"\b{name}\b", f"renamed_{name}", path.read_text()))
    for module in list(copy.rglob(f"{name}.py")):
        module.rename(module.with_name(f"renamed_{name}.py"))
    site.environment["PYTHONPATH"] = str(copy.parent)


def test_no_seam_is_a_private_name():
    assert [seam.name for seam in SEAMS if re.search(r"\b_", seam.name)] == []


def test_a_changed_seam_costs_only_the_feature_that_needs_it(site):
    rename_in_easybuild(site, "find_matching_easyconfigs")
    site.write("list.yml", LIST)
    output = site.eb(site.easyconfig(more=EXPERIMENTAL), FLAG, "--test-step-input=list.yml")
    assert "[SUCCESS] toy/.1.0-EXPERIMENTAL" in output
    assert "not available" not in output
    assert (site.folder / "listed").exists()
    refusal = site.eb("--software-name=toy", FLAG, succeeds=False)
    assert f"{NOT_AVAILABLE}: finding experimental easyconfigs with --software-name" in refusal
    assert "tweak.find_matching_easyconfigs is missing" in refusal


def test_without_a_feature_a_sites_default_is_a_warning_and_a_request_is_refused(site):
    rename_in_easybuild(site, "with_build_deps")
    site.environment["EASYBUILD_CONFIGFILES"] = str(site.write("site.cfg", SITE_DEFAULTS))
    assert "The setting test-step-max-time is ignored" in site.eb(site.easyconfig())
    refusal = site.eb(site.easyconfig(), "--rebuild", "--test-step-max-time=1h", succeeds=False)
    assert f"--test-step-max-time needs a {NOT_AVAILABLE}" in refusal
    assert "fake_module_environment no longer takes (self, *, with_build_deps)" in refusal
    refusal = site.eb(site.easyconfig("listed", more="test_step_input = {'basic': 'list.yml'}"), succeeds=False)
    assert f"test_step_input in listed-1.0.eb needs a {NOT_AVAILABLE}" in refusal


@pytest.mark.parametrize("name", ["run_hook", "run_all_steps", "parseoptions"])
def test_an_experimental_easyconfig_is_never_built_unprotected(site, name):
    rename_in_easybuild(site, name)
    refusal = site.eb(site.easyconfig(more=EXPERIMENTAL), succeeds=False)
    assert f"The experimental easyconfig toy-1.0.eb needs a {NOT_AVAILABLE}" in refusal
    assert not list(site.folder.glob("software/*/*"))


def test_pytorch_falls_back_on_the_stock_step_unless_a_mode_is_asked_for(site):
    rename_in_easybuild(site, "get_software_version")  # No seam: our modules only import it.
    easyconfig = tiny_release(site, {"run_test.py": ""})
    assert "PyTorch-2.7.1.eb gets the whole stock test step" in site.eb(easyconfig, "--stop=fetch")
    refusal = site.eb(easyconfig, "--test-step-mode=basic", succeeds=False)
    assert f"Mode basic for PyTorch-2.7.1.eb needs a {NOT_AVAILABLE}: PyTorch's test modes" in refusal


def test_an_error_in_a_patch_stops_only_a_build_that_needs_the_patch(site):
    hooks = site.folder / "home/offline_hooks.py"
    fault = "from easybuild.framework_patches.test_step import running\nrunning.keep_lists_with_patches = None\n"
    hooks.write_text(fault + hooks.read_text())
    done = site.run(site.command(site.easyconfig()))
    assert done.returncode == 0, done.stdout
    assert "eb continues without test-step modes, lists and time limits" in done.stdout
    site.write("list.yml", LIST)
    assert site.run(site.command(site.easyconfig("other"), "--test-step-input=list.yml")).returncode != 0


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({seam.name.rpartition(".")[2] for seam in SEAMS}.union(OTHER_NAMES)))
def test_any_seam_may_go(site, name):
    rename_in_easybuild(site, name)
    # Without that function, nothing can hide our settings from stock EasyBuild.
    if name != "parseconfigfiles":
        site.environment["EASYBUILD_CONFIGFILES"] = str(site.write("site.cfg", SITE_DEFAULTS))
    plain = site.run(site.command(site.easyconfig("plain")))  # It may warn that it goes on without a feature.
    assert plain.returncode == 0, plain.stdout
    assert "Traceback" not in plain.stdout
    site.write("list.yml", LIST)
    done = site.run(site.command(site.easyconfig(more=EXPERIMENTAL), FLAG, "--test-step-input=toy:list.yml"))
    if done.returncode:
        assert "not available" in done.stdout
        assert "Traceback" not in done.stdout
    else:
        assert "[SUCCESS] toy/.1.0-EXPERIMENTAL" in done.stdout
        assert (site.folder / "listed").exists()


def test_switched_off_eb_is_stock_even_with_the_sites_settings(site):
    site.environment.update(
        TESTSTEP_DISABLE="1",
        EASYBUILD_CONFIGFILES=str(site.write("site.cfg", SITE_DEFAULTS)),
        EASYBUILD_TEST_STEP_KEEP_PATH="kept",
    )
    output = site.eb(tiny_release(site, {"run_test.py": ""}), "-x")
    assert "because $TESTSTEP_DISABLE is set: test-step-keep-path, test-step-max-time, test-step-mode" in output
    assert "test step mode" not in output
    assert "--test-step-mode cannot be used" in site.eb("--test-step-mode=basic", succeeds=False)


def test_starting_imports_no_easyblock_and_no_engine(site):
    loaded = "import atexit, sys; atexit.register(lambda: print(sorted(sys.modules)))"
    start = "from easybuild.main import main_with_hooks; main_with_hooks(['--show-config'])"
    done = site.run([site.python, "-c", f"{loaded}; {start}"])
    assert done.returncode == 0, done.stdout
    assert not re.findall(r"easybuild.easyblocks.(?:p|generic)\.\w+|easybuild.teststep.(?:run|planning)", done.stdout)


def test_a_program_that_imports_main_after_the_configuration_gets_every_check(site):
    script = (
        "import sys; from easybuild.tools.options import set_up_configuration; set_up_configuration(args=[])\n"
        "from easybuild.main import main_with_hooks; main_with_hooks(sys.argv[1:])"
    )
    done = site.run([site.python, "-c", script, site.easyconfig(more=EXPERIMENTAL)])
    assert done.returncode != 0, done.stdout
    assert f"Add {FLAG}" in done.stdout, done.stdout
    assert not (site.folder / "software").exists()


def test_easybuild_is_altered_through_the_table_alone():
    """Outside the table's `wrap`, nothing assigns to a name of an imported module, and only hooks are added."""
    assigned = set()
    for path in sources("."):
        tree = ast.parse(Path(path).read_text())
        imported = {
            alias.asname or alias.name
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom)
            and re.match(r"easybuild\.(framework\b|tools|easyblocks)", node.module or "")
            for alias in node.names
        }
        stores = (
            node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        )
        assigned |= {ast.unparse(node) for node in stores if ast.unparse(node.value) in imported}
    hooks = ("runs_test_lists", "default_test_list", "check_test_list", "test_step_plan", "make_keeper")
    assert assigned == {f"EasyBlock.{name}" for name in hooks}
