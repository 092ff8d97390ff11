"""Compares the files of Python distributions with their RECORD."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from .conda import find_left_out
from .distributions import Distribution, read_text
from .model import FILES, Flaw, join_some
from .scope import Scope
from .trying import try_actions

_MODULE_FILE = re.compile(r"((?:\w+/)*\w+)(\.py|\.(?:cpython-[\w-]+|abi3)\.so)")
# Distributions and sites remove these to save space.
_DISPENSABLE = re.compile(r"(^|/)(_?(tests?|examples?|docs?|benchmarks?|demos?)/|(_?test_\w+|conftest|setup)\.[^/]+$)")


def check_package_files(scope: Scope) -> Iterator[Flaw]:
    for each in scope.used:
        yield from _check_leftovers(scope, each)
        yield from _check_missing(scope, each)
    yield from _check_version(scope)
    yield from _check_changed_files(scope)


def _check_changed_files(scope: Scope) -> Iterator[Flaw]:
    """Yield evidence for each file in a traceback whose size is not the one that was installed."""
    for path in scope.subject.frames:
        owner = scope.catalogue.find_owner(path)
        name = os.path.relpath(path, owner.site) if owner else ""
        if owner and owner.record.get(name) and os.path.isfile(path) and not owner.has_size(name):
            summary = f"{name} was changed after {owner.title} was installed."
            evidence = f"{path} has {os.path.getsize(path)} bytes, and was installed with {owner.record[name]}."
            advice = f"check the change to that file, or install {owner.name} again."
            yield Flaw(FILES, summary, [evidence], advice, clue=rf"{re.escape(name)}\W+(line )?\d")


def name_module(path: str) -> str:
    """Return the name to import for a path in site-packages, or "" if it is no module."""
    match = _MODULE_FILE.fullmatch(path)
    return re.sub(r"/__init__$", "", match[1]).replace("/", ".") if match else ""


def _check_leftovers(scope: Scope, current: Distribution) -> Iterator[Flaw]:
    others = [each for each in scope.catalogue.list_releases(current.name) if each.version != current.version]
    hiding = dict(_find_hiding_files(scope, current))
    if not others and not hiding:
        return
    evidence = [f"{file} is not of {current.title}, and is imported in place of {own}." for file, own in hiding.items()]
    if evidence[2:]:
        evidence[2:] = [f"So are {len(evidence) - 2} more file(s)."]
    if others:
        folders = ", ".join(os.path.basename(each.folder) for each in (current, *others))
        evidence.append(f"{current.site} has {folders}. Most files are those of {current.version}.")
    # Installing over an older release leaves its metadata and some files behind, which is usually harmless.
    is_mixed = any(file in each.record for file in hiding for each in others)
    versions = " and ".join(each.version for each in others)
    if is_mixed:
        summary = f"The files of {current.title} and {versions} are mixed in one folder."
    elif hiding:
        summary = f"{current.title} has files in its folder that hide its own modules."
    else:
        summary = f"{current.title} was installed over {versions}, whose files were not removed."
    names = current.import_names
    advice = f"in {current.site}, delete {join_some(names)} and its dist-info folders. Then install one release."
    is_imported = any(file.startswith(f"{current.site}/{name}/") for file in scope.subject.loaded for name in names)
    is_needed = current in scope.own or is_imported or any(need.found is current for need in scope.needs)
    clue = rf"\b({'|'.join(names)})[./']"
    yield Flaw(FILES, summary, evidence, advice, is_mixed and is_needed, clue, is_mixed, names, culprit=current.folder)


def _find_hiding_files(scope: Scope, current: Distribution) -> Iterator[tuple[str, str]]:
    """Yield foreign files that Python prefers to a recorded one. It takes a package, then a compiled module."""
    record, tag = current.record, _find_tag(current.site, scope.subject.markers.get("python_version", ""))
    modules: dict[str, dict[str, str]] = {}
    for path in record:
        if "/" in path and (match := _MODULE_FILE.fullmatch(path)) and not _DISPENSABLE.search(path):
            folder, _, name = match[1].rpartition("/")
            modules.setdefault(folder, {})[name] = path
    for folder, own in modules.items():
        for name, entry in scope.disk.list_folder(os.path.join(current.site, folder)).items():
            stem, _, ending = name.partition(".")
            path = f"{folder}/{name}" if ending else f"{folder}/{name}/__init__.py"
            if stem not in own or path in record:
                continue
            is_compiled = re.fullmatch(rf"(cpython-{tag}-[\w-]+\.|abi3\.)?so", ending) and own[stem].endswith(".py")
            if is_compiled or (not ending and scope.disk.has(os.path.join(entry.path, "__init__.py"))):
                yield path, own[stem]


def _find_tag(site: str, python: str) -> str:
    """Return a pattern for the version of Python in the names of compiled modules."""
    version = re.search(r"(\d)\.(\d+)$", python) or re.search(r"/python(\d)\.(\d+)", site)
    return rf"{version[1]}{version[2]}t?" if version else r"\w+"


def _check_missing(scope: Scope, owner: Distribution) -> Iterator[Flaw]:
    paths = (path for path in owner.record if not _DISPENSABLE.search(path) and "-info/" not in path)
    missing = [path for path in paths if not scope.disk.has(os.path.normpath(os.path.join(owner.site, path)))]
    missing = [path for path in missing if not _has_other_form(scope, owner, path)]
    emptied = [path for path in _list_modules(owner.record) if owner in scope.own and _is_emptied(owner, path)]
    left_out = find_left_out(scope.disk, owner, missing)
    for files, state in (([path for path in missing if path not in left_out], "missing"), (emptied, "empty")):
        if not files:
            continue
        needed = _filter_needed(owner, files) if owner in scope.own and state == "missing" else []
        if owner in scope.own and not needed and not scope.subject.package:
            needed = _filter_imported(scope, owner, files)
        yield replace(_describe_files(owner, list(dict.fromkeys([*needed, *files])), state), breaks=bool(needed))
    if left_out:
        flaw = _describe_files(owner, sorted(left_out), "missing")
        evidence = [*flaw.evidence, "The conda package does not install them there."]
        yield replace(flaw, evidence=evidence, advice=f"install another build of {owner.name}.", needs_clue=True)


def _describe_files(owner: Distribution, files: Sequence[str], state: str) -> Flaw:
    modules = [name_module(path) for path in _list_modules(files)]
    # An error names the module, or says that its package cannot import the last part of the name.
    clues = [*map(re.escape, files), *(rf"{re.escape(each)}\b" for each in modules if "." in each)]
    clues += [rf"name '{each.rpartition('.')[2]}' from|No module named '{re.escape(each)}'" for each in modules]
    clues += [rf"(?<![\w.-]){re.escape(os.path.basename(path))}" for path in files if ".so" in path]
    return Flaw(
        FILES,
        f"Files of {owner.title} are {state}: {join_some(files)}.",
        [f"{os.path.join(owner.folder, 'RECORD')} lists them."],
        f"install {owner.name} again. Check that the disk and the quota had room for it.",
        clue="|".join(clues[:1000]),
        packages=owner.import_names,
        culprit=owner.folder,
    )


def _list_modules(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if _MODULE_FILE.fullmatch(path) and not _DISPENSABLE.search(path)]


def _is_emptied(owner: Distribution, path: str) -> bool:
    try:
        return bool(owner.record[path]) and not os.path.getsize(os.path.join(owner.site, path))
    except OSError:
        return False


def _has_other_form(scope: Scope, owner: Distribution, path: str) -> bool:
    """Return True if a module is there under another ending, such as that of byte code."""
    folder, name = os.path.split(os.path.join(owner.site, path))
    start = name.partition(".")[0] + "."
    forms = (each for each in scope.disk.list_folder(folder) if each.endswith((".py", ".pyc", ".so")))
    return bool(name_module(path)) and any(each.startswith(start) for each in forms)


def _filter_needed(owner: Distribution, missing: Sequence[str]) -> list[str]:
    """Return the missing modules that are public, or that another module imports. A whole package may be left out."""
    modules = [path for path in _list_modules(missing) if os.path.isdir(os.path.join(owner.site, path.split("/")[0]))]
    public = [path for path in modules if "._" not in name_module(path)]
    if public or not modules:
        return public
    texts = (read_text(os.path.join(owner.site, path)) for path in _list_modules(owner.record) if path.endswith(".py"))
    statements = re.compile(r"^(?:from|import) (?:[^(\n]*\([^)]*|.*)", re.MULTILINE)
    imported = {word for text in texts for each in statements.findall(text) for word in re.findall(r"\w+", each)}
    return [path for path in modules if name_module(path).rpartition(".")[2] in imported]


def _filter_imported(scope: Scope, owner: Distribution, files: Sequence[str]) -> list[str]:
    """Return the modules without which the package really cannot be imported."""
    modules = [path for path in _list_modules(files) if os.path.isdir(os.path.join(owner.site, path.split("/")[0]))]
    errors = try_actions(scope.subject, [("import", owner.import_names[0])] if modules else [], {})
    last_line = "".join(filter(None, errors)).strip().rpartition("\n")[2]
    return [path for path in modules if re.search(rf"['.]{name_module(path).rpartition('.')[2]}'", last_line)]


def _check_version(scope: Scope) -> Iterator[Flaw]:
    package, imported = scope.subject.package, scope.subject.version
    for each in scope.own:
        if package and imported and each.version and _extract_release(imported) != _extract_release(each.version):
            summary = f"{package} says that it is {imported}, and its metadata says {each.version}."
            advice = f"remove {scope.location} and its metadata, and install it again."
            yield Flaw(FILES, summary, [f"The metadata is {each.folder}."], advice, packages=[package])


def _extract_release(version: str) -> str:
    """Return the numbers of a version. A build from source adds to them, as in 2.7.0a0+git1234."""
    return re.sub(r"(\.0)+$", "", re.split(r"[^\d.]", version.lstrip("v"))[0].rstrip("."))
