"""The rules for experimental easyconfigs, with the messages that explain them."""

from __future__ import annotations

import os
from collections.abc import Sequence

from easybuild.framework.easyconfig.easyconfig import ActiveMNS, EasyConfig
from easybuild.framework_patches.experimental import folders, providers
from easybuild.framework_patches.experimental.folders import FLAG
from easybuild.framework_patches.experimental.naming import SUFFIX, has_experimental_module
from easybuild.framework_patches.experimental.providers import Software
from easybuild.framework_patches.state import STATE
from easybuild.teststep.eb.easyconfig_text import is_experimental
from easybuild.teststep.errors import InputError
from easybuild.tools.modules import modules_tool
from easybuild.tools.toolchain.utilities import search_toolchain

UNFIT_OPTIONS = {
    "bwrap": "it would bind another directory than the one installed to",
    "containerize": "the EasyBuild in the container would install it under the mature name",
    "package": "its package would replace the mature one",
}


def make_flag_error(path: str) -> InputError:
    return InputError(f"{path} is an experimental easyconfig. Add {FLAG} to use it.")


def check_allowed(ec: EasyConfig) -> None:
    value = ec.get_ref("experimental")
    if not isinstance(value, bool):
        raise InputError(f"{ec.path}: experimental must be True or False, not {value!r}.")
    if value != is_experimental(ec.path):
        raise InputError(
            f"{ec.path}: experimental is set by a hook or by computation, which easyconfigs that depend on this one "
            f"cannot see. Write a plain line 'experimental = {value}', or use --try-amend=experimental={value}."
        )
    if value and not folders.are_allowed():
        raise make_flag_error(ec.path)


def check(ec: EasyConfig) -> None:
    check_allowed(ec)
    if ec["experimental"]:
        _check_kind(ec)
        for option, reason in UNFIT_OPTIONS.items():
            if getattr(STATE.options, option, False):
                raise InputError(f"{ec.path} is experimental, and --{option} cannot handle that: {reason}. Drop it.")
    elif dependencies := list_experimental_deps(ec):
        raise _make_dependency_error(ec, dependencies[0])


def list_experimental_deps(ec: EasyConfig) -> list[Software]:
    return list(filter(has_experimental_module, ec.dependencies()))


def _make_dependency_error(ec: EasyConfig, dependency: Software) -> InputError:
    path = providers.choose_file(dependency)
    message = (
        f"{ec.path} depends on {path or 'the module ' + dependency['full_mod_name']}, which is experimental, so it "
        "must be experimental too. Add 'experimental = True' to it, or name it on the command line with "
        "--try-amend=experimental=True."
    )
    if mature := _find_mature_file(dependency):
        message += f" To use the mature {mature} instead, take the experimental one off the command line."
    return InputError(message if folders.are_allowed() else f"{message} Either way, add {FLAG}.")


def _find_mature_file(dependency: Software) -> str | None:
    path = providers.find_on_robot_path(dependency)
    return path if path and not is_experimental(path) else None


def _find_mature_module(dependency: Software) -> str | None:
    """Return the mature module that a job would use, since it sees neither the named file nor its --try-* copy."""
    path = providers.find_on_robot_path(dependency)
    if path and not os.path.basename(os.path.dirname(path)).startswith("tweaked_"):
        return None
    folder, hidden = os.path.split(dependency["full_mod_name"].removesuffix(SUFFIX))
    name = os.path.join(folder, hidden if dependency["hidden"] else hidden[1:])
    return name if modules_tool().exist([name])[0] else None


def _check_kind(ec: EasyConfig) -> None:
    toolchains = {each.NAME for each in search_toolchain("")[1]}
    if ec["name"] in toolchains or ec["easyblock"] == "Toolchain" or ec["moduleclass"] == "toolchain":
        reason = "it is a toolchain, and the names of what is built with it would not show that"
    elif ec["easyblock"] == "ModuleRC":
        reason = "it defines an alias in a .modulerc that mature modules share"
    elif ActiveMNS().det_modpath_extensions(ec):
        reason = "it opens a level of the module hierarchy, which it would share with the mature build"
    else:
        return
    raise InputError(
        f"{ec.path} cannot be experimental: {reason}. Remove 'experimental = True', and try it out under another "
        "--installpath."
    )


def check_jobs(ecs: Sequence[EasyConfig]) -> None:
    """Refuse --job if a job would find a mature dependency instead. Each job is given only its own easyconfig."""
    for ec in ecs:
        for dependency in list_experimental_deps(ec):
            name = "-".join(providers.make_key(dependency))
            if mature := _find_mature_file(dependency) or _find_mature_module(dependency):
                raise InputError(
                    f"With --job, {os.path.basename(ec.path)} would be built on the mature {mature}, not on the "
                    f"experimental {name} on the command line. Build them without --job, in one command."
                )
