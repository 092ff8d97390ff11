"""The installation is what its environment, module or wrapper sets up, whatever the caller's shell brings."""

import json
import subprocess
import sys
import sysconfig

import pytest

from test.support.standin import eb_pytorch

NOTES_VARIABLES = "import json\ndef test_x(): note(json.dumps(dict(os.environ)))"
SETTINGS = {
    "EXPECTTEST_ACCEPT": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "OMP_THREAD_LIMIT": "1",
    "OMP_DYNAMIC": "true",
    "PYTORCH_TESTING_DEVICE_ONLY_FOR": "cuda",
    "PYTEST_ADDOPTS": "-k nothing",
}


@pytest.fixture
def venv(suite):
    """Make a virtual environment without torch the stand-in's Python. Return its site-packages."""
    suite.write("test_a.py", NOTES_VARIABLES)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", suite.folder / "venv"])
    suite.python = suite.folder / "venv/bin/python"
    return next(suite.folder.glob("venv/lib/*/site-packages"))


@pytest.fixture
def with_module(suite, site):
    """Run with a module that brings the stand-in's torch, and these lines."""

    def run(*lines, **variables):
        suite.write("test_a.py", NOTES_VARIABLES)
        (suite.folder / "modules").mkdir(exist_ok=True)
        text = "\n".join([f'prepend_path("PYTHONPATH", "{suite.folder}/tested")', *lines])
        (suite.folder / "modules/torch.lua").write_text(text)
        arguments = ["--module", "torch", "--test-dir", suite.tests, "--only", "test_a", "--output-dir", suite.out]
        modules = {"LMOD_CMD": site.environment["LMOD_CMD"], "MODULEPATH": str(suite.folder / "modules")}
        return eb_pytorch("run-test-suite", *arguments, directory=suite.out, **modules, **variables)

    return run


def test_the_callers_settings_are_dropped_and_named(suite):
    suite.write("test_a.py", NOTES_VARIABLES)
    kept = {"TORCH_CUDA_ARCH_LIST": "9.0", "BLIS_ARCH_TYPE": "zen"}
    done = suite.run(**SETTINGS, **kept)
    seen = json.loads(suite.notes()[0])
    assert set(SETTINGS) & set(seen) == set()
    assert kept.items() <= seen.items()
    assert all(name in " ".join(done.report["warnings"]) for name in SETTINGS)
    assert "BLIS_ARCH_TYPE=zen" in done.output.partition("Tested:")[2]
    assert "installation has changed" in suite.run("--resume").output


def test_a_modules_settings_stay_although_the_caller_has_them_too(suite, with_module):
    assert with_module('setenv("OMP_DYNAMIC", "true")', **SETTINGS).code == 0
    assert set(SETTINGS) & set(json.loads(suite.notes()[0])) == {"OMP_DYNAMIC"}


def test_a_torch_from_pythonpath_does_not_replace_that_of_a_venv(suite, venv):
    other = str(suite.installation("other").parent)
    done = suite.run(PYTHONPATH=other)
    assert done.code == 2, done.output
    assert f"{other}/torch would be tested in its place" in done.output
    (suite.folder / "tested/torch").rename(venv / "torch")
    assert suite.run(PYTHONPATH=other).code == 2
    assert f"Tested: PyTorch 2.7.1 in {venv}/torch" in suite.run(PYTHONPATH=str(suite.tests)).output


def test_a_users_torch_is_refused_for_a_venv_but_accepted_for_a_bare_python(suite, venv):
    home = suite.folder / "home"
    packages = home / sysconfig.get_path("purelib", "posix_user", {"userbase": ".local"})
    packages.mkdir(parents=True)
    (suite.folder / "tested/torch").rename(packages / "torch")
    done = suite.run(HOME=str(home))
    assert done.code == 2, done.output
    assert "among the user's own packages" in done.output
    bare = suite.folder / "bare"
    bare.write_text(f'#!/bin/sh\nexec "{sys._base_executable}" "$@"\n')
    bare.chmod(0o755)
    is_conda = (suite.folder / sys.base_prefix / "conda-meta").exists()
    assert suite.run(python=bare, HOME=str(home)).code == (2 if is_conda else 0)


def test_no_other_torch_replaces_that_of_a_module(suite, with_module, venv):
    other = str(suite.installation("other").parent)
    assert with_module(PYTHONPATH=other).code == 0
    (suite.folder / "tested/torch").rename(venv / "torch")
    for variables in ({"PYTHONPATH": other}, {"PATH": f"{suite.python.parent}:/usr/bin:/bin"}):
        done = with_module(**variables)
        assert done.code == 2, done.output
        assert "would be tested in its place" in done.output


def test_the_compile_check_fails_where_the_installation_switches_compiling_off(reference, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nTORCHDYNAMO_DISABLE=1 exec "{reference.python}" "$@"\n')
    wrapper.chmod(0o755)
    arguments = ["--python", wrapper, "--only", "checks/test_compilers::test_compile_with_dynamic_shapes"]
    done = eb_pytorch("run-test-suite", *arguments, "--no-experiments", "--output-dir", tmp_path / "out")
    assert done.code == 1, done.output
    assert "ran the function uncompiled" in done.output
