"""A private place for tests to write, and an environment that keeps them there."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from easybuild.teststep.errors import InputError

# Socket paths end at 107 bytes, and tests create theirs a few levels below $TMPDIR.
_MAX_TEMP_PARENT = 32
# pytest, and what it needs.
_LENT = ("pytest", "pluggy", "iniconfig", "packaging", "pygments", "exceptiongroup", "tomli")
_ALSO_PART_OF = {"pytest": ("_pytest", "py")}
_DROPPED = re.compile(
    # A launcher's ranks would make tests believe they are part of a parallel job.
    r"(SLURM|PMI|PMIX|OMPI_COMM_WORLD)_.*"
    # The first strips every `assert`; the others change how tests are run.
    r"|PYTHONOPTIMIZE|PYTHONINSPECT|PYTHONWARNINGS|PYTHONSAFEPATH|PYTEST_.*|CI"
)
_THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "BLIS", "FLEXIBLAS")


def make_scratch() -> Path:
    candidates = dict.fromkeys([tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"])
    for parent in candidates:
        if len(os.fsencode(parent)) <= _MAX_TEMP_PARENT:
            try:
                scratch = Path(tempfile.mkdtemp(prefix="ts-", dir=parent))
                for name in ("home/.cache", "t"):
                    (scratch / name).mkdir(parents=True)
            except OSError:
                continue
            return scratch
    raise InputError(
        f"No temporary folder is usable. Set $TMPDIR to a writable path of at most {_MAX_TEMP_PARENT} bytes."
    )


def private_environment(base: Mapping[str, str], scratch: Path) -> dict[str, str]:
    environment = {name: value for name, value in base.items() if not _DROPPED.fullmatch(name)}
    # Packages from `pip install --user` stay visible although $HOME moves.
    environment.setdefault("PYTHONUSERBASE", os.path.join(base.get("HOME", "/"), ".local"))
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        if base.get(name):
            environment[name] = os.pathsep.join(map(os.path.abspath, filter(None, base[name].split(os.pathsep))))
    home = scratch / "home"
    return {
        **environment,
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(scratch / "t")),
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "XDG_DATA_HOME": str(home / ".local/share"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PIP_NO_INDEX": "1",
        "NO_COLOR": "1",
    }


def thread_environment(threads: int) -> dict[str, str]:
    return {f"{library}_NUM_THREADS": str(threads) for library in _THREAD_VARIABLES}


def lend_test_tools(scratch: Path, more: Iterable[str] = (), copy: bool = False) -> dict[str, str]:
    """Give pytest, and each of `more` that we have, a folder with links to it alone, or with copies."""
    folders = {}
    for tool in (*_LENT, *more):
        for name in (tool, *_ALSO_PART_OF.get(tool, ())):
            spec = importlib.util.find_spec(name)
            if spec is not None and spec.origin:
                location = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
                lent = scratch / "lent" / tool / location.name
                folders[tool] = str(lent.parent)
                if lent.exists():
                    continue
                lent.parent.mkdir(parents=True, exist_ok=True)
                if copy:
                    (shutil.copytree if location.is_dir() else shutil.copy2)(location, lent)
                else:
                    lent.symlink_to(location)
    return folders


def mirror(root: Path, folder: Path) -> Path:
    """A working directory that reads like `root`, while new files land in `folder`."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for entry in root.iterdir():
            (folder / entry.name).symlink_to(entry)
    return folder
