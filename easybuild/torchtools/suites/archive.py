"""Finds PyTorch's tests: in a folder, in an archive, or packed inside an installation."""

from __future__ import annotations

import os
import tarfile
from collections.abc import Callable
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import replacing
from easybuild.teststep.unpacking import unpack

# Relative to the installation prefix.
KEPT_TESTS = Path("share", "pytorch-tests", "tests.tar.gz")
_MARKER = "run_test.py"
# run_test.py imports from tools/ and reads these files beside it.
KEPT = ("test", "tools", "pytest.ini", "version.txt")
_LEFTOVERS = ("__pycache__", "test-reports", ".pytest_cache")


def locate_tests(given: Path, scratch: Path) -> Path:
    """Return the test/ folder for `--test-dir`. An archive is unpacked below `scratch`."""
    if not given.exists():
        raise InputError(
            f"--test-dir {given} does not exist. Name PyTorch's test folder, source tree or source archive."
        )
    root = given if given.is_dir() else unpack(given, scratch / "tests", KEPT)
    for marker in (_MARKER, "test_*.py"):
        for pattern in (f"test/{marker}", marker, f"*/test/{marker}"):
            if found := sorted(root.glob(pattern)):
                return found[0].parent.resolve()
    raise InputError(f"--test-dir {given} has no tests. Name PyTorch's test folder, source tree or source archive.")


def find_kept_tests(torch_folder: Path, readable: Callable[[Path], Path | None] | None = None) -> Path | None:
    """Return the archive of tests that a source build has kept, given PREFIX/lib/pythonX.Y/site-packages/torch."""
    candidates = (prefix / KEPT_TESTS for prefix in list(torch_folder.parents)[3:5])
    return next(filter(None, map(readable, candidates)) if readable else filter(Path.is_file, candidates), None)


def keep_tests(source_tree: Path, archive: Path) -> None:
    def without_leftovers(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if os.path.basename(member.name) in _LEFTOVERS else member

    with replacing(archive) as temporary, tarfile.open(temporary, "w:gz", compresslevel=6) as tar:
        for name in KEPT:
            if (source_tree / name).exists():
                tar.add(source_tree / name, name, filter=without_leftovers)
