"""Records where a package's libraries and requirements come from, even if the package cannot be imported."""

from __future__ import annotations

import contextlib
import glob
import importlib.metadata
import json
import os
import pkgutil
import platform
import re
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from .change import restart_with_changed_variables

_PLACES = r"LD_PRELOAD|LD_LIBRARY_PATH|PYTHONPATH|EBROOT.+|EBVERSION.+"
_REQUEST = re.compile(r"file=(.+) \[\d+\];  (?:needed|dynamically loaded) by (.+) \[\d+\]")


def main(output: str, request_text: str) -> None:
    restart_with_changed_variables()
    request = json.loads(request_text)
    notes, trace = _trace_import(request_text)
    facts = {key: value for note in notes for key, value in note.items()}
    openers = {note["opened"]: note["by"] for note in reversed(notes) if "opened" in note}
    requirements = _collect_requirements(request["package"])
    wanted = {*facts.get("modules", ()), *map(_extract_name, requirements), *request["optional"], request["package"]}
    packages = {name: copies for name, copies in _find_copies().items() if name in wanted or len(copies) > 1}
    own_folders = [copy["file"] for copy in packages.get(request["package"], ())[:1]]
    found = {
        "imports": facts.get("imports", False),
        "libraries": [_add_hidden_file(each, own_folders) for each in _parse_trace(trace, openers)],
        "providers": facts.get("providers", {}),
        "packages": {name: [_add_version(name, copy) for copy in copies] for name, copies in packages.items()},
        "requirements": {text: [owner, _find_version(_extract_name(text))] for text, owner in requirements.items()},
        "variables": {n: v for n, v in os.environ.items() if re.fullmatch(f"{_PLACES}|{request['variables']}", n)},
        "user_site": site.USER_SITE if site.ENABLE_USER_SITE else None,
        "prefix": sys.prefix,
        "standard_library": os.path.dirname(os.__file__),
        "python": platform.python_version(),
    }
    with open(output, "w") as file:
        json.dump(found, file)


def _trace_import(request_text: str) -> tuple[list[dict[str, Any]], str]:
    """Return the notes and the loader's trace of an import in a child. Unlike /proc, the trace has unloaded files."""
    with tempfile.TemporaryDirectory() as folder, open(os.path.join(folder, "notes"), "w+") as notes:
        command = [sys.executable, os.path.join(os.path.dirname(__file__), "boot.py"), "traced_import"]
        tracing = {"LD_DEBUG": "files,libs", "LD_DEBUG_OUTPUT": os.path.join(folder, "trace")}
        with subprocess.Popen([*command, notes.name, request_text], env={**os.environ, **tracing}) as child:
            child.wait()
        trace = ""
        with contextlib.suppress(OSError), open(f"{folder}/trace.{child.pid}", errors="surrogateescape") as file:
            trace = file.read()
        return list(map(json.loads, notes)), trace


def _parse_trace(trace: str, openers: dict[str, str]) -> Iterator[dict[str, Any]]:
    name = loaded_by = file = search = ""
    for line in (line.partition(":")[2].strip() for line in trace.splitlines()):
        if request := _REQUEST.match(line):
            name = file = request[1]
            loaded_by, search = openers.get(name, request[2]), ""
        elif line.startswith("search "):
            search = line
        elif line.startswith("trying file="):
            file = line.partition("=")[2]
        elif line.endswith("generating link map"):
            by_variable = search.endswith("(LD_LIBRARY_PATH)")
            yield {"name": name, "file": file, "loaded_by": loaded_by, "by_variable": by_variable}


def _add_hidden_file(library: dict[str, Any], own_folders: list[str]) -> dict[str, Any]:
    """Return the library with its real path, and the file of the same name that $LD_LIBRARY_PATH hides."""
    real = os.path.realpath(library["file"])
    folders = [os.path.dirname(library["loaded_by"]), *own_folders, sys.prefix] if library["by_variable"] else []
    patterns = (
        os.path.join(glob.escape(folder), below, library["name"]) for folder in folders for below in ("", "lib")
    )
    others = (path for pattern in patterns for path in glob.glob(pattern) if os.path.realpath(path) != real)
    return {**library, "real": real, "hides": next(others, "")}


def _find_copies() -> dict[str, list[dict[str, str]]]:
    """Return the copies of each importable name. The copy that Python imports comes first."""
    copies: dict[str, dict[str, dict[str, str]]] = {}
    for entry in sys.path:
        for module in pkgutil.iter_modules([entry]):
            file = os.path.join(entry, module.name)
            copies.setdefault(module.name, {}).setdefault(os.path.realpath(file), {"entry": entry, "file": file})
    return {name: list(found.values()) for name, found in copies.items()}


def _add_version(name: str, copy: dict[str, str]) -> dict[str, str]:
    return {**copy, "version": _find_version(name, path=[copy["entry"]]) or ""}


def _find_version(name: str, **where: Any) -> str | None:
    return next((each.version for each in importlib.metadata.distributions(name=name, **where)), None)


def _extract_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].replace("-", "_").lower()


def _collect_requirements(package: str) -> dict[str, str]:
    """Return the direct and indirect requirements of the package, each with the package that requires it."""
    found: dict[str, str] = {}
    waiting, seen = [package], set()
    while waiting:
        name = waiting.pop()
        if name not in seen and _find_version(name):
            seen.add(name)
            for text in (each for each in importlib.metadata.requires(name) or () if "extra" not in each):
                found.setdefault(text, name)
                waiting.append(_extract_name(text))
    return found
