"""Turns a flaw of the general checks into findings that name the module at fault."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from easybuild.teststep.lists.installed import find_log_folder
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.tree.easyconfigs import find_easyconfig
from easybuild.teststep.tree.model import ABSENT_FILE, ABSENT_INTERPRETER, ABSENT_LIBRARY, TreeFinding
from easybuild.teststep.worker.general import model as general
from easybuild.teststep.worker.general.elf import Elf
from easybuild.teststep.worker.general.model import Flaw, join_some

LIBRARY_NAME = re.compile(r"(.+?)(-[\d.]+)?\.so(\.[\w.]+)?")
# Symbols of one library mostly begin alike. C++ adds three characters to all names.
_LEAST_SHARED_START = 4


def name_stem(library: str) -> str:
    """Return libz for libz.so.1.3, and "" for a name that is not a library's."""
    match = LIBRARY_NAME.fullmatch(os.path.basename(library))
    return match[1] if match else ""


def trace_flaw(context: ModuleContext, check: str, flaw: Flaw) -> list[TreeFinding]:
    users = _name_owners(context, flaw.users)
    advice = flaw.advice.partition(". ")[0].rstrip(".")
    plain = TreeFinding(check, flaw.summary, flaw.evidence, advice, blamed=users, clue=flaw.clue)
    if flaw.kind == general.NO_LIBRARY:
        return [describe_absent_library(context, check, flaw.culprit, flaw.users)]
    if flaw.kind == general.NO_TARGET:
        return [describe_absent_file(context, check, path) for path in flaw.files]
    if flaw.kind == general.NO_INTERPRETER:
        return [_trace_interpreter(context, plain, flaw)]
    if flaw.kind == general.NO_LOADER:
        return [replace(plain, evidence=[_name_users(context, flaw.users)], advice="")]
    if flaw.kind == general.DAMAGE:
        return [_trace_damage(context, plain, flaw)]
    if flaw.kind in (general.NO_VERSION, general.NO_SYMBOL):
        return [_trace_symbols(context, plain, flaw)]
    if flaw.check == general.FILES and flaw.culprit:
        return [replace(plain, blamed=_name_owners(context, [flaw.culprit]))]
    # A requirement may be missing from a lower module, whose own finding then explains this error.
    return [replace(plain, output="\n".join(flaw.evidence) if flaw.check == general.REQUIREMENTS else "")]


def _name_owners(context: ModuleContext, paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(context.name_owner, paths))))


def _name_users(context: ModuleContext, paths: Sequence[str]) -> str:
    return f"The files that need it include {join_some([context.name_file(path) for path in paths])}."


def _describe_library(
    check: str, name: str, evidence: Sequence[str], blamed: Sequence[str], provider: str
) -> TreeFinding:
    return TreeFinding(
        check, f"The library {name} is not found.", evidence, "install it again", ABSENT_LIBRARY, blamed, provider,
        name=name, plural="The libraries {} are not found.",
        clue=rf"{re.escape(name_stem(name) or name)}[\w.-]*: cannot open",
    )  # fmt: skip


def describe_absent_library(context: ModuleContext, check: str, name: str, users: Sequence[str]) -> TreeFinding:
    evidence = [_name_users(context, users)] if users else []
    provider, remark = _find_provider(context, name)
    if provider and (root := context.root if provider == context.name else context.tree.modules[provider].root):
        # The loader passes over a file that it may not read.
        for path in (os.path.realpath(os.path.join(root, lib, name)) for lib in ("lib", "lib64")):
            if os.path.exists(path) and not os.access(path, os.R_OK):
                return describe_damage(context, check, path, "it may not be read", rf"{re.escape(name)}: cannot open")
    evidence += [remark] if remark else []
    finding = _describe_library(check, name, evidence, _name_owners(context, users), provider)
    return replace(finding, is_replaced=bool(remark) and not provider)


def _find_provider(context: ModuleContext, library: str) -> tuple[str, str]:
    """Return the loaded module that should have a library, or "", and what is there in its place."""
    if os.path.isabs(library):
        return context.name_owner(library), ""
    disk, stem = context.scope.disk, name_stem(library)
    roots = {context.name: context.root, **{each.name: each.root for each in context.loaded.dependencies if each.root}}
    for name, root in roots.items():
        entries = (entry for lib in ("lib", "lib64") for entry in disk.list_folder(os.path.join(root, lib)).values())
        related = [each.path for each in entries if stem in (name_stem(each.name), each.name.removesuffix(".a"))]
        if not stem or not related:
            continue
        working = [elf for elf in map(disk.read_elf, related) if elf]
        if same := [elf.path for elf in working if elf.soname == library]:
            return name, f"{same[0]} has that name inside, but the loader does not find it."
        if working:
            return "", f"{name} has only {join_some(sorted({elf.soname or elf.path for elf in working}))}."
        return name, ""
    named = (name for name in roots if f"lib{name.split('/')[-2:][0].lower()}" in (stem.lower(), f"lib{stem.lower()}"))
    return next((name for name in named if name != context.name), ""), ""


