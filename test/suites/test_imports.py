"""Each shipped group of PyTorch's tests loads with only torch, its declared packages and those that we provide."""

import json
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from easybuild.teststep.lists.loader import load_list
from easybuild.torchtools.suites.environment import SHIPPED
from test.support import installations

GROUPS = [group for group in load_list(SHIPPED / "basic.yml").groups if group.name.startswith("upstream-")]
VERSIONS = ("2.1.2", "2.3.1", "2.5.1", "2.6.0", "2.7.1", "2.8.0")


def python_with(installation, packages, prefix):
    """Return an interpreter that sees only these packages of the installation, and their requirements."""
    subprocess.run([installation.python, "-m", "venv", "--without-pip", prefix], check=True)
    (visible,) = prefix.glob("lib/python3.*/site-packages")
    found = metadata.distributions(path=[str(installation.site_packages)])
    distributions = {canonicalize_name(each.name): each for each in found}
    wanted, names = list(packages), {"torchgen", "functorch"}
    while wanted:
        package = wanted.pop()
        if distribution := distributions.pop(canonicalize_name(package), None):
            names.update([package, *(file.parts[0] for file in distribution.files or ())])
            required = map(Requirement, distribution.requires or ())
            wanted += [each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})]
    for entry in installation.site_packages.iterdir():
        if entry.name in names:
            (visible / entry.name).symlink_to(entry)
    return prefix / "bin/python"


@pytest.mark.slow
@pytest.mark.parametrize("modules", sorted({group.needs.modules for group in GROUPS}), ids="+".join)
@pytest.mark.parametrize("version", VERSIONS)
def test_groups_declare_all_that_their_files_import(version, modules, tmp_path):
    installation = installations.conda(version)
    # EasyBuild's Python always has setuptools, which torch's own code imports without requiring it.
    python = python_with(installation, ["torch", "setuptools", *modules], tmp_path / "python")
    applying = [group for group in GROUPS if not group.when.version or version in group.when.version]
    files = {selector.file for group in applying if group.needs.modules == modules for selector in group.tests}
    (tmp_path / "list.yml").write_text(json.dumps(sorted(files)))
    options = ["--python", python, "--test-dir", installation.sources, "--input", tmp_path / "list.yml", "--list"]
    command = [sys.executable, "-m", "easybuild.torchtools", "run-test-suite", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
