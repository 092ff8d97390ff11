"""The values of `--test-step-input`: NAME:FILE, or FILE alone."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from easybuild.teststep import shipped
from easybuild.teststep.errors import InputError

_NAMED = re.compile(r"([^/:]+):(.*)", re.S)
# Variables, configuration files and easystacks give several entries as one text.
_BETWEEN_ENTRIES = re.compile(r"\s*[,\n]\s*(?=[^,/:]+:)")


def normalise(values: Sequence[str]) -> list[str]:
    """Entries with absolute paths. Each named list has been read, so a bad one is refused here."""
    entries = []
    for value in filter(None, map(str.strip, values)):
        for typed in [value] if os.path.exists(value) else _BETWEEN_ENTRIES.split(value):
            named = None if os.path.exists(typed) else _NAMED.fullmatch(typed)
            entries.append(entry_for(named[1].strip(), named[2].strip()) if named else _bare_entry(typed))
    return entries


def entry_for(software: str, file: str) -> str:
    from easybuild.teststep.lists.loader import find_list, load_list

    if not file:
        raise InputError(f"'{software}:' names no test list. Write {software}:FILE.")
    suite = shipped.suite_folder(software)
    path = find_list(file, [Path.cwd(), suite])
    load_list(path, suite)
    return f"{software}:{path}"


def _bare_entry(file: str) -> str:
    # One that is not here may be a shipped list, which only the software's name can tell.
    path = os.path.expanduser(file)
    return os.path.abspath(path) if os.path.exists(path) else file


def bare_files(entries: Sequence[str]) -> list[str]:
    return [entry for entry in entries if not _NAMED.fullmatch(entry)]


def named_lists(entries: Sequence[str]) -> dict[str, Path]:
    """By software name in lower case. The last entry for a name counts."""
    return {named[1].lower(): Path(named[2]) for named in map(_NAMED.fullmatch, entries) if named}
