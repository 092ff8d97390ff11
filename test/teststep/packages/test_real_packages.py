"""Slices of real packages' suites get the same outcomes and the same verdict from us as from their own runner."""

import json
import shutil
import subprocess
import sys

import pytest

from test.support import installations, plain_runs
from test.support.standin import eb_test

pytestmark = pytest.mark.slow

REQUIREMENTS = [
    "pytest==8.4.2", "pytest-subtests==0.15.0", "hypothesis==6.141.1", "numpy==2.2.6", "scipy==1.15.3", "wheel",
    "Bottleneck==1.5.0", "numexpr==2.11.0", "pandas==2.3.0", "sympy==1.14.0", "mpmath==1.3.0", "scikit-learn==1.7.0",
    "h5py==3.14.0", "xarray==2025.7.1", "lxml==6.0.0", "networkx==3.5", "toolz==1.0.0", "joblib==1.5.1",
    "PyWavelets==1.8.0", "shapely==2.1.1", "simplejson==3.20.1", "zope.interface==7.2", "pytest-mpi",
]  # fmt: skip
UNDER_PYTEST = {
    "bottleneck": ["tests/memory_test.py", "tests/scalar_input_test.py"],
    "numexpr": ["tests/test_numexpr.py"],
    "pandas": ["tests/io/test_clipboard.py", "tests/tslibs/test_ccalendar.py"],
    "sympy": ["utilities/tests/test_xxe.py", "core/tests/test_rules.py", "core/tests/test_basic.py"],
    "mpmath": ["tests/test_bitwise.py", "tests/test_interval.py"],
    "sklearn": ["tests/test_dummy.py", "tests/test_init.py"],
    "h5py": ["tests/test_attrs.py", "tests/test_file.py"],
    "xarray": ["tests/test_utils.py", "tests/test_options.py"],
    "networkx": ["classes/tests/test_graph.py", "utils/tests/test_config.py"],
    "toolz": ["tests/test_curried.py", "tests/test_inspect_args.py", "tests/test_tlz.py"],
    "joblib": ["test/test_hashing.py", "test/test_disk.py"],
    "pywt": ["tests/test_dwt_idwt.py", "tests/test_concurrent.py"],
    "shapely": ["tests/test_measurement.py", "tests/test_creation.py"],
}
UNDER_UNITTEST = {
    "simplejson": ["tests/test_decode.py", "tests/test_speedups.py"],
    "zope.interface": ["tests/test_adapter.py", "tests/test_odd_declarations.py"],
}


@pytest.fixture(scope="module")
def installation():
    def install(prefix):
        subprocess.run([installations.python311(), "-m", "venv", prefix], check=True)
        installations.pip(prefix / "bin/python", "install", *REQUIREMENTS)

    return installations.Installation(installations.fetch_once("real-packages", install))


def run_ours(installation, folder, suite, files, *more):
    (folder / "list.yml").write_text(json.dumps({"suite": suite, "groups": [{"name": "slice", "tests": files}]}))
    options = ["--input=list.yml", "--python", installation.python, "--output-dir=out", "--no-experiments", *more]
    return eb_test("run-test-suite", *options, directory=folder / "out", cwd=folder)


@pytest.mark.parametrize("package", UNDER_PYTEST)
def test_same_as_pytest(installation, tmp_path, package):
    root, files = installation.site_packages / package, UNDER_PYTEST[package]
    settings = next((path for path in [root / "pyproject.toml"] if path.exists()), "/dev/null")
    options = ["-c", settings, f"--rootdir={root}", f"--confcutdir={root}", "--capture=no"]
    options += ["-o", "addopts="] if package == "pandas" else []  # It would write a JUnit file.
    plain = plain_runs.run_pytest(installation.python, tmp_path, *options, *(root / file for file in files))
    assert plain.outcomes, plain.output
    done = run_ours(installation, tmp_path, {"package": package}, files)
    assert plain_runs.comparable(done) == plain.outcomes
    assert done.code == plain.code, done.output


def by_unittest_id(done, package):
    outcomes = {}
    for test_id, outcome in plain_runs.comparable(done).items():
        file, *names = test_id.split("::")
        module = f"{package}.{file.removesuffix('.py').replace('/', '.')}"
        outcomes[".".join([module, *names]) if names[1:] else names[0]] = outcome
    return outcomes


@pytest.mark.parametrize("package", UNDER_UNITTEST)
def test_same_as_unittest(installation, tmp_path, package):
    files = UNDER_UNITTEST[package]
    modules = [f"{package}.{file.removesuffix('.py').replace('/', '.')}" for file in files]
    plain = plain_runs.run_unittest(installation.python, tmp_path, *modules)
    assert plain.outcomes, plain.output
    done = run_ours(installation, tmp_path, {"package": package, "runner": "unittest"}, files)
    assert by_unittest_id(done, package) == plain.outcomes
    assert done.code == plain.code, done.output


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
def test_lxml_from_its_sources(installation, tmp_path, runner):
    def download(folder):
        arguments = ["download", "--no-deps", "--no-binary=lxml", "--dest", folder, "lxml==6.0.0"]
        installations.pip(sys.executable, *arguments)

    shutil.unpack_archive(installations.fetch_once("lxml-sources", download) / "lxml-6.0.0.tar.gz", tmp_path)
    sources, suite = tmp_path / "lxml-6.0.0", {"package": "lxml", "runner": runner, "folder": "src/lxml/tests"}
    # Only its test_suite() leaves out the abstract class of test_io.
    files = ["test_dtd", "test_io"] if runner == "unittest" else ["test_dtd"]
    healthy = run_ours(installation, tmp_path, suite, files, "--test-dir", sources)
    assert healthy.code == 0, healthy.output
    with open(sources / "doc/validation.txt", "a") as guide:
        guide.write("\n\n>>> 1 + 1\n3\n")
    assert run_ours(installation, tmp_path, suite, files, "--test-dir", sources).report["counts"]["failed"] == 1
