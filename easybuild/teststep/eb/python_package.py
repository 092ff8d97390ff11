"""The temporary installation on which EasyBuild's PythonPackage runs a package's tests."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.teststep.eb.step import module_name
from easybuild.teststep.targets.callers_shell import added_to, without_callers
from easybuild.teststep.targets.environment import startup_environment
from easybuild.teststep.targets.local import Target, snapshot_arguments, target_from_snapshot
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.run import run_shell_cmd


def install_for_tests(block: Any, settings: Sequence[str]) -> Target:
    """Have the stock step install to a temporary prefix, run `pretestopts`, and note what a test would then see.

    `settings` are variables for the tests, as NAME=VALUE.
    """
    snapshot = Path(block.tmpdir, "surroundings.json")
    snapshot.unlink(missing_ok=True)
    command = " ".join([*settings, block.python_cmd, snapshot_arguments(snapshot)])
    with changed_parameters(block.cfg, runtest=command.replace("%", "%%"), testopts=""):
        PythonPackage.test_step(block)
    return _target_from(snapshot, block.python_cmd)


def loaded_target(block: Any) -> Target:
    """Note what a test sees with the modules that are loaded now, after `pretestopts`."""
    snapshot = Path(tempfile.mkdtemp(), "surroundings.json")
    python = getattr(block, "python_cmd", None) or "python"
    run_shell_cmd(f"{block.cfg['pretestopts']} {python} {snapshot_arguments(snapshot)}")
    return replace(_target_from(snapshot, python), name=module_name(block))


def as_the_build_set_up(block: Any, target: Target, settings: str) -> Target:
    """Drop the settings that come from the shell in which `eb` was started, and not from the easyconfig or a module."""
    # `eb` sets PYTHONOPTIMIZE for itself.
    caller = {name: value for name, value in startup_environment().items() if name != "PYTHONOPTIMIZE"}
    texts = (block.cfg.get_ref(name) for name in ("pretestopts", "runtest", "modextravars"))
    words = set(re.findall(r"\w+", " ".join(map(str, texts))))
    written = {name: value for name, value in target.environment.items() if name in words}
    return without_callers(target, settings, caller, {**written, **added_to(caller, target.environment)})


@contextmanager
def changed_parameters(cfg: Any, **values: object) -> Iterator[None]:
    before = {name: cfg.get_ref(name) for name in values}
    try:
        for name, value in values.items():
            cfg[name] = value
        yield
    finally:
        for name, value in before.items():
            cfg[name] = value


def _target_from(snapshot: Path, python: str) -> Target:
    if not snapshot.exists():
        raise EasyBuildError("'pretestopts' kept the test command from running. It should end in '&& '.")
    return target_from_snapshot(snapshot, python)
