"""Experimental easyconfigs under the real `eb`: what is refused, with nothing written."""

import pytest

from easybuild.teststep.paths import EXPERIMENTAL_EASYCONFIGS
from test.framework_patches.experimental.easyconfigs import EXPERIMENTAL, FLAG, MATURE_FOLDER, ON_LIB, RepositorySite

slow = pytest.mark.slow


@pytest.fixture
def site(tmp_path):
    return RepositorySite(tmp_path / "site")


def test_a_named_easyconfig_needs_the_flag(site):
    path = site.add("lib", EXPERIMENTAL)
    assert f"{path} is an experimental easyconfig. Add {FLAG}" in site.refusal(path)
    assert f"{path} is an experimental easyconfig. Add {FLAG}" in site.refusal("--software=lib,1.0")
    shipped = EXPERIMENTAL_EASYCONFIGS / "p/PyTorch/PyTorch-2.13.0.eb"
    assert f"{shipped} is an experimental easyconfig. Add {FLAG}" in site.refusal(shipped.name)
    assert FLAG in site.refusal(site.add("app"), "--try-amend=experimental=True")


@pytest.mark.parametrize(
    ("folder", "is_hierarchy"),
    [
        (None, False),
        (None, True),
        pytest.param(MATURE_FOLDER, False, marks=slow),
        pytest.param(MATURE_FOLDER, True, marks=slow),
    ],
)
def test_an_easyconfig_that_the_robot_finds_needs_the_flag(site, folder, is_hierarchy):
    if is_hierarchy:
        site.use_hierarchy()
    site.add_toolchains()
    lib = site.add("lib", EXPERIMENTAL, folder, toolchain="GCCcore")
    middle = site.add("middle", ON_LIB, toolchain="GCC")
    app = site.add("app", "dependencies = [('middle', '1.0')]", toolchain="GCC")
    output = site.refusal(app, "--robot")
    assert f"{middle} depends on {lib}" in output and FLAG in output


@pytest.mark.parametrize("kind", ["dependencies", pytest.param("builddependencies", marks=slow)])
def test_a_dependent_must_be_experimental_too(site, kind):
    lib, app = site.add("lib", EXPERIMENTAL), site.add("app", f"{kind} = [('lib', '1.0')]")
    output = site.refusal(app, FLAG)
    assert f"{app} depends on {lib}" in output and "--try-amend=experimental=True" in output


@pytest.mark.parametrize(
    ("name", "details", "options", "said"),
    [
        ("GCCcore", {}, [], "it is a toolchain"),
        ("OpenMPI", {"kind": "mpi", "toolchain": "GCC"}, ["--module-naming-scheme=HierarchicalMNS"], "hierarchy"),
        ("alias", {"easyblock": "ModuleRC"}, [], ".modulerc"),
        ("lib", {}, ["--bwrap", "--experimental"], "--bwrap cannot handle that"),
        pytest.param("lib", {}, ["--containerize", "--experimental"], "--containerize cannot handle", marks=slow),
    ],
)
def test_what_cannot_be_kept_apart_is_refused(site, name, details, options, said):
    site.add_toolchains()
    assert said in site.refusal(site.add(name, EXPERIMENTAL, **details), FLAG, *options)
    assert not (site.folder / "bwrap").exists()


@slow
def test_packaging_is_refused(site):
    # EasyBuild first looks for the programs, which are never run.
    for name in ("fpm", "rpmbuild"):
        site.write(f"bin/{name}", "#!/bin/sh\nexit 1\n").chmod(0o755)
    site.environment["PATH"] += f":{site.folder / 'bin'}"
    assert "--package cannot handle that" in site.refusal(site.add("lib", EXPERIMENTAL), FLAG, "--package")


def test_the_parameter_must_be_plain(site):
    path = site.add("lib")
    assert "must be True or False, not 'yes'" in site.refusal(path, FLAG, "--try-amend=experimental=yes")
    hooks = site.write("hooks.py", "def parse_hook(ec):\n    ec['experimental'] = ec.name == 'lib'\n")
    output = site.refusal(site.add("app", ON_LIB), FLAG, "--robot", f"--hooks={hooks}")
    assert f"{path}: experimental is set by a hook" in output


@pytest.mark.parametrize("is_only_installed", [False, pytest.param(True, marks=slow)])
def test_jobs_that_would_pick_other_dependencies_are_refused(site, is_only_installed):
    site.use_mock_slurm()
    mature = lib = site.add("lib", folder="elsewhere" if is_only_installed else None)
    if is_only_installed:
        site.eb(lib)
        mature = "lib/1.0"
    site.add("app", ON_LIB)
    output = site.refusal(lib, "app-1.0.eb", FLAG, "--job", "--try-amend=experimental=True")
    assert f"would be built on the mature {mature}" in output
    assert not (site.folder / "queue").exists()


def test_an_easystack_is_refused_before_its_first_entry_is_built(site):
    site.add("app")
    lib = site.add("lib", EXPERIMENTAL)
    output = site.refusal("--easystack", site.write("stack.yml", "easyconfigs:\n  - app-1.0\n  - lib-1.0.eb\n"))
    assert f"{lib} is an experimental easyconfig. Add {FLAG}" in output


def test_checking_or_editing_the_file_needs_no_flag(site):
    site.add("lib", EXPERIMENTAL)
    path = site.add("app", EXPERIMENTAL + ON_LIB)
    site.eb(path, "--inject-checksums")
    assert "checksums" in path.read_text()
    assert "All SHA256 checksums checks PASSed" in site.eb(path, "--check-contrib")
