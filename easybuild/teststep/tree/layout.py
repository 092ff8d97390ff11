"""The modules of a tree: their names, their dependencies, and what has to be loaded before each."""

from __future__ import annotations

import functools
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from easybuild.teststep.tree.module_files import ModuleFile, list_module_files

# In EasyBuild's hierarchies, only a module can make these folders visible.
_INNER_LEVELS = ("Compiler", "MPI", "Toolchain")


@dataclass(frozen=True, eq=False)
class Module:
    # Its path below the folder of all modules, as in Compiler/GCC/14.2.0/GSL/2.8.
    name: str
    # The name to load, as in GSL/2.8, once `folder` is on $MODULEPATH.
    short_name: str
    folder: str
    file: ModuleFile

    @property
    def root(self) -> str:
        return self.file.root


class Tree:
    def __init__(self, prefix: str, tops: Sequence[str], reads_lua: bool) -> None:
        self.prefix, self.tops = prefix, tops
        self.warnings: list[str] = []
        self._rebase = functools.lru_cache(None)(self._spell_below_tops)
        self._look_up = functools.lru_cache(None)(self._find_named)
        files = [(top, file) for top in tops for file in list_module_files(top, self.warnings)]
        self._opened = {self._rebase(folder) for _, file in files for folder in file.opens}
        self.modules: dict[str, Module] = {}
        # Of two files with one name, the modules tool takes the one in its own language.
        for top, file in sorted(files, key=lambda each: (tops.index(each[0]), each[1].is_lua != reads_lua)):
            if file.is_valid or os.path.isdir(os.path.join(prefix, "software", *file.path.split("/")[-2:])):
                self._add(top, file)
        self.modules = dict(sorted(self.modules.items()))
        self._by_folder: dict[str, dict[str, Module]] = {}
        self._openers: dict[str, list[Module]] = {}
        self._by_root: dict[str, list[Module]] = {}
        self._by_file = {os.path.realpath(each.file.path): each for each in self.modules.values()}
        # A module that only stands for the system's software has a root like /usr, with all kinds of things in it.
        above = (
            each for path in (*tops, *(file.root for _, file in files)) for each in _list_parents(os.path.dirname(path))
        )
        self._shared_folders = {"", "/", "/usr", "/usr/local", *above}
        for module in self.modules.values():
            self._by_folder.setdefault(module.folder, {})[module.short_name] = module
            for folder in module.file.opens:
                self._openers.setdefault(self._rebase(folder), []).append(module)
            if self.is_installation(module.root):
                for root in dict.fromkeys([module.root, os.path.realpath(module.root)]):
                    self._by_root.setdefault(root, []).append(module)
        self.entry_folders = [each for each in self._by_folder if each in tops or not self._is_inner(each)]
        self.list_dependencies = functools.lru_cache(None)(self._list_dependencies)

    def is_installation(self, folder: str) -> bool:
        is_shared = folder in self._shared_folders and not os.path.isdir(os.path.join(folder, "easybuild/reprod"))
        return os.path.isabs(folder) and not is_shared

    def _spell_below_tops(self, folder: str) -> str:
        """Return a folder as it is spelt below `tops`. A module may name it through a link."""
        real = os.path.realpath(folder)
        for top in self.tops:
            if f"{real}/".startswith(f"{os.path.realpath(top)}/"):
                return os.path.normpath(os.path.join(top, os.path.relpath(real, os.path.realpath(top))))
        return real

    def _add(self, top: str, file: ModuleFile) -> None:
        stem = file.path.removesuffix(".lua")
        folder, name = self._find_folder(top, file), os.path.relpath(stem, top)
        if name in self.modules:
            if self.modules[name].file.path.removesuffix(".lua") == stem:
                return
            name = stem  # Another folder of modules has that name too.
        self.modules[name] = Module(name, os.path.relpath(stem, folder), folder, file)

    def _find_folder(self, top: str, file: ModuleFile) -> str:
        """Return the folder that has to be on $MODULEPATH."""
        parent = os.path.dirname(file.path)
        for name in file.conflicts:
            if parent.endswith(f"/{name}") and len(parent) - len(name) > len(top):
                return parent.removesuffix(f"/{name}")
        opened = (each for each in _list_parents(parent) if each in self._opened and len(each) >= len(top))
        core = os.path.join(top, "Core")
        return next(opened, core if parent.startswith(f"{core}/") else top)

    def _is_inner(self, folder: str) -> bool:
        return folder in self._openers or any(
            os.path.relpath(folder, top).partition("/")[0] in _INNER_LEVELS for top in self.tops
        )

    def list_openers(self, module: Module) -> list[Module] | None:
        """Return the modules to load first, in order. Return None if no module makes this one visible."""
        chain: list[Module] = []
        folders = [module.folder]
        while folders[-1] not in self.entry_folders:
            openers = [each for each in self._openers.get(folders[-1], ()) if each.folder not in folders]
            if not openers:
                return None
            # Two compilers may open a level together. Two builds of one cannot be loaded together.
            openers.sort(key=lambda each: ("/." in each.short_name, len(each.name)), reverse=True)
            distinct = {os.path.dirname(each.short_name): each for each in openers if each.folder == openers[-1].folder}
            chain[:0] = distinct.values()
            folders.append(openers[-1].folder)
        return chain

    def _list_dependencies(self, module: Module) -> list[Module]:
        """Return the modules that loading this one probably loads too, by the text of their files."""
        found = list(dict.fromkeys([*(self.list_openers(module) or ()), module]))
        visible = dict.fromkeys([module.folder, *self.entry_folders])
        seen = set(found)
        for each in found:
            visible.update(dict.fromkeys(map(self._rebase, each.file.opens)))
            for dependency in (other for name in each.file.loads for other in self._look_up(name, tuple(visible))):
                if dependency not in seen:
                    seen.add(dependency)
                    found.append(dependency)
        return [each for each in found if each is not module]

    def _find_named(self, name: str, folders: tuple[str, ...]) -> list[Module]:
        """Return the module with a name. An alias such as Java/11 may stand for any version."""
        levels = [self._by_folder.get(folder, {}) for folder in folders]
        exact = [level[name] for level in levels if name in level]
        return exact[:1] or [each for level in levels for key, each in level.items() if key.startswith(name)]

    def find_by_file(self, path: str) -> Module | None:
        return self._by_file.get(os.path.realpath(path))

    def find_owner(self, path: str) -> Module | None:
        """Return the module in whose installation a path lies."""
        return next((self._by_root[each][0] for each in _list_parents(path) if each in self._by_root), None)

    def list_orphans(self) -> list[str]:
        """Return the installations that no module names."""
        found = glob.glob(os.path.join(glob.escape(self.prefix), "software/*/*/easybuild"))
        named = {"/".join(module.name.replace("/.", "/").split("/")[-2:]) for module in self.modules.values()}
        roots = (root for root in map(os.path.dirname, found) if "/".join(root.split("/")[-2:]) not in named)
        # The installation of an alias, such as Java/11, has no module file.
        aliased = (root for root in roots if not self._has_alias(root))
        return sorted(root for root in aliased if not self.find_owner(os.path.realpath(root)))

    def _has_alias(self, root: str) -> bool:
        name = root.split("/")[-2]
        return any(
            glob.glob(os.path.join(glob.escape(each), glob.escape(name), ".modulerc*")) for each in self._by_folder
        )


def _list_parents(path: str) -> Iterator[str]:
    """Yield a path, and the folders above it."""
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)
