"""The target: the installation under test, and how to start its Python."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from easybuild.teststep import worker
from easybuild.teststep.errors import InputError

BOOT_SCRIPT = Path(worker.__file__).with_name("boot.py")
_MODULE_LOAD_TIMEOUT = 300


@dataclass(frozen=True)
class Target:
    python: str
    environment: Mapping[str, str]
    # The command-line options that select this target again.
    options: tuple[str, ...] = ()
    limits: Mapping[str, Sequence[int]] = field(default_factory=dict)
    cpus: Sequence[int] = ()
    # True if it has a file system of its own, and sees only the folders that are shared with it.
    isolated: ClassVar[bool] = False

    def command(
        self, argv: Sequence[str], environment: Mapping[str, str], folder: Path, shared: Sequence[Path]
    ) -> tuple[list[str], Mapping[str, str]]:
        """The command and the environment that run `argv` in the target, in `folder`, seeing `shared`."""
        return list(argv), environment


def python_target(typed: str) -> Target:
    """An interpreter, as if its virtual or conda environment were activated."""
    path = os.path.expanduser(typed)
    if os.path.isdir(path):
        raise InputError(
            f"--python {typed} is a folder. Name the interpreter, such as {os.path.join(typed, 'bin/python')}."
        )
    found = shutil.which(path)
    if found is None:
        raise InputError(f"'{typed}' is not an executable Python. Name one with --python PATH, or use --module NAME.")
    # Not resolved: a virtual environment's interpreter is a link to another one.
    python = Path(os.path.abspath(found))
    environment = dict(os.environ)
    for prefix in (python.parent.parent, python.resolve().parent.parent):
        for marker, variable in (("pyvenv.cfg", "VIRTUAL_ENV"), ("conda-meta", "CONDA_PREFIX")):
            if (prefix / marker).exists():
                environment[variable] = str(prefix)
                environment["PATH"] = os.pathsep.join([str(prefix / "bin"), os.environ.get("PATH", os.defpath)])
                environment.pop("PYTHONHOME", None)
                return Target(str(python), environment, ("--python", str(python)))
    return Target(str(python), environment, ("--python", str(python)))


def module_target(name: str) -> Target:
    """The `python` that is on the path once the module is loaded. `name` may list several, with spaces between."""
    tool = os.environ.get("LMOD_CMD") or os.environ.get("MODULES_CMD") or shutil.which("modulecmd")
    if not tool:
        raise InputError("--module needs Lmod or Environment Modules, and neither is set up here. Use --python PATH.")
    if not name.split() or any(word.startswith("-") for word in name.split()):
        raise InputError(f"'{name}' is not a module name. Name one that `module avail` shows.")
    with tempfile.TemporaryDirectory() as folder:
        snapshot = Path(folder, "snapshot.json")
        script = (
            f'code=$({shlex.join([tool, "bash", "load", *name.split()])}) && eval "$code" && '
            f'"$(command -v python || command -v python3)" {snapshot_arguments(snapshot)}'
        )
        try:
            done = subprocess.run(
                ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, timeout=_MODULE_LOAD_TIMEOUT
            )
            complaint = " ".join(done.stderr.decode(errors="replace").split())[:400]
        except subprocess.TimeoutExpired:
            complaint = "the modules tool did not answer"
        if not snapshot.exists():
            raise InputError(
                f"Module {name} cannot be loaded ({complaint}). Check `module avail` and $MODULEPATH. "
                "In a hierarchy, name the toolchain's module first."
            )
        return target_from_snapshot(snapshot, None, ("--module", name))


def snapshot_arguments(path: Path) -> str:
    """Shell text that makes a Python write its surroundings to `path`."""
    return shlex.join(["-B", str(BOOT_SCRIPT), "snapshot", str(path)])


def target_from_snapshot(path: Path, python: str | None, options: tuple[str, ...]) -> Target:
    state = json.loads(path.read_text())
    search_path = state["environment"].get("PATH")
    python = python or shutil.which("python", path=search_path) or shutil.which("python3", path=search_path)
    return Target(str(python), state["environment"], options, state["limits"], state["cpus"])
