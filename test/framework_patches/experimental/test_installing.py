"""Experimental easyconfigs under the real `eb`: what is installed where."""

import re

import pytest

from easybuild.teststep.paths import EXPERIMENTAL_EASYCONFIGS
from test.framework_patches.experimental.easyconfigs import EXPERIMENTAL, FLAG, MATURE_FOLDER, ON_LIB, RepositorySite

slow = pytest.mark.slow
BOTH = ["app/1.0-EXPERIMENTAL", "lib/1.0-EXPERIMENTAL"]


@pytest.fixture
def site(tmp_path):
    return RepositorySite(tmp_path / "site")


def planned(output):
    return re.findall(r"\* \[(.)\] .*\(module: (.*)\)", output)


SETUPS = [
    (tool, syntax, is_hierarchy)
    for tool, syntax in (("Lmod", "Lua"), ("Lmod", "Tcl"), ("Environment Modules", "Tcl"))
    for is_hierarchy in (False, True)
]


def every_setup(*quick):
    setups = [pytest.param(*each, marks=() if each in quick else slow) for each in SETUPS]
    return pytest.mark.parametrize(("tool", "syntax", "is_hierarchy"), setups)


def set_up(site, tool, syntax, is_hierarchy):
    site.environment["EASYBUILD_MODULE_SYNTAX"] = syntax
    if tool != "Lmod":
        site.use_environment_modules()
    if is_hierarchy:
        site.use_hierarchy()
    site.add_toolchains()
    site.add("lib", EXPERIMENTAL, toolchain="GCCcore")


@every_setup(("Lmod", "Tcl", True))
def test_life_of_an_installation(site, tool, syntax, is_hierarchy):
    set_up(site, tool, syntax, is_hierarchy)
    site.add("app", EXPERIMENTAL + ON_LIB, toolchain="GCC")
    lib, app = ("lib/1.0", "app/1.0") if is_hierarchy else ("lib/1.0-GCCcore-12.3.0", "app/1.0-GCC-12.3.0")
    hidden_lib, hidden_app = (name.replace("/", "/.") + "-EXPERIMENTAL" for name in (lib, app))
    named = ["app-1.0-GCC-12.3.0.eb", FLAG]

    missing = site.eb(*named, "--missing")
    assert f"{hidden_lib} (lib-" in missing and f"{hidden_app} (app-" in missing
    assert "not made the default" in site.eb(*named, "--robot", "--set-default-module")
    directories = ["app/1.0-GCC-12.3.0-EXPERIMENTAL", "lib/1.0-GCCcore-12.3.0-EXPERIMENTAL"]
    assert site.installed() == ["GCC/12.3.0", "GCCcore/12.3.0", *directories]
    assert [state for state, _ in planned(site.eb(*named, "--robot", "--dry-run"))] == ["x"] * 4

    (module,) = (site.folder / "modules/all").rglob("app/*")
    assert module.name == hidden_app.removeprefix("app/") + (".lua" if syntax == "Lua" else "")
    text = module.read_text()
    module.unlink()
    site.eb(*named, "--module-only")
    assert module.read_text() == text
    level = "Compiler/GCC/12.3.0/" if is_hierarchy else ""
    assert f"[SUCCESS] {level}{hidden_app}" in site.eb(*named, "--sanity-check-only")

    def shell(script):
        return site.shell(f"module load GCC/12.3.0; {script}")

    loaded = shell(f"module load {hidden_app}; echo $EBROOTAPP $EBROOTLIB $EBVERSIONAPP")
    assert " ".join(f"{site.folder}/software/{name}" for name in directories) + " 1.0\n" in loaded
    assert "app 1.0 is EXPERIMENTAL" in loaded
    assert "app 1.0 is EXPERIMENTAL" in shell(f"module help {hidden_app}")
    assert "EXPERIMENTAL" not in shell("module avail")
    for name in ("app", app, "app/1"):
        assert "root=." in shell(f"module load {name}; echo root=$EBROOTAPP.")


@every_setup()
def test_jobs_easystacks_and_tweaks_agree_on_the_names(site, tool, syntax, is_hierarchy):
    set_up(site, tool, syntax, is_hierarchy)
    site.use_mock_slurm()
    name = site.add("app", ON_LIB, toolchain="GCC").name
    options = [FLAG, "--robot", "--try-amend=experimental=True"]
    assert FLAG in site.refusal(name, "--robot", "--job")
    site.eb(name, *options, "--job")
    done = site.run(["bash", "queue"])
    assert done.returncode == 0, done.stdout
    assert "No missing modules" in site.eb(name, *options, "--missing")
    installed, modules = site.installed(), sorted(site.folder.glob("modules/**/.*EXPERIMENTAL*"))
    assert installed[2:] == ["app/1.0-GCC-12.3.0-EXPERIMENTAL", "lib/1.0-GCCcore-12.3.0-EXPERIMENTAL"]

    stack = site.write("stack.yml", f"easyconfigs:\n  - {name}:\n      options: {{try-amend: experimental=True}}\n")
    assert "is already installed" in site.eb("--easystack", stack, FLAG, "--robot")
    result = site.folder / "software" / installed[2] / "bin/result.txt"
    result.unlink()
    site.eb("--easystack", stack, FLAG, "--robot", "--rebuild")
    assert result.exists()
    assert site.installed() == installed
    assert sorted(site.folder.glob("modules/**/.*EXPERIMENTAL*")) == modules

    site.eb(name, *options, "--try-software-version=2.0")
    module = f"app/.2.0{'' if is_hierarchy else '-GCC-12.3.0'}-EXPERIMENTAL"
    loaded = site.shell(f"module load GCC/12.3.0; module load {module}; echo $EBROOTAPP $EBROOTLIB")
    assert f"software/app/2.0-GCC-12.3.0-EXPERIMENTAL {site.folder}/software/{installed[3]}\n" in loaded


