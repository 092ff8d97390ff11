"""A target inside an Apptainer or Singularity image."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from easybuild.teststep.errors import InputError
from easybuild.teststep.shell import quote_command
from easybuild.teststep.targets.local import (
    BOOT_SCRIPT,
    Target,
    TargetName,
    format_snapshot_arguments,
    read_target_snapshot,
    run_for_stderr,
)

_TOOLS = ("apptainer", "singularity")
# An image on a cold network file system, or one that has to be unpacked because FUSE is missing.
_START_TIMEOUT = 900
_GPU_OPTIONS = {"dev/nvidiactl": "--nv", "dev/kfd": "--rocm"}
# How a batch system says which GPUs are ours.
_FROM_HOST = re.compile(r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|CUDA_DEVICE_ORDER")
# These ask for a PID namespace, in which the workers' process ids would mean nothing to the supervisor.
_PID_NAMESPACE = re.compile(r"(APPTAINER|SINGULARITY)_(PID|UNSHARE_PID|CONTAINALL|COMPAT)")


@dataclass(frozen=True)
class ContainerTarget(Target):
    """A target whose `python` and `environment` are those inside an image."""

    isolated: ClassVar[bool] = True
    # The tool with its options, up to the binds.
    launcher: tuple[str, ...] = ()
    image: str = ""

    def command(
        self, argv: Sequence[str], environment: Mapping[str, str], folder: Path, shared: Sequence[Path]
    ) -> tuple[list[str], Mapping[str, str]]:
        # A folder above the interpreter would hide the very installation that is to be tested.
        visible = [path for path in (*shared, folder) if path not in Path(self.python).parents]
        # Set the variables inside the image: the tool overrides $HOME and $PATH, and evaluates the values it passes.
        variables = [f"{name}={value}" for name, value in environment.items()]
        start = [*self.launcher, *build_bind_options(visible), "--pwd", str(folder), self.image]
        return [*start, "env", "-i", *variables, *argv], _get_host_environment()

    def format_shell_line(self, argv: Sequence[str], folder: Path) -> str:
        return quote_command([*self.launcher, *build_bind_options([folder]), "--pwd", str(folder), self.image, *argv])


def build_container_target(typed: str) -> ContainerTarget:
    """Return the target for the `python` on the image's own path, with the image's own environment."""
    image = _find_image(typed)
    tool = next(filter(None, map(shutil.which, _TOOLS)), None)
    if tool is None:
        raise InputError("--container needs apptainer or singularity, and neither is on $PATH. Load or install one.")
    launcher = (os.path.abspath(tool), "--quiet", "--nocolor", "exec", "--cleanenv", *choose_gpu_options())
    inside = _examine_image(launcher, image)
    from_host = {name: os.environ[name] for name in filter(_FROM_HOST.fullmatch, os.environ)}
    environment = {**inside.environment, **from_host}
    if "PYTHONUSERBASE" not in environment:
        # The host's home is bound, and a package in its ~/.local would come before the image's.
        environment["PYTHONNOUSERSITE"] = "1"
    return ContainerTarget(inside.python, environment, TargetName("container", image), launcher=launcher, image=image)


def choose_gpu_options(root: Path = Path("/")) -> list[str]:
    return [option for device, option in _GPU_OPTIONS.items() if (root / device).exists()]


def build_bind_options(folders: Iterable[Path]) -> list[str]:
    """Return the options that bind each folder under its given name and under its real name."""
    paths = {path for folder in folders for path in (folder, folder.resolve()) if path.exists()}
    options = []
    for path in sorted(path for path in paths if not paths.intersection(path.parents)):
        if re.search("[,:]", str(path)):
            # Use --mount only for paths that --bind cannot express, because Singularity before 3.9 has no --mount.
            quoted = str(path).replace('"', '""')
            options += ["--mount", f'type=bind,"source={quoted}","destination={quoted}"']
        else:
            options += ["--bind", str(path)]
    return options


def _find_image(typed: str) -> str:
    path = os.path.expanduser(typed)
    if os.path.exists(path):
        return os.path.abspath(path)
    if "://" in typed:
        raise InputError(
            f"--container {typed} would be fetched again for every process. "
            f"Run `apptainer pull image.sif {typed}`, and name that file."
        )
    raise InputError(f"--container {typed} does not exist. Name an image file or a sandbox folder.")


def _examine_image(launcher: Sequence[str], image: str) -> Target:
    with tempfile.TemporaryDirectory() as folder:
        snapshot, interpreter = Path(folder, "snapshot.json"), Path(folder, "interpreter")
        script = (
            '{ command -v python || command -v python3; } > "$0" && read -r python < "$0" && '
            f'"$python" -s {format_snapshot_arguments(snapshot)}'
        )
        binds = build_bind_options([Path(folder), BOOT_SCRIPT.parent])
        command = [*launcher, *binds, "--pwd", folder, image, "/bin/sh", "-c", script, str(interpreter)]
        complaint = run_for_stderr(command, _START_TIMEOUT, env=_get_host_environment(), cwd=folder)[-400:]
        if not interpreter.exists():
            tool = os.path.basename(launcher[0])
            raise InputError(f"{tool} cannot start {image} ({complaint}). Check `{tool} exec {image} true`.")
        python = os.fsdecode(interpreter.read_bytes()).strip()
        if not python:
            raise InputError(
                f"{image} has no python on its $PATH. Add its folder with APPTAINERENV_PREPEND_PATH=FOLDER."
            )
        if not snapshot.exists():
            raise InputError(f"{python} in {image} is not a working Python 3.8 or newer ({complaint}). Use another.")
        return read_target_snapshot(snapshot, python)


def _get_host_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _PID_NAMESPACE.fullmatch(name)}
