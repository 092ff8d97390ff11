"""Digests of the files that a suite's tests consist of."""

from __future__ import annotations

import os
from pathlib import Path

from easybuild.teststep.paths import digest_file
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.worker.probe import stamp

# Tests write files beside themselves too, so only sources and expected outputs count.
_ENDINGS = (".py", ".expect", ".cpp", ".cu", ".h", "CMakeLists.txt", "-disabled-tests.json")
_LEFTOVERS = ("__pycache__", "test-reports", "build")
_DIGITS = 16


def digest_test_files(suite: Suite) -> dict[str, str]:
    digests = {}
    for parent, folders, names in os.walk(suite.root or ""):
        folders[:] = [name for name in folders if name not in _LEFTOVERS]
        for path in (Path(parent, name) for name in names if name.endswith(_ENDINGS)):
            digests[suite.prefix + os.path.relpath(path, suite.root)] = _digest(path)
    for file in set(suite.collected or ()) - digests.keys():
        digests[file] = _digest(Path(suite.root or "", file.removeprefix(suite.prefix)))
    return {**digests, **{name: _digest(path) for name, path in suite.other_files.items()}}


def find_change(installation: Installation) -> str:
    """Return the name of a test file or an installed file that has changed since the probe, or ""."""
    contents = installation.contents
    for suite in (each for each in installation.suites if each.name in contents.test_files):
        before, now = contents.test_files[suite.name], digest_test_files(suite)
        if changed := [name for name, digest in before.items() if now.get(name) != digest]:
            return f"the test file {changed[0]}"
    return next((each[0] for each in contents.stamps if stamp(each[0]) != tuple(each)), "")


def _digest(path: Path) -> str:
    return digest_file(path)[:_DIGITS] if path.is_file() and os.access(path, os.R_OK) else ""
