"""Checks that each needed library, symbol and symbol version is found.

Healthy software has plugins that leave symbols open, and optional parts whose libraries are absent. So a gap only
fails in a file that has to load. In a Python package, the target's own loader must also refuse that file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .distributions import Distribution
from .elf import Elf
from .entry_points import PROGRAM_FOLDERS
from .linking import Closure
from .model import DAMAGE, LIBRARIES, NO_LIBRARY, NO_LOADER, NO_SYMBOL, NO_VERSION, Flaw, join_some
from .package_files import name_module
from .scope import Scope
from .trying import try_actions

_LIBRARY_NAME = re.compile(r".+\.so(\.[\d.]+)?")
_PYTHON_SYMBOL = re.compile("_?Py")
_PUBLIC = re.compile(r"s?bin/[^/]+|lib(64)?/[^/]+")
_MOST_TRIED = 40


class _Gap(NamedTuple):
    """What keeps a file from loading. Gaps with the same kind and culprit are one flaw."""

    kind: str
    # The name of a missing library, or else the path of the file that is at fault.
    culprit: str
    # The version or symbol, or what the damage is.
    detail: str
    needed_by: str
    # False if a healthy file may have this gap.
    is_certain: bool = True


def list_binaries(scope: Scope, entries: Sequence[os.DirEntry[str]]) -> Iterator[tuple[str, Elf | None]]:
    """Yield the programs and libraries for this processor. A damaged one has no content."""
    own = scope.disk.read_elf(scope.subject.program or "/proc/self/exe")
    for entry in entries:
        is_program = os.path.basename(os.path.dirname(entry.path)) in PROGRAM_FOLDERS
        if is_program or (_LIBRARY_NAME.fullmatch(entry.name) and not entry.is_symlink()):
            elf = scope.disk.read_elf(entry.path)
            if elf and (not own or elf.kind == own.kind):
                yield entry.path, elf
            elif scope.disk.resolve(entry.path) in scope.disk.damage or _is_blank(entry):
                yield entry.path, None


def _is_blank(entry: os.DirEntry[str]) -> bool:
    return bool(_LIBRARY_NAME.fullmatch(entry.name)) and entry.is_file() and not entry.stat().st_size


def check_libraries(scope: Scope) -> Iterator[Flaw]:
    gaps = {path: list(_find_gaps(scope, path, elf)) for path, elf in list_binaries(scope, scope.entries)}
    gaps = {path: found for path, found in gaps.items() if found}
    broken = {**_find_failed_imports(scope, gaps), **_select_broken(scope, gaps)}
    groups: dict[tuple[str, str], list[tuple[str, _Gap]]] = {}
    for path in sorted(gaps, key=lambda path: path not in broken):
        for gap in gaps[path]:
            groups.setdefault(gap[:2], []).append((path, gap))
    for members in groups.values():
        breaking = [(path, gap) for path, gap in members if path in broken and (gap.is_certain or broken[path])]
        yield _describe(scope, breaking or members, broken[breaking[0][0]] if breaking else None)


def _find_gaps(scope: Scope, path: str, elf: Elf | None) -> Iterator[_Gap]:
    if elf is None:
        yield _Gap(DAMAGE, path, _describe_damage(scope, path), path)
        return
    if elf.interpreter and not os.path.exists(elf.interpreter):
        yield _Gap(NO_LOADER, elf.interpreter, "", path, not _LIBRARY_NAME.fullmatch(path))
        return
    closure = scope.linker.load(elf)
    for name, user in closure.missing.items():
        if damaged := closure.damaged.get(name):
            yield _Gap(DAMAGE, damaged, _describe_damage(scope, damaged), user.path)
        elif not re.match(scope.rules.get("optional_libraries", "(?!)"), name):
            yield _Gap(NO_LIBRARY, name, "", user.path, not _is_private(scope, name))
    versions = list(closure.list_missing_versions())
    yield from (_Gap(NO_VERSION, library.path, version, user.path) for user, library, version in versions)
    # Without one of the libraries, its symbols would be reported too.
    if not closure.missing and not versions:
        yield from _find_symbol_gaps(scope, closure)


def _describe_damage(scope: Scope, path: str) -> str:
    return scope.disk.damage.get(
        scope.disk.resolve(path), "it is not a library" if os.path.getsize(path) else "it is empty"
    )


def _is_private(scope: Scope, name: str) -> bool:
    """Return True for a library in a private folder, which a wrapper script or the program itself can add."""
    folders = [os.path.join(scope.location, each) for each in ("lib", "lib64") if not scope.subject.package]
    return any(entry.name == name and os.path.dirname(entry.path) not in folders for entry in scope.entries)


def _find_symbol_gaps(scope: Scope, closure: Closure) -> Iterator[_Gap]:
    start = closure.files[0]
    is_program = bool(start.interpreter) and not _LIBRARY_NAME.fullmatch(start.path)
    for user, symbol in scope.linker.list_missing_symbols(closure):
        if _PYTHON_SYMBOL.match(symbol.name) and not scope.subject.program and not is_program:
            continue
        # The linker has seen the definition of a program's symbols, and of those with a version.
        library = closure.by_name.get(symbol.library) if symbol.library else None
        is_certain = bool(library) or (is_program and user is start)
        yield _Gap(NO_SYMBOL, library.path if library else user.path, symbol.name, user.path, is_certain)


def _select_broken(scope: Scope, gaps: dict[str, list[_Gap]]) -> dict[str, str]:
    """Return the files that have to load and do not, each with the loader's own error if it was tried."""
    public = (
        [] if scope.subject.package else [path for path in gaps if _PUBLIC.fullmatch(os.path.relpath(path, scope.top))]
    )
    broken = {path: "" for path in public if _has_certain_gap(gaps[path])}
    # A plain library may count on the file that loads it, for its symbols and for its search path.
    suspect = (path for path in gaps if not os.path.basename(path).startswith("lib") or _has_certain_gap(gaps[path]))
    modules = {path: name for path in suspect if (name := _name_needed_module(scope, path)) is not None}
    # One file for each culprit comes first.
    tried = list(dict.fromkeys([*{gaps[path][0][:2]: path for path in modules}.values(), *modules]))[:_MOST_TRIED]
    errors = zip(tried, try_actions(scope.subject, [("load", path, modules[path]) for path in tried], {}))
    optional = re.compile(scope.rules.get("optional_libraries", "(?!)"))
    return {**broken, **{path: error for path, error in errors if error and not optional.match(error)}}


