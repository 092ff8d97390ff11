"""Usage: links.py OUTPUT PATH...

Finds the ELF files that need PyTorch's libraries, and the Python files that import torch. Files are only read.
It reads them with the general checks' code and imports nothing else of ours, so that it can also run in a container.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from easybuild.teststep.worker.general.disk import Disk
from easybuild.teststep.worker.general.linking import expand_search_path

# Not libtorchvision or libtorchaudio. auditwheel adds a hash to the name of a library that it bundles.
_TORCH_LIBRARY = re.compile(
    r"lib(torch(_(cpu|cuda(_linalg|_cpp|_cu)?|hip|xpu|python|global_deps|nvshmem))?|c10(_(cuda|hip|xpu))?)"
    r"(-[0-9a-f]{8})?\.so(\.\d+)*"
)
_TORCH_HELPER = re.compile(r"lib(shm|caffe2_\w+)\.so")
_TORCH_SYMBOL = re.compile(r"_ZNK?(3c10|2at|5torch)\d")
_IMPORT = re.compile(rb"^[ \t]*(import[ \t]+([\w. \t]+,[ \t]*)*torch\b|from[ \t]+torch[. \t])", re.M)
_PACKAGE = re.compile(r"(.*/(?:site|dist)-packages)/(?:[^/]+\.egg/)?([^/.]+)")
# These are most of an installation's files, and never ELF. Opening each would be slow on a network file system.
_SKIPPED_ENDINGS = (".h", ".hpp", ".cuh", ".pyc", ".pyi", ".c", ".cpp", ".txt", ".json", ".html", ".png", ".a", ".o")
_SKIPPED_FOLDERS = frozenset(("__pycache__", ".git"))
_MAX_SOURCE_BYTES = 2**22


@dataclass(frozen=True)
class Binary:
    needed: tuple[str, ...]
    soname: str
    search_path: tuple[str, ...]
    # True if the file calls PyTorch's C++ functions without linking to them, and relies on `import torch`.
    underlinked: bool


@dataclass(frozen=True)
class Owner:
    name: str
    # 'module', 'package' or 'folder'
    kind: str
    prefix: str


class Scan:
    def __init__(self, paths: Sequence[str]) -> None:
        self.roots = [os.path.realpath(path) for path in paths]
        self.binaries: dict[str, Binary] = {}
        self.importers: set[str] = set()
        self.warnings: list[str] = []
        self._by_name: dict[str, set[str]] = defaultdict(set)
        self._read: dict[str, Binary | None] = {}
        self._disk = Disk()
        self.prefix_of = functools.lru_cache(None)(self._prefix_of)
        for path in dict.fromkeys(file for root in self.roots for file in self._walk(root)):
            self._add(path)
        for folder, reason in self._disk.unlisted.items():
            self.warnings.append(f"{folder} cannot be read ({reason})")

    def _walk(self, root: str) -> Iterator[str]:
        if not os.path.isdir(root):
            yield root
            return
        for entry in self._disk.walk(root, _SKIPPED_FOLDERS):
            if entry.is_symlink() and os.path.isdir(entry.path):
                if not self._is_scanned(self._disk.resolve(entry.path)):
                    self.warnings.append(f"{entry.path} leads out of the scanned paths and was not followed")
            elif not entry.name.endswith(_SKIPPED_ENDINGS):
                yield entry.path

    def _is_scanned(self, path: str) -> bool:
        return any(os.path.commonpath([root, path]) == root for root in self.roots)

    def _add(self, path: str) -> None:
        real = self._disk.resolve(path)
        if real != path and self._is_scanned(real):
            self._by_name[os.path.basename(path)].add(real)
        elif path.endswith(".py"):
            if self._imports_torch(path):
                self.importers.add(path)
        elif binary := self.binary(real):
            self.binaries[path] = binary
            for name in filter(None, (os.path.basename(path), binary.soname)):
                self._by_name[name].add(path)

    def _imports_torch(self, path: str) -> bool:
        # Opening a pipe or a device could block, or have side effects.
        if not os.path.isfile(path):
            return False
        try:
            with open(path, "rb") as file:
                return bool(_IMPORT.search(file.read(_MAX_SOURCE_BYTES)))
        except OSError as error:
            self.warnings.append(f"{path} cannot be read ({error.strerror})")
            return False

    def binary(self, path: str) -> Binary | None:
        if path not in self._read:
            self._read[path] = self._read_binary(path)
            # Only the names are needed, and not the symbols.
            self._disk.forget(path)
        return self._read[path]

    def _read_binary(self, path: str) -> Binary | None:
        elf = self._disk.read_elf(path)
        if damage := self._disk.damage.get(path):
            problem = "is a damaged ELF file" if os.access(path, os.R_OK) else "cannot be read"
            self.warnings.append(f"{path} {problem} ({damage})")
        # A static program, or a file with only debugging symbols, has none of these.
        if elf is None or not (elf.needed or elf.soname or elf.defined or elf.undefined):
            return None
        is_linked = any(_TORCH_LIBRARY.fullmatch(os.path.basename(name)) for name in elf.needed)
        calls_torch = any(_TORCH_SYMBOL.match(symbol.name) for symbol in elf.undefined)
        folders = expand_search_path(self._disk, elf, path)
        return Binary(tuple(elf.needed), elf.soname, folders, underlinked=calls_torch and not is_linked)

    def resolve(self, path: str, binary: Binary, name: str) -> list[str]:
        """Return the files that `name` may refer to. Without an RPATH, the loaded modules decide, so return all."""
        for folder in binary.search_path:
            if os.path.isfile(candidate := os.path.join(folder, name)):
                return [os.path.realpath(candidate)]
        if os.path.isabs(name):
            return [os.path.realpath(name)]
        candidates = sorted(self._by_name.get(name, ()))
        return [other for other in candidates if self.owner(other) == self.owner(path)] or candidates

    def find_chains(self) -> dict[str, list[str]]:
        """For each file that needs PyTorch, return the shortest chain of files, ending with a PyTorch library name."""
        find_chains: dict[str, list[str]] = {}
        needed_by: dict[str, list[str]] = defaultdict(list)
        queue, seen = list(self.binaries.items()), set(self.binaries)
        for path, binary in queue:
            names = sorted(filter(_TORCH_LIBRARY.fullmatch, map(os.path.basename, binary.needed)))
            if names or binary.underlinked:
                find_chains[path] = [path, names[0] if names else ""]
                continue
            for library in (found for name in binary.needed for found in self.resolve(path, binary, name)):
                needed_by[library].append(path)
                if library not in seen and (outside := self.binary(os.path.realpath(library))):
                    seen.add(library)
                    queue.append((library, outside))
        reached = list(find_chains)
        for library in reached:
            for path in needed_by[library]:
                if path not in find_chains:
                    find_chains[path] = [path, *find_chains[library]]
                    reached.append(path)
        return find_chains

    def _prefix_of(self, folder: str) -> str:
        """Return the installation that contains a folder. EasyBuild copies the easyconfig to PREFIX/easybuild/."""
        if _find_easyconfigs(folder):
            return folder
        return "" if folder == os.path.dirname(folder) else self.prefix_of(os.path.dirname(folder))

    def owner(self, path: str) -> Owner:
        if prefix := self.prefix_of(os.path.dirname(path)):
            return Owner("/".join(prefix.split("/")[-2:]), "module", prefix)
        if package := _PACKAGE.match(path):
            return Owner(package[2], "package", package[1])
        return Owner(os.path.dirname(path), "folder", os.path.dirname(path))

    def find_rpath_torch(self, chain: Sequence[str]) -> str:
        """Return the PyTorch library that an RPATH leads to. It is used no matter which module is loaded."""
        binary = self.binary(os.path.realpath(chain[-2]))
        if binary is None:
            return ""
        candidates = (os.path.join(folder, chain[-1]) for folder in binary.search_path)
        return next(map(os.path.normpath, filter(os.path.isfile, candidates)), "")


def _find_easyconfigs(prefix: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(prefix), "easybuild", "*.eb"))


def _is_torch_itself(path: str) -> bool:
    name, package = os.path.basename(path), _PACKAGE.match(path)
    in_package = package is not None and package[2] in ("torch", "functorch", "torchgen")
    is_library = bool(_TORCH_LIBRARY.fullmatch(name) or _TORCH_HELPER.match(name))
    return in_package or is_library or name == "torch_shm_manager"


def _read_easyconfigs(owner: Owner) -> Iterator[str]:
    for path in _find_easyconfigs(owner.prefix):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            yield file.read()


def find_links(paths: Sequence[str]) -> dict[str, Any]:
    scan = Scan(paths)
    linked: dict[Owner, list[dict[str, Any]]] = defaultdict(list)
    for path, chain in sorted(scan.find_chains().items()):
        if path in scan.binaries and not _is_torch_itself(path):
            entry = {"path": path, "needs": chain[-1], "through": chain[1:-1], "rpath": scan.find_rpath_torch(chain)}
            linked[scan.owner(path)].append(entry)
    importing: dict[Owner, set[str]] = defaultdict(set)
    for path in scan.importers:
        if not _is_torch_itself(path) and scan.owner(path) not in linked:
            package = _PACKAGE.match(path)
            importing[scan.owner(path)].add(package[2] if package else os.path.basename(path))
    providers = {scan.owner(path) for path in scan.binaries if re.match(r"libc10[.-]", os.path.basename(path))}

    def sort(owners: Iterable[Owner]) -> list[Owner]:
        return sorted(owners, key=lambda owner: (owner.name.lower(), owner.prefix))

    def describe(owner: Owner, **details: Any) -> dict[str, Any]:
        return {**vars(owner), "easyconfigs": list(_read_easyconfigs(owner)), **details}

    return {
        "elf_files": len(scan.binaries),
        "pytorch": list(map(vars, sort(providers))),
        "rebuild": [describe(owner, files=linked[owner]) for owner in sort(linked)],
        "import_only": [describe(each, packages=sorted(importing[each])) for each in sort(set(importing) - providers)],
        "warnings": scan.warnings,
    }


def main(output: str, *paths: str) -> None:
    missing = [path for path in paths if not os.path.exists(path)]
    with open(output, "w") as file:
        json.dump({"missing": missing} if missing else find_links(paths), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
