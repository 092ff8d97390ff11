"""The copies of test lists that `eb` leaves in an installation, with an index of whose lists they are.

Each file has a numbered folder, since several may have one name. The includes of a copy lead to other copies.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from easybuild.teststep.errors import InputError, check_format
from easybuild.teststep.lists import yaml_nodes
from easybuild.teststep.lists.manifest import find_list_folders
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.paths import is_shipped, replacing

FORMAT = 1
# In the installation's folder for logs.
FOLDER = "test-lists"
_INDEX = "index.json"
_FILE_BESIDE_LIST = re.compile(r"""\$\{?TESTSTEP_LIST_DIR\}?"?/([\w+-][\w./+-]*)""")


@dataclass(frozen=True)
class ListOwner:
    """The software of a module, or one of its extensions or components. The fields are those of the stored format."""

    name: str
    version: str = ""
    is_part: bool = False
    # By mode: a path from the index, or the name of a shipped list.
    lists: Mapping[str, str] = field(default_factory=dict)
    # Further names whose entries in a site's known failures apply, each with its version.
    known_as: Mapping[str, str] = field(default_factory=dict)


def find_log_folder(root: str) -> Path:
    """Return an installation's folder for logs. EasyBuild's --logfile-format may give it another name."""
    usual = Path(root, "easybuild")
    others = (path.parent for inside in (FOLDER, "reprod") for path in sorted(Path(root).glob(f"*/{inside}")))
    return usual if os.path.isdir(usual) else next(others, usual)


def is_installed(path: Path) -> bool:
    return any(parent.name == FOLDER and (parent / _INDEX).is_file() for parent in path.parents)


def read_index(folder: Path) -> list[ListOwner] | None:
    """Return the software that has lists in the folder, or None if there is no index."""
    path = folder / _INDEX
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, "format", stored["format"], FORMAT)
        return [
            ListOwner(each["name"], each["version"], each["is_part"], dict(each["lists"]), dict(each["known_as"]))
            for each in stored["software"]
        ]
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Repair it, or name a list with --input.") from None


def install_lists(folder: Path, given: Iterable[tuple[ListOwner, str, TestList]]) -> None:
    """Copy each list, and add it to the index for its mode. A later list replaces an earlier one."""
    subjects = {(each.name, each.is_part): each for each in read_index(folder) or ()}
    copies: dict[Path, Path] = {}
    for subject, mode, test_list in given:
        earlier = subjects.get((subject.name, subject.is_part), subject)
        lists = {**earlier.lists, mode: _copy_list(test_list, subject.name, folder, copies)}
        subjects[subject.name, subject.is_part] = replace(subject, lists=lists)
    with replacing(folder / _INDEX) as index:
        index.write_text(json.dumps({"format": FORMAT, "software": list(map(asdict, subjects.values()))}, indent=1))


def _copy_list(test_list: TestList, software: str, folder: Path, copies: dict[Path, Path]) -> str:
    """Copy the list's files that are not shipped and not yet in `copies`. Return the list's name for the index."""
    path = test_list.files[0]
    if test_list.shipped:
        return path.name if path.parent in find_list_folders(software) else str(path)
    files = [file for file in test_list.files if not is_shipped(file) and file.resolve() not in copies]
    for file in files:
        numbered = next(each for number in itertools.count(1) if not (each := folder / str(number)).exists())
        numbered.mkdir(parents=True)
        copies[file.resolve()] = numbered / file.name
    for file in files:
        copy = copies[file.resolve()]
        _copy_named_files(test_list, file, copy.parent)
        copy.write_text(_redirect_includes(test_list, file, copies), encoding="utf-8")
    return str(copies[path.resolve()].relative_to(folder))


def _redirect_includes(test_list: TestList, file: Path, copies: Mapping[Path, Path]) -> str:
    """Return the file's text, in which each include that was copied names its copy."""
    text = yaml_nodes.read_text(file)
    # YAML also ends a line at these characters.
    line_starts = [0, *(each.end() for each in re.finditer("[\n\x85\u2028\u2029]", text))]
    places = {}
    for entry, included in test_list.includes:
        if entry.path == file and included.resolve() in copies:
            start, end = (line_starts[mark.line] + mark.column for mark in (entry.node.start_mark, entry.node.end_mark))
            places[start, end] = os.path.relpath(copies[included.resolve()], copies[file.resolve()].parent)
    for (start, end), name in sorted(places.items(), reverse=True):
        text = text[:start] + json.dumps(name, ensure_ascii=False) + text[end:]
    return text


def _copy_named_files(test_list: TestList, file: Path, destination: Path) -> None:
    """Copy what the file's commands name as $TESTSTEP_LIST_DIR/NAME."""
    commands = (each for group in test_list.groups if group.origin.startswith(f"{file},") for each in group.commands)
    for name in {os.path.normpath(name) for command in commands for name in _FILE_BESIDE_LIST.findall(command)}:
        source = file.parent / name
        if name.startswith(".") or not source.exists():
            continue
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, destination / name, dirs_exist_ok=True)
        else:
            shutil.copy(source, destination / name)
