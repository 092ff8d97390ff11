"""Finds libraries and symbols as glibc's dynamic loader does, without running anything."""

from __future__ import annotations

import functools
import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .disk import Disk
from .elf import Elf, Symbol

_CACHE, _CACHE_START = "/etc/ld.so.cache", b"glibc-ld.so.cache1.1"
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
_LIB = re.compile(r"\$LIB\b|\$\{LIB\}")


@dataclass
class Closure:
    """The files that are loaded for one file, in the order in which symbols are looked up."""

    files: list[Elf]
    # The file for each needed name. None if it is not found.
    by_name: dict[str, Elf | None] = field(default_factory=dict)
    # Each name that is not found, with the file that needs it.
    missing: dict[str, Elf] = field(default_factory=dict)
    # For some of the missing names: a file of that name that is damaged.
    damaged: dict[str, str] = field(default_factory=dict)

    def find_provider(self, symbol: Symbol) -> Elf | None:
        return next((each for each in self.files if each.defines(symbol)), None)

    def list_missing_versions(self) -> Iterator[tuple[Elf, Elf, str]]:
        """Yield the file that needs a version, the library that lacks it, and the version."""
        for file in self.files:
            for name, versions in file.needed_versions.items():
                # The loader accepts a library without any versions.
                if (library := self.by_name.get(name)) and library.versions:
                    present = set(library.versions.values())
                    yield from ((file, library, each) for each in versions if each not in present)


class Linker:
    """The dynamic loader in one environment. For a plugin, `host` is the program and `loaded` are its libraries."""

    def __init__(self, disk: Disk, variables: Mapping[str, str], host: str = "", loaded: Sequence[str] = ()) -> None:
        self._disk = disk
        self._folders = list(filter(None, re.split("[:;]", variables.get("LD_LIBRARY_PATH", ""))))
        self._host = disk.read_elf(host) if host else None
        self._loaded = {each.soname: each for each in filter(None, map(disk.read_elf, loaded)) if each.soname}
        self._preloaded = list(filter(None, re.split("[: ]", variables.get("LD_PRELOAD", ""))))
        self._search = functools.lru_cache(None)(self._search_folders)
        self._list_own_folders = functools.lru_cache(None)(functools.partial(expand_search_path, disk))
        # The real path of each library that was found, by the name under which it was needed.
        self.found: dict[str, str] = {}
        self._providers: dict[Symbol, Elf] = {}
        # By file: the libraries that it took its symbols from, when it had all of them.
        self._satisfied: dict[Elf, set[Elf]] = {}

    def load(self, start: Elf) -> Closure:
        closure = Closure([start], {start.soname: start})
        host = None if start.interpreter else self._host
        # A file without a RUNPATH also searches the RPATH of all files that led to it.
        inherited = {
            start: (*self._list_rpath(start, start.path), *(self._list_rpath(host, host.path) if host else ()))
        }
        places = {start: start.path}
        for file in closure.files:
            for name in file.needed:
                if name in closure.by_name:
                    continue
                if file.runpath is None:
                    folders = (*inherited[file], *self._folders)
                else:
                    folders = (*self._folders, *self._list_own_folders(file, places[file]))
                wanted = _ORIGIN.sub(os.path.dirname(places[file]).replace("\\", r"\\"), name)
                path = self._loaded[name].path if host and name in self._loaded else ""
                path = path or self._search(wanted, folders, start.kind)
                library = closure.by_name[name] = self._disk.read_elf(path) if path else None
                if library is None:
                    closure.missing[name] = file
                    if path:
                        closure.damaged[name] = path
                elif library not in places:
                    self.found[name] = library.path
                    closure.files.append(library)
                    closure.by_name.setdefault(library.soname, library)
                    places[library], inherited[library] = path, (*self._list_rpath(library, path), *inherited[file])
        return closure

    def list_missing_symbols(self, closure: Closure) -> Iterator[tuple[Elf, Symbol]]:
        """Yield each symbol that nothing defines, with the file that needs it."""
        scope = [*closure.files, *self._list_global_files(closure.files[0])]
        present = set(scope)
        for file in closure.files:
            if file in self._satisfied and self._satisfied[file] <= present:
                continue
            used, is_complete = set(), True
            for symbol in file.undefined:
                # Any provider will do, so begin with the one that had the symbol before.
                provider = self._providers.get(symbol)
                if provider not in present:
                    likely = filter(None, (closure.by_name.get(symbol.library) if symbol.library else None, *scope))
                    provider = next((each for each in likely if each.defines(symbol)), None)
                if provider:
                    self._providers[symbol] = provider
                    used.add(provider)
                else:
                    is_complete = False
                    yield file, symbol
            if is_complete:
                self._satisfied[file] = used

    def _list_global_files(self, start: Elf) -> list[Elf]:
        paths = (self._search(name, tuple(self._folders), start.kind) for name in self._preloaded)
        files = [self._disk.read_elf(path) for path in paths if path]
        if self._host and not start.interpreter:
            files += [self._host, *self._loaded.values()]
        return list(filter(None, files))

    def _list_rpath(self, file: Elf, place: str) -> tuple[str, ...]:
        return self._list_own_folders(file, place) if file.runpath is None else ()

    def _search_folders(self, name: str, folders: Sequence[str], kind: tuple[int, int, int]) -> str:
        """Return the path of a library, or "". The loader skips a file for another processor, but not a damaged one."""
        paths = [name]
        if "/" not in name:
            paths = [os.path.join(folder, name) for folder in folders]
            paths += [*_read_cache().get(name, ()), *(os.path.join(folder, name) for folder in _list_system_folders())]
        for path in filter(self._disk.has, paths):
            library = self._disk.read_elf(path)
            if library.kind == kind if library else os.access(path, os.R_OK) and os.path.isfile(path):
                return path
        return ""


def expand_search_path(disk: Disk, file: Elf, place: str) -> tuple[str, ...]:
    """Return the folders of a file's RPATH or RUNPATH. `place` is the path by which the file was found."""
    origin = os.path.dirname(place).replace("\\", r"\\")
    folders = (_ORIGIN.sub(origin, each) for each in file.runpath or file.rpath)
    expanded = (_LIB.sub(lib, each) for each in folders for lib in ("lib64", "lib"))
    return tuple(dict.fromkeys(disk.resolve(each) for each in expanded if os.path.isabs(each)))


@functools.lru_cache(None)
def _read_cache() -> dict[str, list[str]]:
    """Return the paths of the libraries that `ldconfig` has found, by their names."""
    paths: dict[str, list[str]] = {}
    try:
        with open(_CACHE, "rb") as file:
            data = file.read()
        # Before glibc 2.32, a table in an older format comes first.
        data = data[data.index(_CACHE_START) :]
        for number in range(struct.unpack_from("=I", data, 20)[0]):
            offsets = struct.unpack_from("=4xII", data, 48 + 24 * number)
            name, path = (os.fsdecode(data[each : data.index(b"\0", each)]) for each in offsets)
            paths.setdefault(name, []).append(path)
    except (OSError, ValueError, struct.error):
        return {}
    return paths


@functools.lru_cache(None)
def _list_system_folders() -> list[str]:
    """Return the loader's own folders. That of the C library is one, wherever the system keeps it."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = (line.rstrip("\n").split(None, 5)[-1] for line in maps)
        own = {os.path.dirname(path) for path in paths if re.search(r"/libc(-[\d.]+)?\.so", path)}
    return [*sorted(own), *_SYSTEM_FOLDERS]
