"""The temporary installation on which EasyBuild's PythonPackage runs a package's tests."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.easyblocks.generic.configuremake import ConfigureMake
from easybuild.easyblocks.generic.mesonninja import MesonNinja
from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.framework.easyblock import INSTALL_STEP
from easybuild.teststep.eb.easyblocks import list_modules_to_load
from easybuild.teststep.paths import replacing
from easybuild.teststep.targets.callers_shell import drop_inherited, find_added_variables
from easybuild.teststep.targets.environment import read_startup_environment
from easybuild.teststep.targets.local import Target, TargetName, format_snapshot_arguments, read_target_snapshot
from easybuild.teststep.worker.redaction import find_secrets, redact
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.run import run_shell_cmd


def is_python_package(block: Any) -> bool:
    return isinstance(block, PythonPackage)


def has_test_installation(block: Any) -> bool:
    """Return True if the package can be installed in a temporary prefix. `make install` may not support that."""
    is_installed = INSTALL_STEP not in block.cfg["skipsteps"] and not getattr(block, "options", {}).get("nosource")
    return is_python_package(block) and is_installed and not isinstance(block, ConfigureMake)


def get_import_name(block: Any) -> str:
    name = getattr(block, "options", {}).get("modulename")
    return (name if isinstance(name, str) else block.name.lower().replace("-", "_")).partition(".")[0]


def prepare_test_environment(block: Any) -> dict[str, str]:
    """Make a test installation if possible. Return the build's variables, with that installation first."""
    if not has_test_installation(block):
        return dict(os.environ)
    if isinstance(block, MesonNinja) and getattr(block, "use_meson", True):
        # pip would compile the package again, and without the easyblock's options.
        stage = tempfile.mkdtemp()
        with override_parameters(block.cfg, preinstallopts=f"export DESTDIR={stage} && {block.cfg['preinstallopts']}"):
            MesonNinja.install_step(block)
        return prepend_prefix(os.environ, stage + block.installdir)
    block.testinstall = True
    with override_parameters(block.cfg, pretestopts=""):
        return dict(install_for_tests(block, ()).environment)


def find_package_folders(prefix: Path) -> list[Path]:
    return [*prefix.glob("lib*/*/*-packages"), *prefix.glob("local/lib*/*/*-packages")]


def prepend_prefix(environment: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Return the environment with an installation's programs and Python packages first on the search paths."""
    folders = {"PATH": [Path(prefix, "bin")], "PYTHONPATH": find_package_folders(Path(prefix))}
    paths = {name: filter(None, [*map(str, own), environment.get(name)]) for name, own in folders.items() if own}
    return {**environment, **{name: os.pathsep.join(path) for name, path in paths.items()}}


def install_for_tests(block: Any, settings: Sequence[str]) -> Target:
    """Let the stock step install to a temporary prefix and run `pretestopts`. Return the resulting target.

    `settings` are variables for the tests, as NAME=VALUE.
    """
    snapshot = Path(tempfile.mkdtemp(), "surroundings.json")
    command = " ".join([*settings, block.python_cmd, format_snapshot_arguments(snapshot)])
    with override_parameters(block.cfg, runtest=command.replace("%", "%%"), testopts=""):
        PythonPackage.test_step(block)
    return _read_snapshot(snapshot, block.python_cmd)


def name_module_target(block: Any) -> TargetName:
    return TargetName("module", " ".join(list_modules_to_load(block)))


def capture_loaded_target(block: Any) -> Target:
    """Return the target for the modules that are loaded now."""
    python = getattr(block, "python_cmd", None) or "python"
    return replace(capture_target(block, python, os.environ), name=name_module_target(block))


def capture_target(block: Any, python: str, environment: Mapping[str, str]) -> Target:
    snapshot = Path(tempfile.mkdtemp(), "surroundings.json")
    run_shell_cmd(f"{block.cfg['pretestopts']} {python} {format_snapshot_arguments(snapshot)}", env=dict(environment))
    return _read_snapshot(snapshot, python)


def write_launcher(path: Path, block: Any, target: Target, folder: Path | None = None) -> Path:
    """Write a script that starts the target's program, in `folder` if given, and return its path.

    The script has only the variables that the build has set, because the others may be secrets. It also omits the
    build's own secrets and temporary folders.
    """
    initial = (block.master if block.is_extension else block).initial_environ
    changed = {name: value for name, value in target.environment.items() if value != initial.get(name)}
    secrets = find_secrets(target.environment)
    changed = {name: value for name, value in changed.items() if not _is_private(name, value, secrets)}
    exports = [f"export {name}={shlex.quote(value)}" for name, value in changed.items() if name.isidentifier()]
    if folder:
        exports.append(f"cd {shlex.quote(str(folder))} || exit")
    with replacing(path) as script:
        script.touch(0o777)
        script.write_text("\n".join(["#!/bin/sh", *exports, f'exec {shlex.quote(target.python)} "$@"\n']))
    return path


def _is_private(name: str, value: str, secrets: list[str]) -> bool:
    if name.endswith("PATH") and "://" not in value:
        return False
    return value.startswith(os.path.join(tempfile.gettempdir(), "")) or redact(value, secrets) != value


def drop_shell_settings(block: Any, target: Target, settings: Sequence[str]) -> Target:
    """Return the target without the settings that come only from the shell in which `eb` was started."""
    # `eb` sets PYTHONOPTIMIZE for itself.
    caller = {name: value for name, value in read_startup_environment().items() if name != "PYTHONOPTIMIZE"}
    texts = (block.cfg.get_ref(name) for name in ("pretestopts", "runtest", "modextravars"))
    words = set(re.findall(r"\w+", " ".join(map(str, texts))))
    written = {name: value for name, value in target.environment.items() if name in words}
    return drop_inherited(target, settings, caller, {**written, **find_added_variables(caller, target.environment)})


@contextmanager
def override_parameters(cfg: Any, **values: object) -> Iterator[None]:
    before = {name: cfg.get_ref(name) for name in values}
    try:
        for name, value in values.items():
            cfg[name] = value
        yield
    finally:
        for name, value in before.items():
            cfg[name] = value


def _read_snapshot(snapshot: Path, python: str) -> Target:
    if not snapshot.exists():
        raise EasyBuildError("'pretestopts' kept the test command from running. It should end in '&& '.")
    return read_target_snapshot(snapshot, python)
