"""Usage: links.py OUTPUT PATH...

Finds the ELF files that need PyTorch's libraries, and the Python files that import torch. Files are only read.
It stands alone, with pyelftools, so that it can also run inside a container.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import re
import stat
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

# Not libtorchvision or libtorchaudio. auditwheel adds a hash to the name of a library that it bundles.
_TORCH_LIBRARY = re.compile(
    r"lib(torch(_(cpu|cuda(_linalg|_cpp|_cu)?|hip|xpu|python|global_deps|nvshmem))?|c10(_(cuda|hip|xpu))?)"
    r"(-[0-9a-f]{8})?\.so(\.\d+)*"
)
_TORCH_HELPER = re.compile(r"lib(shm|caffe2_\w+)\.so")
_TORCH_SYMBOL = re.compile(rb"\0_ZNK?(3c10|2at|5torch)\d")
_IMPORT = re.compile(rb"^[ \t]*(import[ \t]+([\w. \t]+,[ \t]*)*torch\b|from[ \t]+torch[. \t])", re.M)
_PACKAGE = re.compile(r"(.*/(?:site|dist)-packages)/(?:[^/]+\.egg/)?([^/.]+)")
# Most files of an installation, and never ELF. On a network file system each look costs.
_SKIPPED_ENDINGS = (".h", ".hpp", ".cuh", ".pyc", ".pyi", ".c", ".cpp", ".txt", ".json", ".html", ".png", ".a", ".o")
_MAX_SOURCE_BYTES = 2**22


@dataclass(frozen=True)
class Binary:
    needed: tuple[str, ...]
    soname: str
    search_path: tuple[str, ...]
    # It calls PyTorch's C++ functions, but leaves it to `import torch` to load them.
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
        self.prefix_of = functools.lru_cache(None)(self._prefix_of)
        for path in dict.fromkeys(file for root in self.roots for file in self._walk(root)):
            self._add(path)

    def _walk(self, root: str) -> Iterator[str]:
        if not os.path.isdir(root):
            yield root
            return
        for folder, folders, names in os.walk(root, onerror=self._unreadable):
            folders[:] = sorted(set(folders) - {"__pycache__", ".git"})
            for link in filter(os.path.islink, (os.path.join(folder, name) for name in folders)):
                if not self._is_scanned(os.path.realpath(link)):
                    self.warnings.append(f"{link} leads out of the scanned paths and was not followed")
            yield from (os.path.join(folder, name) for name in sorted(names) if not name.endswith(_SKIPPED_ENDINGS))

    def _is_scanned(self, path: str) -> bool:
        return any(os.path.commonpath([root, path]) == root for root in self.roots)

    def _unreadable(self, error: OSError) -> None:
        self.warnings.append(f"{error.filename} cannot be read ({error.strerror})")

    def _add(self, path: str) -> None:
        real = os.path.realpath(path) if os.path.islink(path) else path
        if real != path and self._is_scanned(real):
            self._by_name[os.path.basename(path)].add(real)
        elif path.endswith(".py"):
            with self._open(path) as file:
                if file and _IMPORT.search(file.read(_MAX_SOURCE_BYTES)):
                    self.importers.add(path)
        elif binary := self.binary(real):
            self.binaries[path] = binary
            for name in filter(None, (os.path.basename(path), binary.soname)):
                self._by_name[name].add(path)

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[IO[bytes] | None]:
        file = None
        try:
            # Opening a pipe or a device could block, or do something.
            if stat.S_ISREG(os.stat(path).st_mode):
                file = open(path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            pass  # A dangling link.
        except OSError as error:
            self._unreadable(error)
        with file or contextlib.nullcontext():
            yield file

    def binary(self, path: str) -> Binary | None:
        if path not in self._read:
            self._read[path] = None
            with self._open(path) as file:
                try:
                    if file and file.read(4) == b"\x7fELF":
                        self._read[path] = _read_binary(file, os.path.dirname(path))
                except Exception as error:  # pyelftools raises all kinds on a damaged file.
                    self.warnings.append(f"{path} is a damaged ELF file ({str(error) or type(error).__name__})")
        return self._read[path]

    def resolve(self, path: str, binary: Binary, name: str) -> list[str]:
        """The files that `name` may be. Without an RPATH that depends on the loaded modules, so each one counts."""
        for folder in binary.search_path:
            if os.path.isfile(candidate := os.path.join(folder, name)):
                return [os.path.realpath(candidate)]
        if os.path.isabs(name):
            return [os.path.realpath(name)]
        candidates = sorted(self._by_name.get(name, ()))
        return [other for other in candidates if self.owner(other) == self.owner(path)] or candidates

    def chains(self) -> dict[str, list[str]]:
        """For each file that needs PyTorch, the shortest way there: files, and last the name of its library."""
        chains: dict[str, list[str]] = {}
        needed_by: dict[str, list[str]] = defaultdict(list)
        queue, seen = list(self.binaries.items()), set(self.binaries)
        for path, binary in queue:
            names = sorted(filter(_TORCH_LIBRARY.fullmatch, map(os.path.basename, binary.needed)))
            if names or binary.underlinked:
                chains[path] = [path, names[0] if names else ""]
                continue
            for library in (found for name in binary.needed for found in self.resolve(path, binary, name)):
                needed_by[library].append(path)
                if library not in seen and (outside := self.binary(os.path.realpath(library))):
                    seen.add(library)
                    queue.append((library, outside))
        reached = list(chains)
        for library in reached:
            for path in needed_by[library]:
                if path not in chains:
                    chains[path] = [path, *chains[library]]
                    reached.append(path)
        return chains

    def _prefix_of(self, folder: str) -> str:
        """Find a file's installation. EasyBuild leaves a copy of the easyconfig in easybuild/ of each."""
        if glob.glob(os.path.join(glob.escape(folder), "easybuild", "*.eb")):
            return folder
        return "" if folder == os.path.dirname(folder) else self.prefix_of(os.path.dirname(folder))

    def owner(self, path: str) -> Owner:
        if prefix := self.prefix_of(os.path.dirname(path)):
            return Owner("/".join(prefix.split("/")[-2:]), "module", prefix)
        if package := _PACKAGE.match(path):
            return Owner(package[2], "package", package[1])
        return Owner(os.path.dirname(path), "folder", os.path.dirname(path))

    def pinned_torch(self, chain: Sequence[str]) -> str:
        """The library that an RPATH leads to. That one is loaded, whatever module is."""
        binary = self.binary(os.path.realpath(chain[-2]))
        candidates = (os.path.join(folder, chain[-1]) for folder in (binary.search_path if binary else ()))
        return next(map(os.path.normpath, filter(os.path.isfile, candidates)), "")


