"""Reads module files as text, for their names and their order. Only the modules tool decides what they do."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_LONGEST_FILE = 2**20
# Backups of EasyBuild and of editors, and the settings of the modules tool.
_NO_MODULE = re.compile(r"\.(modulerc|version|modulecache|git).*|default(\.lua)?|.*(~|\.bak(_[\d_]+)?|\.sw[op]|\.orig)")
_ROOT = re.compile(r'^(?:local root = "(/[^"]*)"\s*$|set root\s+"?(/[^"$\n]*?)"?\s*$)', re.M)
_SOFTWARE = re.compile(r'^\s*setenv[(\s]+"?EBROOT(\w+)', re.M)
_CONFLICT = re.compile(r'^conflict[(\s]+"?([^\s")]+)', re.M)
_LUA_LOAD = re.compile(r"^\s*(?:depends_on\w*|(?:always_|try_)?load\w*|swap)\((.*)", re.M)
_TCL_LOAD = re.compile(
    r"^\s*(?:depends-on|prereq\S*|always-load|module\s+(?:load|add|try-load|swap))\s+([^#\n]*)", re.M
)
_OPENED = re.compile(r'^\s*(?:(?:pre|ap)pend[_-]path[(\s]+"?MODULEPATH"?[,\s]+|module\s+use\s+(?:-\S+\s+)?)(.*)', re.M)
_KNOWS_ITS_PATH = re.compile("myFileName|ModulesCurrentModulefile|hierarchyA")


@dataclass(frozen=True)
class ModuleFile:
    path: str
    # The folder of the installation, if the file names it.
    root: str
    # What follows EBROOT in its variable.
    variable: str
    # EasyBuild writes the module's name without its version here.
    conflicts: Sequence[str]
    loads: Sequence[str]
    # The folders that it adds to $MODULEPATH.
    opens: Sequence[str]
    knows_its_path: bool
    is_empty: bool
    # False for a file that no modules tool would take for a module.
    is_valid: bool

    @property
    def is_lua(self) -> bool:
        return self.path.endswith(".lua")


def list_module_files(top: str, warnings: list[str]) -> Iterator[ModuleFile]:
    """Yield the files below a folder. A link counts only if it leads out of that folder."""
    real_top, waiting, seen = os.path.realpath(top), [top], set()
    for folder in waiting:
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            warnings.append(f"{folder} cannot be read ({error.strerror}), so its modules are not checked")
            continue
        for entry in (each for each in entries if not _NO_MODULE.fullmatch(each.name)):
            if entry.is_symlink():
                real = os.path.realpath(entry.path)
                if real in seen or f"{real}/".startswith(f"{real_top}/") or real_top.startswith(f"{real}/"):
                    continue
                seen.add(real)
            if os.path.isdir(entry.path):
                waiting.append(entry.path)
            elif os.path.isfile(entry.path):
                yield _read(entry.path)


def _read(path: str) -> ModuleFile:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(_LONGEST_FILE)
    except OSError:
        # Loading it will fail, and say why.
        return ModuleFile(path, "", "", (), (), (), False, False, True)
    is_lua = path.endswith(".lua")
    if is_lua:
        loads = [name for line in _LUA_LOAD.findall(text) for name in re.findall(r"[\"']([^\"']+)[\"']", line)]
    else:
        loads = [word.strip('"{}') for line in _TCL_LOAD.findall(text) for word in line.split() if word[0] != "-"]
    root, software = _ROOT.search(text), _SOFTWARE.findall(text)
    own = re.search(r'^setenv[(\s]+"?EBROOT(\w+)"?[,\s]+"?\$?root\b', text, re.M)
    return ModuleFile(
        path=path,
        root=os.path.normpath(root[1] or root[2]) if root else "",
        variable=own[1] if own else "".join(software[:1]),
        conflicts=_CONFLICT.findall(text),
        loads=list(dict.fromkeys(loads)),
        opens=[folder for line in _OPENED.findall(text) if (folder := _read_folder(line))],
        knows_its_path=bool(_KNOWS_ITS_PATH.search(text)),
        is_empty=not text.strip("\0 \n"),
        is_valid=is_lua or text.startswith("#%Module"),
    )


def _read_folder(arguments: str) -> str:
    """Return the folder in the arguments of a command, or "" if it depends on a variable."""
    if re.search(r"getenv|\$", arguments):
        return ""
    parts = re.findall(r'"([^"]*)"', arguments) or arguments.split()[:1]
    folder = os.path.normpath("/".join(parts))
    return folder if os.path.isabs(folder) else ""
