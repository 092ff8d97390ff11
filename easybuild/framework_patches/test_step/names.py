"""Warns of a NAME in --test-step-input that matches nothing in the whole `eb` run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from easybuild.framework.easyconfig.easyconfig import process_easyconfig
from easybuild.framework.easyconfig.tools import det_easyconfig_paths
from easybuild.framework_patches.options import named_lists, software_key
from easybuild.framework_patches.state import STATE
from easybuild.framework_patches.test_step.parts import parts_of
from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.errors import did_you_mean
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.modules import modules_tool
from easybuild.tools.robot import resolve_dependencies


def check_names(entries: Sequence[dict[str, Any]]) -> None:
    """Check the options of a command, or those that an easystack's entry adds."""
    _warn((name for name in _given() if name not in STATE.checked_names), entries)


def check_names_in_easystack(path: str) -> None:
    """Check those of the command against all entries, of which stock reads each only when its turn comes."""
    from easybuild.framework.easystack import parse_easystack

    STATE.checked_names = _given()
    if not STATE.checked_names:
        return
    entries = []
    try:
        for name, options in parse_easystack(path).ec_opt_tuples:
            found = [entry for file in det_easyconfig_paths([name]) for entry in process_easyconfig(file)]
            if build_option("robot") or "robot" in (options or {}):
                found = resolve_dependencies(found, modules_tool(), retain_all_deps=True)
            entries += found
    except EasyBuildError as error:
        # An entry may bring its own robot path or pull request.
        print_warning(f"The names in --test-step-input are not checked, as an entry cannot be read yet: {error.msg}")
    else:
        _warn(STATE.checked_names, entries)


def _given() -> list[str]:
    return list(named_lists(build_option("test_step_input") or []))


def _warn(given: Iterable[str], entries: Sequence[dict[str, Any]]) -> None:
    for name in given:
        built = [each for entry in entries for each in (entry["ec"]["name"], *(p.name for p in parts_of(entry["ec"])))]
        if name not in map(software_key, built):
            print_warning(
                f"--test-step-input names '{name}', which is not being built, so that list is not used."
                + did_you_mean(name, built)
            )