@pytest.mark.parametrize("tool", ["Lmod", pytest.param("Environment Modules", marks=slow)])
def test_both_builds_live_side_by_side(site, tool):
    if tool != "Lmod":
        site.use_environment_modules()
    site.environment.update(EASYBUILD_DISABLE_CLEANUP_BUILDDIR="1", EASYBUILD_SET_DEFAULT_MODULE="1")
    paths = {}
    for kind, more in (("mature", ""), ("experimental", EXPERIMENTAL)):
        paths[kind] = site.add("lib", more + "patches = [('note.txt', '.')]")
        paths[kind].with_name("note.txt").write_text(kind)

    def lock(directory):
        path = site.folder / "software/.locks" / (f"{site.folder}/software/{directory}".replace("/", "_") + ".lock")
        path.mkdir(parents=True)
        return path

    site.eb(paths["mature"])
    mature, locked = site.written(), lock("lib/1.0")
    site.eb(paths["experimental"], FLAG)
    site.eb(paths["experimental"], FLAG, "--rebuild")
    locked.rmdir()
    experimental = dict(site.written().items() - mature.items())
    assert mature.items() < site.written().items()
    assert {name.split("/")[0] for name in experimental} == {"software", "modules", "build", "ebfiles_repo"}
    assert all("experimental" in name.lower() for name in experimental)
    assert (site.folder / "ebfiles_repo/experimental/lib/note.txt").read_text() == "experimental"

    lock("lib/1.0-EXPERIMENTAL")
    assert re.search("Lock .*EXPERIMENTAL.lock already exists", site.refusal(paths["experimental"], FLAG, "--rebuild"))
    site.eb(paths["mature"], "--rebuild")
    assert experimental.items() < site.written().items()
    assert site.shell("module load lib; echo $EBROOTLIB") == f"{site.folder}/software/lib/1.0\n"


def test_a_promotion_during_the_build_leaves_the_mature_archive_alone(site):
    path = site.add("lib", EXPERIMENTAL)
    path.write_text(f"""{path.read_text()}postinstallcmds = ["sed -i /^experimental/d {path}"]\n""")
    site.eb(path, FLAG)
    assert [name for name in site.written() if name.startswith("ebfiles")] == [
        "ebfiles_repo/experimental/lib/lib-1.0.eb"
    ]


@slow
def test_an_easyconfig_that_vanishes_during_the_build_causes_no_crash(site):
    lib = site.add("lib", EXPERIMENTAL)
    app = site.add("app", f"{EXPERIMENTAL}{ON_LIB}prebuildopts = 'rm -f {lib} && '\nbuildopts = ['', '']")
    site.eb(app, FLAG, "--robot")
    assert "lib/.1.0-EXPERIMENTAL" in (site.folder / "modules/all/app/.1.0-EXPERIMENTAL.lua").read_text()
    installed = site.folder / "software/app/1.0-EXPERIMENTAL/easybuild/app-1.0.eb"
    assert "it does not exist" in site.eb(installed, FLAG, "--rebuild", succeeds=False)


def test_search_finds_the_folders_with_the_flag_and_mentions_them_without(site):
    path = site.add("PyTorch", EXPERIMENTAL, easyblock="Bundle")
    found = site.eb("--search", "PyTorch", FLAG)
    assert str(path) in found and f"{EXPERIMENTAL_EASYCONFIGS}/p/PyTorch/PyTorch-2.13.0.eb" in found
    unfound = site.eb("--search", "PyTorch-1.0", succeeds=False)
    assert str(path) not in unfound and f"1 matching experimental easyconfig(s) found, use {FLAG}" in unfound


