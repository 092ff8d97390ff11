"""The environment in which modules are loaded: the caller's, without its modules and its search paths."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from easybuild.teststep.targets.callers_shell import MODULE_STATE
from easybuild.teststep.targets.environment import build_thread_variables
from easybuild.teststep.targets.variables import join_patterns, read_variable_lists
from easybuild.teststep.tree.layout import Tree
from easybuild.teststep.tree.rules import read_tree_rules

_OF_LOADED_MODULES = re.compile(r"EB(ROOT|VERSION|DEVEL|EXTSLIST)\w+|LMOD_FAMILY_\w+|BASH_ENV|ENV")


def clean_environment(caller: Mapping[str, str], tree: Tree) -> tuple[dict[str, str], list[str]]:
    """Return the variables to start from, and the names of the caller's own settings that are left out."""
    rules = read_tree_rules()
    unwanted = re.compile(join_patterns("dropped_variables", rules["dropped_variables"]))
    roots = tuple(f"{value}/" for name, value in caller.items() if name.startswith("EBROOT") and value.count("/") > 1)
    kept, dropped = {}, []
    for name, value in caller.items():
        if MODULE_STATE.fullmatch(name) or _OF_LOADED_MODULES.fullmatch(name):
            continue
        entries = value.split(os.pathsep)
        # The modules tool may itself be an installation of the tree.
        if not name.startswith(("LMOD_", "MODULE")):
            entries = [each for each in entries if not (f"{each}/".startswith(roots) or tree.find_owner(each))]
        if unwanted.fullmatch(name):
            dropped += [name] if any(entries) and name in rules["named_variables"] else []
        elif entries:
            kept[name] = os.pathsep.join(entries)
    kept["PATH"] = kept.get("PATH") or os.defpath
    defaults = {**read_variable_lists()["mpi_variables"], **read_variable_lists()["parallel_mpi_variables"]}
    return {**defaults, **kept, **build_thread_variables(1), **rules["variables"]}, sorted(dropped)
