"""The shipped lists of NumPy, SciPy and torchvision on real installations, healthy and broken."""

import shutil
import subprocess
import sys

import pytest

from test.faults.copies import compiled, stand_in
from test.support import installations
from test.support.standin import eb_test

slow = pytest.mark.slow
ON_TWO_VERSIONS = pytest.mark.parametrize(
    ("software", "environment"),
    [(software, environment) for software in ("numpy", "scipy") for environment in ("scipy-1.11", "scipy-1.16")],
)
NUMPY_BUNDLE = """
dependencies = [('Python', '3.11'), ('OpenBLAS', '0.3')]
exts_list = [('numpy', '2.3.1', {
    'checksums': ['1ec9ae20a4226da374362cca3c62cd753faf2f951440b0e3b98e93c235441d2b'],
    # The installation reuses what was compiled for the test installation.
    'installopts': '-Cbuild-dir=build -Csetup-args=-Dcpu-dispatch=none',
})]
sanity_check_pip_list = False
"""
MESON_PROJECT = """
project('scipy')
python = import('python').find_installation()
python.install_sources('__init__.py', 'test_a.py', subdir: 'scipy')
"""


def run(software, python, out, *more, **variables):
    options = ["--software", software, "--python", python, "--output-dir", out, *(more or ["--mode=minimal"])]
    return eb_test("run-test-suite", *options, directory=out, **variables)


def spoiled_blas(software, installation):
    """Return variables that make one element of each double-precision matrix product 0.1% too large."""
    if software == "numpy":
        return {"LD_PRELOAD": str(stand_in("WRONG_CBLAS_PRODUCT"))}
    (library,) = installation.site_packages.glob("scipy.libs/*openblas*")
    routine = "scipy_dgemm_" if "scipy_" in library.name else "dgemm_"
    source = f'#include "routines.h"\nWRITING("{library}", {routine}, double, a11, INTEGER(a2) > 0 && INTEGER(a3) > 0)'
    return {"LD_PRELOAD": str(compiled(source, "-ldl")), "FAULT_ROUTINE": routine}


@slow
@ON_TWO_VERSIONS
def test_minimal_passes_and_fails_on_a_spoiled_blas(software, environment, tmp_path):
    installation = installations.conda(environment)
    done = run(software, installation.python, tmp_path / "healthy")
    assert done.code == 0, done.output
    assert done.report["warnings"] == [], done.output
    done = run(software, installation.python, tmp_path / "spoiled", **spoiled_blas(software, installation))
    assert done.code == 1
    assert done.outcomes["checks/test_blas.py::test_matrix_products_are_exact[float64]"] == "failed"
    assert any("BLAS" in cause["summary"] for cause in done.report["causes"]), done.output


def test_numpy_with_its_own_tests_and_ours(reference, tmp_path):
    tests = ["--only=checks/test_blas::test_matrix_products_are_exact", "--only=numpy/linalg/tests/test_regression.py"]
    done = run("numpy", reference.python, tmp_path, *tests, "--no-experiments", **spoiled_blas("numpy", reference))
    assert done.code == 1, done.output
    assert done.report["causes"][0]["summary"] == "BLAS gives wrong results.", done.output
    assert done.report["causes"][0]["tests"] == ["checks/test_blas.py::test_matrix_products_are_exact[float64]"]
    assert done.report["counts"]["passed"] > 10


def test_torchvision_passes(tmp_path):
    done = run("torchvision", installations.conda("torchvision").python, tmp_path)
    assert done.code == 0, done.output
    assert done.report["counts"]["passed"] > 30, done.output


