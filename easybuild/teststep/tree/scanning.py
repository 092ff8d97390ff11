"""Runs the general checks on a module, and records the files of the system that it uses."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from easybuild.teststep.results import GENERAL, PASSED
from easybuild.teststep.tree.blame import has_replaced_library, name_stem, trace_flaw
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.worker.general import model as general
from easybuild.teststep.worker.general.checking import check_scope
from easybuild.teststep.worker.general.libraries import list_binaries
from easybuild.teststep.worker.general.model import Flaw

_PUBLIC = re.compile(r"s?bin/[^/]+|lib(64)?/[^/]+\.so[\d.]*")
# A package with fewer programs and libraries has no optional ones.
_LEAST_FOR_OPTIONAL_PARTS = 8
# A healthy plugin leaves symbols open, but it does not lose any of these.
_LOSSES = (general.NO_LIBRARY, general.NO_VERSION, general.DAMAGE, general.NO_LOADER, general.NO_INTERPRETER)
_MOST_FINDINGS = 30


def scan_module(context: ModuleContext) -> None:
    context.flaws = [flaw for flaw in check_scope(context.scope) if flaw.check != general.AGE]
    for name in (general.FILES, general.REQUIREMENTS, general.LIBRARIES):
        check, failing, doubts = f"{GENERAL}::{name}", [], []
        for flaw in (each for each in context.flaws if each.check == name):
            if (flaw.breaks or _shows_a_loss(context, flaw)) and not _is_of_optional_part(context, flaw):
                failing += trace_flaw(context, check, flaw)
            elif flaw.breaks or flaw.kind in _LOSSES:
                doubts += [replace(each, is_doubt=True) for each in trace_flaw(context, check, flaw)]
        context.result.findings += doubts
        if failing:
            context.result.add_failure(check, failing[:_MOST_FINDINGS])
        else:
            notes = dict.fromkeys(f"Not shown to break anything: {each.summary}" for each in doubts[:_MOST_FINDINGS])
            context.result.add(check, PASSED, "\n".join(notes))
    _record_used_files(context)


def _shows_a_loss(context: ModuleContext, flaw: Flaw) -> bool:
    """Return True for a gap that a healthy file may have, if the installation shows that it was not always there."""
    if flaw.kind == general.NO_LIBRARY:
        recorded = (os.path.join(each.site, path) for each in context.scope.own for path in each.record)
        own = [path for path in recorded if path.endswith(f"/{flaw.culprit}")]
        return bool(own) and not any(map(os.path.exists, own))
    start = len(context.scope.location) + 1
    is_public = flaw.kind == general.NO_SYMBOL and any(_PUBLIC.fullmatch(path[start:]) for path in flaw.files)
    return is_public and has_replaced_library(context, flaw)


def _is_of_optional_part(context: ModuleContext, flaw: Flaw) -> bool:
    """Return True if only a small part of a large binary package lacks something that the site may never have had.

    Such packages bring debuggers, windows and connectors for all systems. Their sanity check names what matters.
    """
    if not context.is_prebuilt or not flaw.kind or flaw.kind == general.DAMAGE:
        return False
    if flaw.kind == general.NO_TARGET:
        is_of_tree = any(context.name_owner(os.path.realpath(path)) for path in flaw.files)
    else:
        involved = {name for each in trace_flaw(context, "", flaw) for name in (each.provider, *each.blamed)}
        is_of_tree = bool(involved - {"", context.name})
    if is_of_tree:
        return False
    resolve = context.scope.disk.resolve
    named = {resolve(os.path.join(context.root, name)) for path in context.spec.paths for name in path.choices}
    affected = set(map(resolve, flaw.files))
    entries = context.scope.entries
    public = {resolve(each.path) for each in entries if _PUBLIC.fullmatch(each.path[len(context.scope.location) + 1 :])}
    is_small_part = len(public) >= _LEAST_FOR_OPTIONAL_PARTS and len(affected & public) < len(public) / 2
    return is_small_part and named.isdisjoint(affected)


def _record_used_files(context: ModuleContext) -> None:
    scope, result = context.scope, context.result
    needed = {name for _, elf in list_binaries(scope, scope.entries) if elf for name in elf.needed}
    used = dict(scope.linker.found)
    # A module may only consist of links to the system's software.
    for entry in scope.entries:
        if entry.is_symlink() and _PUBLIC.fullmatch(entry.path[len(scope.location) + 1 :]):
            target = scope.disk.resolve(entry.path)
            if not context.name_owner(target):
                used.update(dict.fromkeys([entry.name, os.path.basename(os.readlink(entry.path))], target))
    for name, path in used.items():
        is_of_system = not context.name_owner(path)
        if is_of_system and (stamp := stamp_file(path)):
            result.system_files[path] = stamp
        if name_stem(name) and (is_of_system or name in needed):
            result.libraries[name] = path


def stamp_file(path: str) -> str:
    """Return a text that changes with a file, or "" if it is gone. A package gives it the same time on each node."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {int(status.st_mtime)}"
