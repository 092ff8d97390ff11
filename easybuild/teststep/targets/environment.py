"""Private folders for tests to write to, and an environment that points to them."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.targets.variables import join_patterns, read_variable_lists

# Socket paths end at 107 bytes, and tests create theirs a few levels below $TMPDIR.
_MAX_TEMP_PARENT = 32
# Inductor and many Makefiles put temporary paths into commands without quotes.
_NEEDS_QUOTES = re.compile(r"[^\w/.+@-]")
_LEAST_FREE_BYTES = 50 * 2**20
_LEAST_FREE_INODES = 1000
# The first removes every `assert`, and the others change how tests are run.
_DROPPED = "PYTHONOPTIMIZE|PYTHONINSPECT|PYTHONWARNINGS|PYTHONSAFEPATH|PYTEST_.*|CI"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    scratch = _make_scratch()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _make_scratch() -> Path:
    """Return a new private folder with a short path and enough space.

    If possible, programs can run there, and the path needs no quotes.
    """
    given = (os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP"))
    candidates = dict.fromkeys([*given, "/tmp", "/var/tmp", "/dev/shm", os.path.expanduser("~")])
    absolute = [os.path.abspath(each) for each in candidates if os.path.isdir(each)]
    usable = [each for each in absolute if len(os.fsencode(each)) <= _MAX_TEMP_PARENT and _has_room(each)]
    for parent in sorted(usable, key=lambda each: (not allows_programs(each), bool(_NEEDS_QUOTES.search(each)))):
        try:
            scratch = Path(tempfile.mkdtemp(prefix="ts-", dir=parent))
        except OSError:
            continue
        return make_private_folders(scratch)
    raise InputError(
        f"No temporary folder is usable. Set $TMPDIR to a writable path of at most {_MAX_TEMP_PARENT} bytes, "
        f"with {_LEAST_FREE_BYTES >> 20} MB and {_LEAST_FREE_INODES} inodes free."
    )


def make_private_folders(parent: Path) -> Path:
    for name in ("home/.cache", "t"):
        (parent / name).mkdir(parents=True)
    return parent


def name_private_folders(parent: Path) -> dict[str, str]:
    """Return the variables that give a process its home and temporary folder below `parent`."""
    home = parent / "home"
    return {
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(parent / "t")),
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "XDG_DATA_HOME": str(home / ".local/share"),
    }


def allows_programs(folder: Path | str) -> bool:
    return not os.statvfs(folder).f_flag & os.ST_NOEXEC


def _has_room(folder: str) -> bool:
    # A file system without a fixed number of blocks or inodes gives 0 as the total.
    disk = os.statvfs(folder)
    has_bytes = not disk.f_blocks or disk.f_bavail * disk.f_frsize >= _LEAST_FREE_BYTES
    return has_bytes and (not disk.f_files or disk.f_favail >= _LEAST_FREE_INODES)


def read_startup_environment() -> dict[str, str]:
    """Return the environment that this Python started in. `eb` has since loaded and unloaded modules."""
    try:
        return parse_environment(Path("/proc/self/environ").read_bytes())
    except OSError:
        return dict(os.environ)


def parse_environment(data: bytes) -> dict[str, str]:
    entries = (entry.partition("=") for entry in os.fsdecode(data).split("\0"))
    return {name: value for name, _, value in entries if name}


def build_private_environment(base: Mapping[str, str], scratch: Path) -> dict[str, str]:
    dropped = re.compile(join_patterns("launcher_variables", [_DROPPED]))
    environment = {name: value for name, value in base.items() if not dropped.fullmatch(name)}
    # Packages from `pip install --user` stay visible although $HOME moves.
    environment.setdefault("PYTHONUSERBASE", os.path.join(base.get("HOME", "/"), ".local"))
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        if base.get(name):
            environment[name] = os.pathsep.join(map(os.path.abspath, filter(None, base[name].split(os.pathsep))))
    return {
        **environment,
        **name_private_folders(scratch),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PIP_NO_INDEX": "1",
        "NO_COLOR": "1",
    }


def build_thread_variables(threads: int) -> dict[str, str]:
    return dict.fromkeys(read_variable_lists()["thread_variables"], str(threads))


def add_thread_limit(variables: Mapping[str, str], threads: int | None) -> dict[str, str]:
    """Return the variables with our thread limits, unless they have one: some libraries would prefer ours."""
    limits = build_thread_variables(threads) if threads else {}
    return {**({} if limits.keys() & variables.keys() else limits), **variables}