@slow
@pytest.mark.parametrize(("library", "cause"), [("_C.so", "compiled library"), ("image.so", "image library")])
def test_torchvision_without_a_library_fails(library, cause, tmp_path):
    installation = installations.conda("torchvision")
    shutil.copytree(installation.site_packages / "torchvision", tmp_path / "torchvision")
    (tmp_path / "torchvision" / library).write_text("")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {installation.python} "$@"')
    python.chmod(0o755)
    done = run("torchvision", python, tmp_path / "out")
    assert done.code == 1, done.output
    assert cause in done.report["causes"][0]["summary"], done.output


@slow
def test_a_fourth_package_from_a_few_lines(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    installations.pip(tmp_path / "venv/bin/python", "install", "networkx==3.5")
    (tmp_path / "list.yml").write_text("suite: {package: networkx}\ngroups: [{name: all, tests: [classes/, utils/]}]")
    options = ["--python", tmp_path / "venv/bin/python", "--input=list.yml", "--output-dir=out"]
    done = eb_test("run-test-suite", *options, cwd=tmp_path, directory=tmp_path / "out")
    assert done.code == 0, done.output
    assert done.report["counts"]["passed"] > 1000, done.output


@pytest.fixture
def build_site(site):
    prefix = installations.conda("numpy-build").prefix
    for name, version in (("Python", "3.11"), ("OpenBLAS", "0.3"), ("Meson", "1"), ("Ninja", "1")):
        lines = [f'setenv("EBROOT{name.upper()}", "{prefix}")', f'setenv("EBVERSION{name.upper()}", "{version}")']
        paths = {"PATH": "bin", "LD_LIBRARY_PATH": "lib", "PKG_CONFIG_PATH": "lib/pkgconfig"}
        lines += (f'prepend_path("{variable}", "{prefix}/{folder}")' for variable, folder in paths.items())
        site.write(f"modules/all/{name}/{version}.lua", "\n".join(lines))
    site.environment["EASYBUILD_DISABLE_RPATH"] = "1"
    return site


@slow
def test_numpy_is_built_from_its_sdist_as_an_extension(build_site):
    bundle = build_site.easyconfig("SciPy-bundle", easyblock="PythonBundle", more=NUMPY_BUNDLE)
    output = build_site.eb(bundle, "--test-step-mode=minimal")
    assert "Tests of numpy: mode minimal, verdict passed" in output
    assert build_site.report()["counts"]["passed"] > 5000
    assert (build_site.folder / "modules/all/SciPy-bundle/1.0.lua").exists()


@slow
def test_scipys_easyblock_gets_a_test_installation_from_meson(build_site):
    site = build_site
    site.write("scipy-1.16.0/meson.build", MESON_PROJECT)
    site.write("scipy-1.16.0/meson_options.txt", "option('blas', type: 'string')\noption('lapack', type: 'string')")
    site.write("scipy-1.16.0/__init__.py", "__version__ = '1.16.0'")
    site.write("scipy-1.16.0/test_a.py", "def test_x(): pass")
    shutil.make_archive(site.folder / "sources/scipy-1.16.0", "gztar", site.folder, "scipy-1.16.0")
    # The system's toolchain has no LAPACK to name.
    hooks = site.write(
        "hooks.py", "def pre_single_extension_hook(ext):\n  ext.toolchain.lapack_family = lambda: 'OpenBLAS'"
    )
    site.write("list.yml", "suite: {preload: [scipy]}\ngroups: [{name: a, tests: [test_a]}]")
    more = "builddependencies = [('Meson', '1'), ('Ninja', '1')]\ndependencies = [('Python', '3.11')]\n"
    more += "exts_list = [('scipy', '1.16.0', {})]"
    bundle = site.easyconfig("bundle", easyblock="PythonBundle", more=more)
    site.eb(bundle, "--test-step-input=scipy:list.yml", f"--hooks={hooks}", "--skip-sanity-check")
    assert site.report()["counts"] == {"passed": 1}
    assert site.report()["installation"]["location"].startswith(f"{site.folder}/tmp/")
    assert list(site.folder.glob("software/bundle/1.0/lib/*/site-packages/scipy/test_a.py"))