def _find_failed_imports(scope: Scope, gaps: dict[str, list[_Gap]]) -> dict[str, str]:
    """Return the files that keep a package in the examined folder from being imported, each with the error."""
    if scope.subject.package:
        return {}  # The probe has imported it.
    owners = {path: owner for path in gaps if _has_certain_gap(gaps[path]) and (owner := _find_owner(scope, path))}
    names = list(dict.fromkeys(owner.import_names[0] for owner in owners.values()))[:_MOST_TRIED]
    errors = dict(zip(names, try_actions(scope.subject, [("import", name) for name in names], {})))
    failed = {}
    for path, owner in owners.items():
        error = errors.get(owner.import_names[0]) or ""
        for gap in gaps[path]:
            lines = [line for line in error.splitlines() if os.path.basename(gap.culprit) in line]
            if lines or (gap.kind == DAMAGE and error.startswith("a crash")):
                failed[path] = lines[-1].strip() if lines else error
    return failed


def _find_owner(scope: Scope, path: str) -> Distribution | None:
    return next((each for each in scope.own if os.path.relpath(path, each.site) in each.record), None)


def _has_certain_gap(gaps: Sequence[_Gap]) -> bool:
    return any(gap.is_certain for gap in gaps)


def _name_needed_module(scope: Scope, path: str) -> str | None:
    """Return None unless a Python package needs the file. Return its name to import, or "" for a plain library."""
    if pattern := scope.rules.get("must_load", {}).get(scope.subject.package):
        name = os.path.relpath(path, scope.top)
        return name_module(name) if re.fullmatch(pattern, name) else None
    # A module that was compiled at the site had its libraries there. Those of a wheel or of conda may be optional.
    for each in scope.own:
        name = os.path.relpath(path, each.site)
        if name in each.record and name_module(name) and "conda" not in each.read("INSTALLER"):
            # Some projects only rename their wheel for PyPI, so that its tag is still that of a local build.
            is_from_pypi = re.search(r"manylinux[^/]*\.whl", each.read("direct_url.json"))
            has_local_tag = re.search(r"^Tag: .*-linux_", each.read("WHEEL"), re.MULTILINE)
            return name_module(name) if has_local_tag and not is_from_pypi else None
    return None


