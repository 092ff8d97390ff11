"""Separates the variables that a target sets itself from those that only the caller's shell sets."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from easybuild.teststep.targets.local import Target, load_module_environment
from easybuild.teststep.targets.variables import join_patterns

# Where Python finds packages, each with the value that adds none.
_SEARCH_PATHS = {"PYTHONPATH": "", "EBPYTHONPREFIXES": "", "PYTHONUSERBASE": os.devnull}
# How Lmod and Environment Modules remember what is loaded.
MODULE_STATE = re.compile(r"LOADEDMODULES.*|_LMFILES_.*|_ModuleTable.*|__LMOD_.*|__MODULES_.*|\w+_modshare")


def drop_caller_settings(target: Target, settings: Sequence[str]) -> Target:
    """Return the target without the caller's variables that can change tests or that match `settings`."""
    if target.isolated:
        return target
    own: Mapping[str, str] = {}
    if target.name and target.name.kind == "module":
        # The caller may have loaded the module already, so only a load in a clean environment shows what it sets.
        pattern = _compile_pattern(settings)
        clean = {
            name: value
            for name, value in os.environ.items()
            if not (name in _SEARCH_PATHS or pattern.fullmatch(name) or MODULE_STATE.fullmatch(name))
        }
        loaded = load_module_environment(target.name.name, {**clean, "PATH": os.defpath})
        own = find_added_variables(os.environ, target.environment) if loaded is None else loaded
        folders = set(own.get("PATH", "").split(os.pathsep)) - set(os.defpath.split(os.pathsep))
        target = replace(target, lacks_own_python=loaded is not None and os.path.dirname(target.python) not in folders)
    return drop_inherited(target, settings, os.environ, own)


def drop_inherited(
    target: Target, settings: Sequence[str], caller: Mapping[str, str], own: Mapping[str, str]
) -> Target:
    """Return the same as `drop_caller_settings`, given the caller's variables and those that the target sets."""
    pattern, given = _compile_pattern(settings), target.environment
    dropped = [name for name in given if pattern.fullmatch(name) and caller.get(name) == given[name] != own.get(name)]
    return replace(
        target,
        environment={name: value for name, value in given.items() if name not in dropped},
        dropped=tuple(sorted(dropped)),
        own_search_paths={name: own.get(name, nothing) for name, nothing in _SEARCH_PATHS.items()},
    )


def drop_variables(target: Target, patterns: Sequence[str]) -> Target:
    given = target.environment.items()
    kept = {name: value for name, value in given if not any(re.fullmatch(each, name) for each in patterns)}
    return replace(target, environment=kept)


def find_added_variables(caller: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that differ from the caller's. A search path keeps its new entries and those of modules."""
    added = {name: value for name, value in environment.items() if caller.get(name) != value}
    for name in ("PYTHONPATH", "EBPYTHONPREFIXES"):
        old, new = (each.get(name, "").split(os.pathsep) for each in (caller, environment))
        added[name] = os.pathsep.join(each for each in new if each not in old or is_in_a_module(each, environment))
    return added


def is_in_a_module(path: str, environment: Mapping[str, str]) -> bool:
    """Return True if a path is in the prefix of a loaded EasyBuild module."""
    roots = (os.path.realpath(value) + os.sep for name, value in environment.items() if name.startswith("EBROOT"))
    return bool(path) and (os.path.realpath(path) + os.sep).startswith(tuple(roots))


def name_module_variable(kind: str, software: str) -> str:
    """Return the name of the variable in which an EasyBuild module gives its ROOT or its VERSION."""
    return f"EB{kind}" + software.replace("+", "plus").replace("-", "min").replace(".", "").upper()


def _compile_pattern(settings: Sequence[str]) -> re.Pattern[str]:
    return re.compile(join_patterns("dropped_variables", settings))
