"""What the checks of one loaded module share."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from easybuild.teststep.tree.commands import CommandRunner
from easybuild.teststep.tree.layout import Tree
from easybuild.teststep.tree.loading import LoadedModule
from easybuild.teststep.tree.model import ModuleResult
from easybuild.teststep.tree.sanity_spec import SanitySpec
from easybuild.teststep.worker.general.model import Flaw
from easybuild.teststep.worker.general.scope import Scope


@dataclass
class ModuleContext:
    tree: Tree
    loaded: LoadedModule
    spec: SanitySpec
    scope: Scope
    runner: CommandRunner
    result: ModuleResult
    # True if the installation was unpacked, and not compiled at the site.
    is_prebuilt: bool
    # False if nothing keeps a command from writing to the installation.
    is_guarded: bool
    # All that the general checks have found, also what is only evidence.
    flaws: Sequence[Flaw] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.loaded.module.name

    @property
    def root(self) -> str:
        return self.loaded.root

    @property
    def environment(self) -> Mapping[str, str]:
        return self.loaded.environment

    def name_owner(self, path: str) -> str:
        """Return the module that has a file, or "" for a file outside the tree."""
        if path.startswith((f"{self.root}/", f"{self.scope.disk.resolve(self.root)}/")):
            return self.name
        owner = self.tree.find_owner(os.path.normpath(path))
        return owner.name if owner else ""

    def name_file(self, path: str) -> str:
        """Return a text like "lib/libz.so of zlib/1.3", or the path of a file outside the tree."""
        owner = self.name_owner(path)
        if not owner:
            return path
        root = self.root if owner == self.name else self.tree.modules[owner].root
        top = root if path.startswith(f"{root}/") else self.scope.disk.resolve(root)
        return f"{os.path.relpath(path, top).rpartition('site-packages/')[2]} of {owner}"
