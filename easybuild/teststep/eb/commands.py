"""Runs a list of commands as the test step of an easyblock that knows nothing of lists."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace

from easybuild.teststep.eb.step import Step
from easybuild.teststep.planning.selection import Facts
from easybuild.teststep.request import Installation
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.teststep.targets.local import Target
from easybuild.tools.modules import get_software_root
from easybuild.tools.systemtools import get_gpu_info

_FIND_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
_PRINT_VERSION = "import importlib.metadata, sys; print(importlib.metadata.version(sys.argv[1]))"


def run_commands(step: Step) -> None:
    """Run them where the easyblock's own test command would run, with its environment and `pretestopts`."""
    block = step.block
    if block.dry_run:
        step.describe()
        return
    options = step.options(jobs=1, command_prefix=block.cfg["pretestopts"])
    needs = [group.needs for group in options.test_list.groups]
    facts = Facts(
        version=block.version,
        hardware=replace(detect_hardware(), gpus=_gpus() if any(each.gpus for each in needs) else ()),
        accelerator=next((name.lower() for name in ("CUDA", "ROCm") if get_software_root(name)), "none"),
        missing_modules=_missing(module for each in needs for module in each.modules),
        packages=_versions(options.test_list.packages),
    )
    description = {"version": block.version, "location": block.installdir}
    installation = Installation(block.name, facts, description=description, fingerprint=block.full_mod_name)
    # `eb` sets this for itself, and it would strip the assertions from tests written in Python.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONOPTIMIZE"}
    step.conclude(step.run(Target(sys.executable, environment), options, lambda _: installation, private=False))


def _gpus() -> tuple[str, ...]:
    cards = (card for vendor in get_gpu_info().values() for card in vendor.items())
    return tuple(name for name, count in cards for _ in range(count))


def _missing(modules: Iterable[str]) -> set[str]:
    return {module for module in modules if _ask_python(_FIND_MODULE, module) is None}


def _versions(packages: Iterable[str]) -> dict[str, str]:
    return {package: version for package in packages if (version := _ask_python(_PRINT_VERSION, package))}


def _ask_python(script: str, argument: str) -> str | None:
    """What the build's Python prints, or None if it fails."""
    python = shutil.which("python") or shutil.which("python3")
    done = python and subprocess.run([python, "-c", script, argument], capture_output=True, text=True)
    return done.stdout.strip() if done and done.returncode == 0 else None
