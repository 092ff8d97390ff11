"""Where the data of this package lives, and helpers for files."""

from __future__ import annotations

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_DATA = Path(__file__).parent / "data"

EXPERIMENTAL_EASYCONFIGS = (_DATA / "easyconfigs" / "experimental").resolve()
# Below the working folder.
OWN_EXPERIMENTAL = os.path.join("experimental", "easyconfigs")
TEST_SUITES = (_DATA / "test-suites").resolve()
MODULE_SUITES = TEST_SUITES / "modules"
# The build backend fills this folder.
TOOLS = _DATA.absolute() / "tools"
SUITES_VARIABLE = "TESTSTEP_SUITES"


def list_suite_folders() -> list[Path]:
    """Return the folders that have a folder of lists for each software: the site's, and then the shipped one."""
    given = filter(None, os.environ.get(SUITES_VARIABLE, "").split(os.pathsep))
    return [*(Path(each).expanduser().resolve() for each in given), TEST_SUITES]


def is_shipped(path: Path) -> bool:
    """Return True for a file that comes with us, or with a site's own suites."""
    places = (path.resolve().parent.parent, path.absolute().parent.parent.resolve())  # A suite may be a link.
    return any(folder in places for folder in (*list_suite_folders(), MODULE_SUITES))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, so that readers see either the old file or the complete new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def digest_file(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def walk_files(folder: Path) -> Iterator[Path]:
    """Yield every file and link. A folder that cannot be read is an error."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name) for name in (*names, *links))


def digest_tree(folder: Path) -> dict[str, str]:
    """Return a digest of each file, by its path in the folder. Omit byte code, which any import may write."""
    return {
        str(path.relative_to(folder)): f"link to {os.readlink(path)}" if path.is_symlink() else digest_file(path)
        for path in walk_files(folder)
        if path.parent.name != "__pycache__"
    }


def list_python_files(folder: Path, prefix: str = "") -> list[str]:
    """Return the Python files below a folder, by their paths from there."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name.endswith(".py"))
    return sorted(prefix + path.relative_to(folder).as_posix() for path in paths)
