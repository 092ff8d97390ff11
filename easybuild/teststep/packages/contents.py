"""Digests of the files that a suite's tests consist of."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from easybuild.teststep.paths import file_digest
from easybuild.teststep.planning.suite import Suite

# Tests write files beside themselves too, so only sources and expected outputs count.
_ENDINGS = (".py", ".expect", ".cpp", ".cu", ".h", "CMakeLists.txt", "-disabled-tests.json")
_LEFTOVERS = ("__pycache__", "test-reports", "build")
_DIGITS = 16


def digests_of(suite: Suite) -> dict[str, str]:
    digests = {}
    for parent, folders, names in os.walk(suite.root or ""):
        folders[:] = [name for name in folders if name not in _LEFTOVERS]
        for path in (Path(parent, name) for name in names if name.endswith(_ENDINGS)):
            digests[suite.prefix + os.path.relpath(path, suite.root)] = _digest(path)
    for file in set(suite.collected or ()) - digests.keys():
        digests[file] = _digest(Path(suite.root or "", file.removeprefix(suite.prefix)))
    if suite.pytest.settings:
        digests[suite.pytest.settings.name] = _digest(suite.pytest.settings)
    return digests


def changed_file(suite: Suite, digests: Mapping[str, str]) -> str:
    """Name a file that is no longer as it was."""
    now = digests_of(suite)
    return next((f"the test file {name}" for name, digest in digests.items() if now.get(name) != digest), "")


def _digest(path: Path) -> str:
    return file_digest(path)[:_DIGITS] if path.is_file() and os.access(path, os.R_OK) else ""
