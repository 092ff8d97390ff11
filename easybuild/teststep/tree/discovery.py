"""Finds the modules of a prefix, and those of them that the user has asked for."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.tree.layout import Module, Tree
from easybuild.teststep.tree.module_files import list_module_files


def read_tree(prefix: Path, module_paths: Sequence[Path], reads_lua: bool) -> Tree:
    for folder in (prefix, *module_paths):
        if not (folder.is_dir() and os.access(folder, os.R_OK | os.X_OK)):
            problem = "is not a folder that you can read" if os.path.exists(folder) else "does not exist"
            raise InputError(f"{folder} {problem}. Name EasyBuild's prefix, or its folder of modules.")
    tops = [_enter(str(each)) for each in module_paths] or _find_tops(str(prefix))
    tree = Tree(str(prefix), list(dict.fromkeys(tops)), reads_lua)
    if not tree.modules:
        raise InputError(
            f"No module was found in {', '.join(tops) or prefix}. Name EasyBuild's prefix, which has modules/all. "
            "If the modules are elsewhere, add --module-path DIR."
        )
    if not reads_lua and all(module.file.is_lua for module in tree.modules.values()):
        raise InputError("These modules are written in Lua, which Environment Modules cannot read. Set up Lmod.")
    return tree


def _enter(folder: str) -> str:
    """Return the folder of all modules. Those beside it only have links to them, by class."""
    inner = os.path.join(folder, "all")
    return inner if os.path.isdir(inner) else folder


def _find_tops(prefix: str) -> list[str]:
    for name in (os.environ.get("EASYBUILD_SUBDIR_MODULES"), "modules", "modulefiles"):
        if name and os.path.isdir(os.path.join(prefix, name)):
            return [_enter(os.path.join(prefix, name))]
    # The prefix has only software, or only modules.
    named = [os.environ.get("EASYBUILD_INSTALLPATH_MODULES", ""), *os.environ.get("MODULEPATH", "").split(os.pathsep)]
    folders = (os.path.abspath(each) for each in named if os.path.isdir(each))
    tops = dict.fromkeys(_enter(os.path.dirname(each) if each.endswith("/Core") else each) for each in folders)
    outer = [top for top in tops if not any(top.startswith(f"{other}/") for other in tops)]
    if serving := [top for top in outer if _has_software_in(top, prefix)]:
        return serving
    has_software = any(any(Path(prefix).glob(f"{depth}/easybuild")) for depth in ("*/*", "*/*/*"))
    return [] if has_software else [_enter(prefix)]


def _has_software_in(top: str, prefix: str) -> bool:
    roots = (os.path.realpath(file.root) for file in list_module_files(top, []) if file.root)
    return any(root.startswith(f"{os.path.realpath(prefix)}/") for root in roots)


def select_modules(tree: Tree, patterns: Sequence[str], excluded: Sequence[str]) -> list[Module]:
    modules = list(tree.modules.values())
    for pattern in patterns:
        if not any(_matches(module, pattern) for module in modules):
            hint = did_you_mean(pattern, (name for module in modules for name in _list_names(module)))
            raise InputError(f"No module matches '{pattern}'.{hint} Write a pattern like GSL, 'GSL/2.*' or '*-2025a'.")
    chosen = [each for each in modules if not patterns or any(_matches(each, pattern) for pattern in patterns)]
    chosen = [each for each in chosen if not any(_matches(each, pattern) for pattern in excluded)]
    if not chosen:
        raise InputError("--exclude leaves no module to check. Use a narrower pattern.")
    return chosen


def _list_names(module: Module) -> list[str]:
    short = module.short_name
    software = os.path.dirname(short) or short
    return [module.name, short, short.replace("/.", "/"), software, os.path.basename(software)]


def _matches(module: Module, pattern: str) -> bool:
    return any(fnmatch.fnmatchcase(name.lower(), pattern.lower().rstrip("/")) for name in _list_names(module))
