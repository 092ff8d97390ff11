"""A stand-alone run on an installation that `eb` made applies the installed easyconfig."""

import json
import shutil

import pytest

from test.support.eb import HEADER
from test.support.standin import eb_pytorch

MORE = """
toolchain = {'name': 'foss', 'version': %r}
dependencies = [('CUDA', '12.8.0', '', SYSTEM)]
local_off = 'FBGEMM'
custom_opts = ['USE_%%s=0' %% local_off]
cuda_compute_capabilities = ['7.0']
"""


@pytest.fixture
def install(suite):
    def as_installed(toolchain="2025a"):
        prefix = suite.folder / "software/PyTorch/2.7.1"
        python = suite.installation("software/PyTorch/2.7.1/lib/python3/site-packages")
        shutil.rmtree(prefix / "easybuild", ignore_errors=True)
        (prefix / "easybuild").mkdir()
        text = HEADER.format(easyblock="EB_PyTorch", name="PyTorch", version="2.7.1") + MORE % toolchain
        (prefix / "easybuild/PyTorch-2.7.1.eb").write_text(text)
        suite.write("test_a.py", "def test_a(): pass")
        return prefix, python

    return as_installed


def test_its_blas_cuda_and_options_are_expected(suite, install):
    prefix, python = install()
    expected = suite.run("--waive=rpc", python=python).report["expectations"]
    assert expected["blas"] == ["flexi", "flexiblas"]
    assert expected["openmp"] == "gnu"
    assert expected["versions"]["cuda"] == "12.8.0"
    assert expected["architectures"] == ["7.0"]
    assert {"fbgemm", "rpc"} <= set(expected["waived"])
    assert "compiler" not in expected["required"]
    (prefix / "easybuild/easybuild-PyTorch_test_report.md").write_text("--cuda-compute-capabilities='8.0,9.0'\n")
    assert suite.run(python=python).report["expectations"]["architectures"] == ["8.0", "9.0"]


def test_its_module_shows_what_the_site_has_filtered(suite, install, site):
    prefix, python = install()
    roots = "".join(f'setenv("EBROOT{name}", "{prefix}")\n' for name in ("PYTORCH", "FLEXIBLAS", "IMKL"))
    site.write("modules/all/PyTorch/2.7.1.lua", f'{roots}prepend_path("PATH", "{python.parent}")')
    site.run(
        ["eb-pytorch", "run-test-suite", "--module=PyTorch", "--only=*", f"--test-dir={suite.tests}", "--output-dir=o"]
    )
    expected = json.loads((site.folder / "o/report.json").read_text())["expectations"]
    assert expected["blas"] == ["flexi", "flexiblas"]
    assert "cuda" not in expected["required"]


def test_a_toolchain_is_found_in_the_software_tree_or_else_the_run_does_not_count(suite, install):
    _, python = install("site")
    assert "the easyconfig of foss/site cannot be read" in suite.run(python=python).output
    assert "the easyconfig's settings were not applied" in eb_pytorch("check-policy", suite.out).output
    (folder := suite.folder / "software/foss/site/easybuild").mkdir(parents=True)
    text = HEADER.format(easyblock="Toolchain", name="foss", version="site") + "dependencies = [('BLIS', '1')]"
    (folder / "foss-site.eb").write_text(text)
    assert suite.run(python=python).report["expectations"]["blas"] == ["blis", "flame"]
