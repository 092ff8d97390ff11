"""Checks that links lead to something, and that the interpreters of scripts exist."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator

from .model import LIBRARIES, NO_INTERPRETER, NO_TARGET, Flaw
from .scope import Scope

PROGRAM_FOLDERS = ("bin", "sbin")
_LONGEST_LINE = 1024
# pip starts a script like this if the path of its Python is long, or has a space.
_THROUGH_SHELL = re.compile(r"""#!/bin/sh\n'''exec' (?:"(/[^"$]+)"|'(/[^']+)'|(/\S+))""")


def check_links(scope: Scope) -> Iterator[Flaw]:
    dangling = [entry.path for entry in scope.entries if entry.is_symlink() and not os.path.exists(entry.path)]
    if not dangling:
        return
    needed = [path for path in dangling if _is_used(scope, path)]
    paths = needed or dangling
    yield Flaw(
        LIBRARIES,
        f"Links lead to nothing: {scope.name_files(paths)}.",
        [f"{path} is a link to {os.readlink(path)}." for path in paths[:2]],
        "restore what they lead to, or install the software again.",
        bool(needed),
        "|".join(rf"(?<![\w.-]){re.escape(os.path.basename(path))}(?![\w.-])" for path in paths),
        kind=NO_TARGET,
        files=paths,
    )


def _is_used(scope: Scope, path: str) -> bool:
    name = os.path.relpath(path, scope.top)
    if scope.subject.package:
        return bool(re.fullmatch(scope.rules.get("must_load", {}).get(scope.subject.package, r".*\.py"), name))
    is_optional = re.match(scope.rules.get("optional_libraries", "(?!)"), os.path.basename(os.readlink(path)))
    return bool(re.fullmatch(r"s?bin/[^/]+|lib(64)?/[^/]+\.so[\d.]*", name)) and not is_optional


def check_scripts(scope: Scope) -> Iterator[Flaw]:
    # By the interpreter, and whether it is certain that the script cannot start.
    broken: dict[tuple[str, bool], list[str]] = {}
    for path in _list_commands(scope):
        words = read_interpreter(path)
        if not words or not os.path.isabs(words[0]):
            continue
        if not shutil.which(words[0]):
            # Many projects install helpers with their author's first line, which are run as `python NAME.py`.
            is_helper = path.endswith(".py") and bool(re.fullmatch(r"/usr(/local)?/bin/python[\d.]*", words[0]))
            broken.setdefault((words[0], not is_helper), []).append(path)
        elif os.path.basename(words[0]) == "env":
            program = next((word for word in words[1:] if not word.startswith("-") and "=" not in word), "")
            # A user may load the module with that program, and helper scripts often count on it.
            if program and not shutil.which(program, path=scope.subject.variables.get("PATH", os.defpath)):
                broken.setdefault((program, os.path.isabs(program) or program.endswith("\r")), []).append(path)
    for (interpreter, breaks), scripts in broken.items():
        if breaks and _is_moved_environment(scope, interpreter, scripts):
            breaks = False
        summary = f"The interpreter {interpreter} is not found."
        advice = "install it, or correct the first line of those scripts."
        if interpreter.endswith("\r"):
            summary, advice = "Scripts have Windows line ends, and cannot start.", "convert them with dos2unix."
        names = [interpreter.strip(), *map(os.path.basename, scripts)]
        clue = rf"({'|'.join(map(re.escape, names))}).*(No such file|not found|bad interpreter)"
        evidence = [f"The first line of {scope.name_files(scripts)} names {interpreter.strip()}."]
        yield Flaw(
            LIBRARIES, summary, evidence, advice, breaks, clue,
            kind=NO_INTERPRETER, culprit=interpreter, users=scripts, files=scripts,
        )  # fmt: skip


def _is_moved_environment(scope: Scope, interpreter: str, scripts: list[str]) -> bool:
    """Return True if the scripts of other packages name that Python too. Such a copy is used as `python -m`."""
    if not scope.subject.package:
        own = os.path.join(scope.location, "bin", os.path.basename(interpreter))
        is_environment = any(
            scope.disk.has(os.path.join(scope.location, name)) for name in ("pyvenv.cfg", "conda-meta")
        )
        return is_environment and os.path.basename(own).startswith("python") and _is_command(own)
    entries = scope.disk.list_folder(os.path.dirname(scripts[0])).values()
    others = (entry.path for entry in entries if entry.path not in scripts)
    return any(read_interpreter(path)[:1] == [interpreter] for path in filter(_is_command, others))


def _is_command(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)


def _list_commands(scope: Scope) -> list[str]:
    if scope.subject.package:
        recorded = ((each.site, path) for each in scope.own for path in each.record if re.match(r"(\.\./)+bin/", path))
        paths = [os.path.normpath(os.path.join(site, path)) for site, path in recorded]
    else:
        folders = (os.path.join(scope.location, name) for name in PROGRAM_FOLDERS)
        paths = [entry.path for folder in folders for entry in scope.disk.list_folder(folder).values()]
    return sorted(filter(_is_command, paths))


def read_interpreter(path: str) -> list[str]:
    """Return the words after `#!`."""
    with open(path, "rb") as file:
        start = os.fsdecode(file.read(_LONGEST_LINE))
    if match := _THROUGH_SHELL.match(start):
        return ["".join(match.groups(""))]
    return re.findall(r"[^ \t]+", start[2:].partition("\n")[0]) if start.startswith("#!") else []
