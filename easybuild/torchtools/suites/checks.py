"""The suite of our own checks."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from easybuild.teststep.drivers._forked import ServerSetup
from easybuild.teststep.packages.package import CHECKS
from easybuild.teststep.paths import list_python_files
from easybuild.teststep.planning.suite import FileRules, Suite
from easybuild.teststep.targets.machine import LOOPBACK
from easybuild.torchtools.suites.environment import (
    LOST_GPU,
    MANIFEST,
    PROVIDED,
    SHIPPED,
    PyTorchDriver,
    build_test_variables,
)

# These leave nothing behind that conftest.py does not restore, and do not depend on what a process has done before.
# The others fork, measure time, look at what is loaded, or start something that lasts: a GPU, the profiler, an engine.
_SHARING = (
    "backends", "bias", "conversions", "features", "headers", "interpreter", "large", "linalg", "numpy", "operators",
    "pointwise", "random", "shapes", "threads", "training", "uncommon", "whole_numbers",
)  # fmt: skip


def describe_checks_server(scratch: Path) -> ServerSetup:
    # Checks start more threads than they have cores, which must not spin while they wait.
    return ServerSetup(("torch",), {**build_test_variables(scratch), "OMP_WAIT_POLICY": "PASSIVE"}, PROVIDED)


def build_checks_suite(scratch: Path, expectations: Mapping[str, Any], warnings: Sequence[str] = ()) -> Suite:
    root, prefix = SHIPPED / CHECKS, f"{CHECKS}/"
    variables = {"TESTSTEP_EXPECT": json.dumps(expectations, sort_keys=True)}
    driver = PyTorchDriver(root, describe_checks_server(scratch), prefix, file_variables=variables)
    files, rules = list_python_files(root, prefix), {}
    if "distributed" in expectations.get("waived", ()):
        # These then skip themselves, so the machine need not have anything for them.
        rules = {file: FileRules(needs=()) for file in files if LOOPBACK in MANIFEST.find_rules(file).get("needs", ())}
    return Suite(
        CHECKS,
        driver,
        root,
        prefix=prefix,
        files=files,
        rules=rules,
        sharing_files={f"{prefix}test_{name}.py" for name in _SHARING},
        lasting_errors=LOST_GPU,
        warnings=warnings,
    )
