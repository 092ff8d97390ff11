"""Refuses --test-step-resume where resuming is impossible, before anything is fetched, removed or submitted."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework.easyconfig.easyconfig import process_easyconfig
from easybuild.framework.easyconfig.tools import det_easyconfig_paths, skip_available
from easybuild.framework_patches import checkpoints, seams
from easybuild.framework_patches.state import STATE, EasystackEntries, Entries
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.errors import InputError
from easybuild.teststep.reports.text import shorten_list
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.modules import modules_tool
from easybuild.tools.robot import resolve_dependencies

_OPTION = "test-step-resume"
_NOT_BUILDING = ("module_only", "sanity_check_only", "skip")
# With one of these options, an easystack's entry may mean other files or folders than the command line would.
_RELOCATING = re.compile("path|prefix|subdir|naming|hidden|hooks|easyblock|experimental|^(from|try|include|filter)-")


def apply() -> None:
    checkpoints.add(checkpoints.BEFORE_EASYSTACK, seams.RESUME, _check_easystack)
    for point in (checkpoints.BEFORE_SUBMITTING, checkpoints.BEFORE_BUILDING):
        checkpoints.add(point, seams.RESUME, _check_entries)


def list_non_building_options() -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in _NOT_BUILDING if build_option(name)]


def _check_entries(entries: Entries) -> None:
    """Check what a command, or one entry of an easystack, is about to build."""
    if not build_option("test_step_resume") or not entries:
        return
    with refusing(f"--{_OPTION}: "):
        if options := list_non_building_options():
            raise InputError(f"{options[0]} installs no build. Leave one of the two options out.")
        _check([entry["ec"] for entry in entries], needs_kept_build=not STATE.is_easystack_resumed)


def _check_easystack(_path: str, entries: EasystackEntries) -> None:
    """Check all entries of an easystack together."""
    STATE.is_easystack_resumed = bool(build_option("test_step_resume"))
    ecs: list[Any] = []
    is_complete = True
    for name, options in entries:
        if _is_set(_OPTION, options):
            found = _read_entry(name, options)
            is_complete = is_complete and found is not None
            ecs += found or []
    if ecs:
        with refusing(f"--{_OPTION}: "):
            _check(ecs, needs_kept_build=is_complete)


def _is_set(option: str, options: Mapping[str, Any]) -> bool:
    """Return whether an option is on for an entry that has these options."""
    if options.get(f"disable-{option}"):
        return False
    value = options.get(option, build_option(option.replace("-", "_")))
    return bool(value) or (option in options and value is None)


def _read_entry(name: str, options: Mapping[str, Any]) -> list[Any] | None:
    """Return the easyconfigs that an entry will build, or None if that is known only when its turn comes."""
    from easybuild.teststep.eb.resume.store import locate_kept_build

    if any(map(_RELOCATING.search, options)):
        return None
    try:
        entries = [entry for file in det_easyconfig_paths([name]) for entry in process_easyconfig(file)]
        if not (_is_set("rebuild", options) or _is_set("force", options)):
            missing = skip_available(entries, modules_tool())
            entries = [entry for entry in entries if entry in missing or locate_kept_build(entry["ec"]).exists()]
        if entries and _is_set("robot", options):
            entries = resolve_dependencies(entries, modules_tool())
    except EasyBuildError:
        return None
    return [entry["ec"] for entry in entries]


def _check(ecs: Sequence[Any], needs_kept_build: bool) -> None:
    """Check that each easyconfig has a kept build, or that its build has never been started."""
    from easybuild.teststep.eb.resume.store import TO_RESUME, find_build

    builds = [find_build(ec) for ec in ecs]
    if needs_kept_build and not any(builds):
        reason = _explain_not_resumable(ecs)
        raise InputError(f"{reason} Nothing was changed. To build from the start, leave this option out.")
    for ec, build in zip(ecs, builds):
        if build is None and (folder := _find_used_build_folder(ec)):
            raise InputError(
                f"{_explain_not_resumable([ec])} Building it would wipe {folder}, so nothing was changed. "
                "To build it from the start, remove that folder, or build it first without this option."
            )
    TO_RESUME.update(filter(None, builds))


def _explain_not_resumable(ecs: Sequence[Any]) -> str:
    from easybuild.teststep.eb.resume.store import store

    names = " or ".join(shorten_list([os.path.basename(ec.path) for ec in reversed(ecs)], 3, "{} more"))
    return (
        f"no build of {names} is kept in {store()}. A build is kept when its test step fails or is interrupted, but "
        "not when another step fails or `eb` is killed. If it is kept elsewhere, repeat the failed run's installation "
        "prefix and --test-step-keep-path."
    )


def _find_used_build_folder(ec: Any) -> Path | None:
    """Return the folder that a new build would wipe, if an earlier build has left files there."""
    from easybuild.teststep.eb.resume.store import find_prefix

    # A real easyblock would open a log, and may alter the easyconfig.
    block = SimpleNamespace(name=ec["name"], version=ec["version"], cfg=ec, log=logging.getLogger(__name__))
    EasyBlock.gen_builddir(block)
    folder = Path(find_prefix(ec) if ec["buildininstalldir"] else block.builddir)
    return folder if any(folder.glob("*")) else None
