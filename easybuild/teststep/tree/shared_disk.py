"""One record of ELF files for all threads, so that each library is read once and is kept only while it is needed."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence

from easybuild.teststep.tree.layout import Module, Tree
from easybuild.teststep.worker.general.disk import Disk
from easybuild.teststep.worker.general.elf import Elf

_LOCKS = 1024


class SharedDisk(Disk):
    def __init__(self, tree: Tree, modules: Sequence[Module]) -> None:
        super().__init__()
        self._tree = tree
        self._file_locks = [threading.Lock() for _ in range(_LOCKS)]
        self._lock = threading.Lock()
        # By module: how many checks will still load it, and its files that were read.
        self._users = Counter(each for module in modules for each in (module, *tree.list_dependencies(module)))
        self._files: dict[Module | None, list[str]] = {}

    def read_elf(self, path: str) -> Elf | None:
        real = self.resolve(path)
        with self._file_locks[hash(real) % _LOCKS]:
            if real not in self._elves:
                self._files.setdefault(self._tree.find_owner(real), []).append(real)
            return super().read_elf(real)

    def release(self, module: Module) -> None:
        """Forget what no later check needs, once a module is checked."""
        with self._lock:
            used = [module, *self._tree.list_dependencies(module)]
            self._users.subtract(used)
            unneeded = [path for each in used if self._users[each] <= 0 for path in self._files.pop(each, ())]
            # Other modules do not need its programs and plugins.
            unneeded += [path for path in self._files.get(module, ()) if not self._is_library(path)]
        for path in unneeded:
            with self._file_locks[hash(path) % _LOCKS]:
                self.forget(path)

    def _is_library(self, path: str) -> bool:
        elf = self._elves.get(path)
        return path.rpartition("/")[2].startswith("lib") or bool(elf and elf.soname)