def test_a_mature_easyconfig_wins_wherever_it_lies(site):
    site.add("lib", EXPERIMENTAL)
    site.add("lib", EXPERIMENTAL, folder="first")
    site.add("lib")
    site.add("app", ON_LIB)
    robot = f"--robot={site.folder / 'first'}:{site.folder / MATURE_FOLDER}"
    assert planned(site.eb("app-1.0.eb", robot, FLAG, "-D")) == [(" ", "lib/1.0"), (" ", "app/1.0")]
    assert planned(site.eb("lib-1.0.eb", robot, "-D")) == [(" ", "lib/1.0")]
    assert planned(site.eb("--software=lib,1.0", robot, FLAG, "-D")) == [(" ", "lib/1.0")]


@pytest.mark.parametrize("has_mature_file", [False, True])
def test_a_dependency_may_be_given_only_on_the_command_line(site, has_mature_file):
    if has_mature_file:
        site.add("lib")
    paths = [site.add(name, EXPERIMENTAL + more, "elsewhere") for name, more in (("app", ON_LIB), ("lib", ""))]
    site.eb(*paths, FLAG, "--robot")
    assert site.installed() == BOTH
    assert "lib/.1.0-EXPERIMENTAL" in (site.folder / "modules/all/app/.1.0-EXPERIMENTAL.lua").read_text()


@slow
def test_an_installed_dependency_needs_no_easyconfig(site):
    lib, app = site.add("lib", EXPERIMENTAL), site.add("app", ON_LIB)
    site.eb(lib, FLAG)
    lib.unlink()
    assert "depends on the module lib/.1.0-EXPERIMENTAL" in site.refusal(app, "--robot")
    site.eb(app, "--robot", FLAG, "--try-amend=experimental=True")
    assert site.installed() == BOTH
    # With a mature module, an experimental file that is not searched changes nothing either.
    site.eb(site.add("lib", folder="elsewhere"))
    site.add("lib", EXPERIMENTAL)
    site.eb(app, "--robot")
    assert "EXPERIMENTAL" not in (site.folder / "modules/all/app/1.0.lua").read_text()


@slow
def test_try_amend_makes_a_chain_of_dependents_experimental(site):
    site.add("lib", EXPERIMENTAL)
    middle = site.add("middle", ON_LIB)
    site.add("app", "dependencies = [('middle', '1.0')]")
    options = ["--robot", FLAG, "--try-amend=experimental=True"]
    assert f"{middle} depends on" in site.refusal("app-1.0.eb", *options)
    site.eb("app-1.0.eb", "middle-1.0.eb", *options)
    assert site.installed() == [*BOTH, "middle/1.0-EXPERIMENTAL"]


@slow
def test_other_try_options_keep_it_experimental(site):
    site.add_toolchains()
    site.add("lib", EXPERIMENTAL, toolchain="GCCcore")
    site.add("app", EXPERIMENTAL + ON_LIB, toolchain="GCCcore")
    site.write(f"{MATURE_FOLDER}/GCCcore-13.2.0.eb", site.add("GCCcore", "", "x", "13.2.0", None, "Bundle").read_text())
    options = ["app-1.0-GCCcore-12.3.0.eb", FLAG, "--robot", "-D"]
    assert planned(site.eb(*options, "--try-software-version=2.0"))[-1] == (" ", "app/.2.0-GCCcore-12.3.0-EXPERIMENTAL")
    modules = [module for _, module in planned(site.eb(*options, "--try-toolchain-version=13.2.0"))]
    assert modules == ["GCCcore/13.2.0", *(f"{name}/.1.0-GCCcore-13.2.0-EXPERIMENTAL" for name in ("lib", "app"))]


@slow
def test_other_ways_to_hide_a_module_add_no_second_dot(site):
    site.add("lib", EXPERIMENTAL + "hidden = True")
    site.add("app", EXPERIMENTAL + ON_LIB + "hiddendependencies = [('lib', '1.0')]")
    site.eb("app-1.0.eb", FLAG, "--robot", "--hidden", "--hide-deps=lib", "--disable-fixed-installdir-naming-scheme")
    assert site.installed() == BOTH
    assert [path.name for path in site.folder.glob("modules/all/*/*")] == [".1.0-EXPERIMENTAL.lua"] * 2


def test_jobs_get_the_flag_and_wait_for_each_other(site):
    site.use_mock_slurm()
    site.add("lib", EXPERIMENTAL)
    site.add("app", ON_LIB)
    site.eb("app-1.0.eb", FLAG, "--robot", "--job", "--try-amend=experimental=True")
    assert "afterok:1" in (site.folder / "submitted").read_text().splitlines()[1]
    done = site.run(["bash", "queue"])
    assert done.returncode == 0, done.stdout
    assert site.installed() == BOTH


def test_an_easystack_entry_has_its_own_flag(site):
    site.add("lib", EXPERIMENTAL)
    site.add("app", ON_LIB)
    stack = """\
    easyconfigs:
      - app-1.0.eb:
          options: {use-experimental-easyconfigs: true, robot: true, try-amend: experimental=True}
      - app-1.0.eb
    """
    output = site.eb("--easystack", site.write("stack.yml", stack), succeeds=False)
    assert site.installed() == BOTH
    assert "must be experimental too" in output and FLAG in output