def _describe(scope: Scope, members: Sequence[tuple[str, _Gap]], error: str | None) -> Flaw:
    """`error` is None if the gaps are not shown to break anything."""
    gap = members[0][1]
    name, details = os.path.basename(gap.culprit), list(dict.fromkeys(each.detail for _, each in members))
    users, files = (list(dict.fromkeys(paths)) for paths in zip(*((each.needed_by, path) for path, each in members)))
    evidence = [f"Needed by {scope.name_files(users)}."] if users != [gap.culprit] else []
    if others := [path for path in files if scope.disk.resolve(path) not in users and path not in users]:
        evidence.append(f"This also affects {scope.name_files(others)}.")
    if gap.kind == NO_LIBRARY:
        clue = rf"{re.escape(name)}: cannot open"
        summary = f"The library {gap.culprit} is not found."
        advice = "load the module that has it, or add that to the easyconfig's dependencies."
        owner = _find_owner(scope, members[0][0])
        if owner and name in map(os.path.basename, owner.record):
            advice = f"install {owner.name} again: that library is a part of it."
        evidence += _explain_absence(scope, gap)
    elif gap.kind == NO_LOADER:
        summary, advice = f"The dynamic loader {gap.culprit} is not found.", "rebuild the software on this system."
        clue = "|".join(rf"{re.escape(os.path.basename(path))}: (cannot execute|No such file)" for path in files)
    elif gap.kind == DAMAGE:
        summary, advice = f"{name} cannot be loaded: {gap.detail}.", "restore that file, or install its software again."
        evidence.insert(0, f"The file is {gap.culprit}.")
        clue = rf"{re.escape(name)}: (file too short|invalid ELF|ELF |cannot (open|read|execute))"
        clue += "|SIGBUS" if "cut short" in gap.detail else ""
    elif gap.kind == NO_VERSION:
        summary = f"{name.partition('.so')[0]} is too old: it lacks {join_some(details)}."
        advice = "load the module with the newer library in front of this one, or rebuild the software on this system."
        evidence.insert(0, f"The library is {gap.culprit}.")
        clue = rf"version .({'|'.join(map(re.escape, details))}). not found"
    else:
        what = f"{name} needs {join_some(details)}, which none of its libraries has."
        summary = what if gap.culprit == gap.needed_by else f"The library {name} lacks {join_some(details)}."
        advice = "load the versions of the libraries that it was built against, or rebuild it."
        evidence += _list_suspected_libraries(scope, gap)
        clue = rf"symbol:? ({'|'.join(map(re.escape, details[:1000]))})\b"
    if error:
        evidence.append(f"Loading it fails: {error}")
    return Flaw(
        LIBRARIES, summary, evidence, advice, error is not None, clue,
        kind=gap.kind, culprit=gap.culprit, details=details, users=users, files=files,
    )  # fmt: skip


def _explain_absence(scope: Scope, gap: _Gap) -> Iterator[str]:
    user = scope.disk.read_elf(gap.needed_by)
    folders = [each for each in (user.runpath or user.rpath if user else ()) if each.startswith("/")]
    # EasyBuild lists lib and lib64 whether or not they exist.
    if gone := [each for each in folders if not os.path.exists(os.path.dirname(each.rstrip("/")))]:
        yield f"Its RPATH names {join_some(gone)}, which does not exist."
    stem = gap.culprit.partition(".so")[0] + ".so."
    folders += [
        *scope.subject.variables.get("LD_LIBRARY_PATH", "").split(":"),
        *map(os.path.dirname, scope.subject.loaded),
    ]
    paths = (entry.path for folder in dict.fromkeys(folders) for entry in scope.disk.list_folder(folder).values())
    if others := sorted(path for path in paths if os.path.basename(path).startswith(stem)):
        yield f"There is only {join_some(others)}."


def _list_suspected_libraries(scope: Scope, gap: _Gap) -> Iterator[str]:
    if gap.culprit != gap.needed_by:
        yield f"The library is {gap.culprit}."
    elif user := scope.disk.read_elf(gap.needed_by):
        found = filter(None, map(scope.linker.load(user).by_name.get, user.needed))
        if paths := sorted((each.path for each in found), key=lambda path: path.startswith(("/usr/", "/lib"))):
            yield f"Its libraries are {join_some(paths)}."