def describe_absent_file(context: ModuleContext, check: str, path: str) -> TreeFinding:
    """Describe a file of the module that is missing, or that is a link to nothing."""
    target = os.path.realpath(path) if os.path.islink(path) else path
    evidence = [f"{context.name_file(path)} is a link to {target}."] if target != path else []
    provider, own = context.name_owner(target) or context.name, os.path.relpath(path, context.root)
    if name_stem(path) and re.match(r"lib(64)?/[^/]+$", own):
        finding = _describe_library(check, os.path.basename(target), evidence, [], provider)
        return replace(finding, is_of_system=not context.name_owner(target))
    name = context.name_file(target)
    names = "|".join(re.escape(os.path.basename(each)) for each in (path, target))
    return TreeFinding(
        check, f"The file {name} is missing.", evidence, "restore it", ABSENT_FILE, [], provider,
        name=name, plural="The files {} are missing.", clue=rf"(?<![\w.-])({names})(?![\w-])",
    )  # fmt: skip


def _trace_interpreter(context: ModuleContext, plain: TreeFinding, flaw: Flaw) -> TreeFinding:
    evidence = [f"It is in the first line of {join_some([context.name_file(path) for path in flaw.users])}."]
    if flaw.culprit.endswith("\r"):
        return replace(plain, evidence=[f"They include {join_some([context.name_file(each) for each in flaw.users])}."])
    return replace(
        plain,
        evidence=evidence,
        advice="install it again",
        kind=ABSENT_INTERPRETER,
        provider=context.name_owner(flaw.culprit),
        name=flaw.culprit,
        plural="The interpreters {} are not found.",
    )


def _trace_damage(context: ModuleContext, plain: TreeFinding, flaw: Flaw) -> TreeFinding:
    # Dependents name the file by one of its links.
    real = context.scope.disk.resolve(flaw.culprit)
    return describe_damage(context, plain.check, real, flaw.details[0], plain.clue, plain.blamed)


def describe_damage(
    context: ModuleContext, check: str, path: str, damage: str, clue: str, users: Sequence[str] = ()
) -> TreeFinding:
    summary = f"The file {context.name_file(path)} cannot be used: {damage}."
    return TreeFinding(check, summary, (), "restore it", blamed=_name_owners(context, [path]) or users, clue=clue)


def _trace_symbols(context: ModuleContext, plain: TreeFinding, flaw: Flaw) -> TreeFinding:
    library = flaw.culprit
    if flaw.kind == general.NO_SYMBOL and list(flaw.users) == [library]:
        suspect = _find_changed_library(context, library, flaw.details[0])
        if suspect is None:
            return replace(plain, evidence=[f"The file is {context.name_file(library)}."], advice="")
        library = suspect.path
    elf, owner = context.scope.disk.read_elf(library), context.name_owner(library)
    name = (elf and elf.soname) or os.path.basename(library)
    lack = "is too old: it lacks" if flaw.kind == general.NO_VERSION else "lacks"
    # Each user may miss other symbols, and all are one cause.
    return replace(
        plain,
        summary=f"The library {name} {lack} {join_some(flaw.details)}.",
        name=", ".join(flaw.details[:10]),
        plural=f"The library {name} {lack} {{}}.",
        evidence=[f"The library is {context.name_file(library)}.", _name_users(context, flaw.users)],
        advice="restore the library that they were built with",
        blamed=[owner] if owner and _may_have_changed(context, library, flaw.users) else plain.blamed,
    )


def _may_have_changed(context: ModuleContext, library: str, users: Sequence[str]) -> bool:
    """Return False if the users were probably built for another library than the one that their module loads."""
    return not context.is_prebuilt or context.name not in _name_owners(context, users) or _is_newer(library, users[0])


def _is_newer(path: str, other: str) -> bool:
    return os.path.getmtime(path) > os.path.getmtime(other)


def _find_changed_library(context: ModuleContext, path: str, symbol: str) -> Elf | None:
    """Return the library that has probably lost a symbol. A symbol without a version does not name its library."""
    user = context.scope.disk.read_elf(path)
    if user is None:
        return None
    ranked = list(_rank_libraries(context, user, symbol))
    best = max(ranked, key=lambda each: each[0], default=None)
    return best[1] if best and any(best[0]) else None


def has_replaced_library(context: ModuleContext, flaw: Flaw) -> bool:
    """Return True if a file lacks symbols like those that it takes from a library that was changed later."""
    user = context.scope.disk.read_elf(flaw.culprit)
    ranked = _rank_libraries(context, user, flaw.details[0]) if user else ()
    return any(is_changed and is_alike for (is_changed, is_alike, _), _ in ranked)


def _was_changed_after(context: ModuleContext, library: str, user: str) -> bool:
    owner = context.name_owner(user)
    if not owner or not context.name_owner(library):
        return False
    # EasyBuild copies the easyconfig after all other files.
    root = context.root if owner == context.name else context.tree.modules[owner].root
    easyconfig = find_easyconfig(find_log_folder(root))
    is_other_module = context.name_owner(library) != owner
    return _is_newer(library, user) if is_other_module else bool(easyconfig) and _is_newer(library, str(easyconfig))


def _rank_libraries(context: ModuleContext, user: Elf, symbol: str) -> Iterator[tuple[tuple[bool, ...], Elf]]:
    found = context.scope.linker.load(user).by_name
    libraries = [library for library in map(found.get, user.needed) if library]
    in_tree = [each for each in libraries if context.name_owner(each.path)]
    for library in libraries:
        used = [each.name for each in user.undefined if library.defines(each)]
        start = symbol[: _LEAST_SHARED_START + (3 if symbol.startswith("_Z") else 0)]
        is_alike = any(name.startswith(start) for name in used)
        yield (_was_changed_after(context, library.path, user.path), is_alike, in_tree == [library]), library
