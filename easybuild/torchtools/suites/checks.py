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


def checks_suite(scratch: Path, expectations: Mapping[str, Any]) -> Suite:
    environment = {**test_environment(scratch), "TESTSTEP_EXPECT": json.dumps(expectations, sort_keys=True)}
    # Checks start threads beyond their share of the cores, which must not spin while they wait.
    environment["OMP_WAIT_POLICY"] = "PASSIVE"
    return replace(check_files(expectations["waived"]), preload=("torch",), environment=environment, pytest=PYTEST)


def check_files(waived: Collection[str] = ()) -> Suite:
    """As much of the suite as is needed to select from it."""
    root, prefix = SHIPPED / CHECKS, f"{CHECKS}/"
    rules = {
        f"{prefix}{name}.py": FileRules(needs=needs)
        for name, needs in _NEEDS.items()
        if LOOPBACK not in needs or "distributed" not in waived
    }
    return Suite(CHECKS, root, prefix=prefix, files=python_files(root, prefix), rules=rules)
