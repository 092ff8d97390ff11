"""Checks the files and folders that a module's sanity check names."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator

from easybuild.teststep.results import PASSED
from easybuild.teststep.tree.blame import describe_absent_file, describe_damage
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.tree.model import ABSENT_FILE, SANITY_FILES, TreeFinding
from easybuild.teststep.tree.sanity_spec import SanityPath
from easybuild.teststep.worker.general.entry_points import PROGRAM_FOLDERS

_MOST_FINDINGS = 30
_READ_BY_USERS = stat.S_IRGRP | stat.S_IROTH
_OTHER_FOLDER = {"lib": "lib64", "lib64": "lib"}
# ELF's numbers for 32-bit processors, each with the processor that also runs its programs.
_RUNS_ON = {3: 62, 20: 21, 40: 183}


def check_files(context: ModuleContext) -> None:
    if not context.spec.paths:
        return
    findings = [finding for path in context.spec.paths for finding in _check_path(context, path)]
    if findings:
        context.result.add_failure(SANITY_FILES, findings[:_MOST_FINDINGS])
    else:
        context.result.add(SANITY_FILES, PASSED)


def _check_path(context: ModuleContext, wanted: SanityPath) -> Iterator[TreeFinding]:
    others = ((_OTHER_FOLDER.get(first), *rest) for first, *rest in (name.split("/") for name in wanted.choices))
    names = [*wanted.choices, *("/".join(map(str, parts)) for parts in others if parts[0])]
    paths = [os.path.normpath(os.path.join(context.root, name)) for name in names]
    present = next(filter(_has_entries if wanted.is_folder else _is_file, paths), None)
    if present is None and (closed := _find_closed_folder(context, paths[0])):
        yield describe_damage(context, SANITY_FILES, closed, "it may not be read", "Permission denied")
    elif present is None and wanted.is_folder:
        name = context.name_file(paths[0])
        summary = f"The folder {name} is {'empty' if os.path.isdir(paths[0]) else 'missing'}."
        clue = rf"{re.escape(paths[0])}\b"
        yield TreeFinding(SANITY_FILES, summary, (), "restore it", ABSENT_FILE, provider=context.name, clue=clue)
    elif present is None:
        yield describe_absent_file(context, SANITY_FILES, next(filter(os.path.islink, paths), paths[0]))
    elif damage := _find_damage(context, present, wanted.is_folder):
        names = [re.escape(os.path.basename(each)) for each in (present, os.path.realpath(present))]
        yield describe_damage(context, SANITY_FILES, os.path.realpath(present), damage, "|".join(names))


def _is_file(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _has_entries(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(True for _ in entries)
    except OSError:
        return False


def _find_closed_folder(context: ModuleContext, path: str) -> str:
    while len(path) > len(context.root):
        if os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK):
            return path
        path = os.path.dirname(path)
    return ""


def _find_damage(context: ModuleContext, path: str, is_folder: bool) -> str:
    """Return what keeps users from a file that exists, or ""."""
    status, disk = os.stat(path), context.scope.disk
    if not os.access(path, os.R_OK) and (is_folder or not os.access(path, os.X_OK)):
        return "it may not be read"
    folder, name = os.path.split(os.path.relpath(path, context.root))
    is_program = folder in PROGRAM_FOLDERS
    is_library = bool(re.fullmatch(r".+\.so(\.[\d.]+)?", name))
    if is_folder or not (is_program or is_library):
        return ""
    # The administrator, who probably runs this check, owns the file.
    if os.stat(context.root).st_mode & _READ_BY_USERS and not status.st_mode & (_READ_BY_USERS | stat.S_IXOTH):
        return "only its owner may read it"
    if not status.st_size:
        return "it is empty"
    elf, own = disk.read_elf(path), disk.read_elf("/proc/self/exe")
    if elf is None:
        # A name without a version may be a script for the linker.
        is_garbage = re.search(r"\.so\.\d", disk.resolve(path)) and disk.resolve(path) not in disk.damage
        return "it is not a library" if is_garbage else ""
    is_foreign = own and own.kind[2] not in (elf.kind[2], _RUNS_ON.get(elf.kind[2]))
    if is_foreign and (is_program or folder in _OTHER_FOLDER):
        return "it is for another processor architecture"
    return "it is not executable" if is_program and not is_library and not status.st_mode & 0o111 else ""