def _read_binary(file: IO[bytes], origin: str) -> Binary | None:
    elf = ELFFile(file)
    dynamic = next((segment for segment in elf.iter_segments() if isinstance(segment, DynamicSegment)), None)
    # A file of debugging symbols has the segment, but not its content.
    if dynamic is None or not dynamic["p_filesz"]:
        return None
    tags: dict[str, list[Any]] = defaultdict(list)
    for tag in dynamic.iter_tags():
        tags[tag.entry.d_tag].append(tag)
    needed = tuple(tag.needed for tag in tags["DT_NEEDED"])
    paths = [tag.runpath for tag in tags["DT_RUNPATH"]] or [tag.rpath for tag in tags["DT_RPATH"]]
    folders = (re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: origin, part) for path in paths for part in path.split(":"))
    is_linked = any(_TORCH_LIBRARY.fullmatch(os.path.basename(name)) for name in needed)
    return Binary(
        needed,
        next((tag.soname for tag in tags["DT_SONAME"]), ""),
        tuple(filter(os.path.isabs, folders)),
        underlinked=not is_linked and _calls_torch(elf),
    )


def _calls_torch(elf: ELFFile) -> bool:
    names = elf.get_section_by_name(".dynstr")
    # Going through the symbols is slow, so first see whether any could match.
    if names is None or not _TORCH_SYMBOL.search(names.data()):
        return False
    symbols: Any = elf.get_section_by_name(".dynsym")
    undefined = (symbol.name for symbol in symbols.iter_symbols() if symbol["st_shndx"] == "SHN_UNDEF")
    return any(_TORCH_SYMBOL.match(b"\0" + name.encode()) for name in undefined)


def _is_torch_itself(path: str) -> bool:
    name, package = os.path.basename(path), _PACKAGE.match(path)
    in_package = package is not None and package[2] in ("torch", "functorch", "torchgen")
    return (
        in_package or name == "torch_shm_manager" or bool(_TORCH_LIBRARY.fullmatch(name) or _TORCH_HELPER.match(name))
    )


def _declared_torch(owner: Owner) -> str:
    """The PyTorch that the module's easyconfig names, found by pattern because an easyconfig is code."""
    for path in glob.glob(os.path.join(glob.escape(owner.prefix), "easybuild", "*.eb")):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            if found := re.search(r"""^[^#\n]*\(\s*['"](PyTorch[\w-]*)['"],\s*['"](\d[^'"]*)""", file.read(), re.M):
                return f"{found[1]}/{found[2]}"
    return ""


def find_links(paths: Sequence[str]) -> dict[str, Any]:
    scan = Scan(paths)
    linked: dict[Owner, list[dict[str, Any]]] = defaultdict(list)
    for path, chain in sorted(scan.chains().items()):
        if path in scan.binaries and not _is_torch_itself(path):
            entry = {"path": path, "needs": chain[-1], "through": chain[1:-1], "rpath": scan.pinned_torch(chain)}
            linked[scan.owner(path)].append(entry)
    importing: dict[Owner, set[str]] = defaultdict(set)
    for path in scan.importers:
        if not _is_torch_itself(path) and scan.owner(path) not in linked:
            package = _PACKAGE.match(path)
            importing[scan.owner(path)].add(package[2] if package else os.path.basename(path))
    providers = {scan.owner(path) for path in scan.binaries if re.match(r"libc10[.-]", os.path.basename(path))}

    def entries(owners: Any, details: Any) -> list[dict[str, Any]]:
        ordered = sorted(owners, key=lambda owner: (owner.name.lower(), owner.prefix))
        return [{**vars(owner), **details(owner)} for owner in ordered]

    return {
        "elf_files": len(scan.binaries),
        "pytorch": entries(providers, lambda owner: {}),
        "rebuild": entries(linked, lambda owner: {"depends_on": _declared_torch(owner), "files": linked[owner]}),
        "import_only": entries(
            set(importing) - providers,
            lambda owner: {"depends_on": _declared_torch(owner), "packages": sorted(importing[owner])},
        ),
        "warnings": scan.warnings,
    }


def main(output: str, *paths: str) -> None:
    missing = [path for path in paths if not os.path.exists(path)]
    with open(output, "w") as file:
        json.dump({"missing": missing} if missing else find_links(paths), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
