"""The suite of our own checks."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.teststep.packages.package import CHECKS
from easybuild.teststep.paths import python_files, suite_folder
from easybuild.teststep.planning.suite import FileRules, Suite
from easybuild.teststep.targets.machine import LOOPBACK, PROGRAMS, SHARED_MEMORY
from easybuild.torchtools.suites.environment import PYTEST, test_environment

SOFTWARE = "PyTorch"
SHIPPED = suite_folder(SOFTWARE)
_NEEDS = {
    "test_compilers": (PROGRAMS,),
    "test_data": (SHARED_MEMORY,),
    "test_distributed": (LOOPBACK,),
    "test_jobs": (LOOPBACK,),
    "test_nccl": (LOOPBACK, SHARED_MEMORY),
}
_ON_A_GPU = ("test_gpu", "test_nccl", "test_cuda_build")
# Its tests read the output of one new interpreter.
_IN_ONE_PROCESS = "test_interpreter"


def checks_suite(scratch: Path, expectations: Mapping[str, Any]) -> Suite:
    environment = {**test_environment(scratch), "TESTSTEP_EXPECT": json.dumps(expectations, sort_keys=True)}
    # Checks start threads beyond their share of the cores, which must not spin while they wait.
    environment["OMP_WAIT_POLICY"] = "PASSIVE"
    return replace(check_files(expectations["waived"]), preload=("torch",), environment=environment, pytest=PYTEST)


def check_files(waived: Collection[str] = ()) -> Suite:
    """As much of the suite as is needed to select from it."""
    root, prefix = SHIPPED / CHECKS, f"{CHECKS}/"
    files = python_files(root, prefix)
    rules = {file: _rules(Path(file).stem, waived) for file in files}
    return Suite(CHECKS, root, prefix=prefix, files=files, rules=rules)


def _rules(name: str, waived: Collection[str]) -> FileRules:
    needs = _NEEDS.get(name, ())
    is_waived = LOOPBACK in needs and "distributed" in waived
    return FileRules(
        needs=() if is_waived else needs, uses_gpu=name.startswith(_ON_A_GPU), divisible=name != _IN_ONE_PROCESS
    )
