"""The run directory: where its files go, and who may write there."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.lock import DirectoryLock

# Where --slurm keeps the run directories of its shards.
SHARDS = "shards"


def _split_safely(file: str, reserved: Collection[str] = ()) -> list[str]:
    """Return the path components for a test file. Stock EasyBuild reads a dot in a report's name as a slash."""
    stem = file.removesuffix(".py")
    parts = [re.sub(r"[^A-Za-z0-9_+-]", "_", part) or "_" for part in stem.split("/")]
    if "/".join(parts) != stem or file in reserved or stem.startswith(("TEST-", "-")):
        parts[-1] += "_" + hashlib.sha256(ascii(file).encode()).hexdigest()[:6]
        parts[0] = re.sub(r"^(TEST)?-", r"\1_", parts[0])
    return parts


def name_log(file: str) -> str:
    return "/".join(["logs", *_split_safely(file)]) + ".log"


def name_xml_report(file: str, reserved: Collection[str] = ()) -> str:
    """Return the path of a file's JUnit report. The layout is a released format, and the same for all software."""
    suite = ".".join(_split_safely(file, reserved))
    return f"test-reports/python-pytest/{suite}/{suite}-0.xml"


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / "journal.jsonl"
        self.report = path / "report.json"
        self.html = path / "report.html"
        self.test_reports = path / "test-reports"

    def check_writable(self) -> None:
        existing = next(folder for folder in (self.path, *self.path.parents) if os.path.lexists(folder))
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(f"{existing} is not a folder that you can write to. Choose another --output-dir.")

    def locked(self) -> DirectoryLock:
        return DirectoryLock(self.path)

    def set_earlier_run_aside(self, coming_files: Iterable[str], *other_names: str) -> Path | None:
        """Move an earlier run's files, and files that this run would overwrite, to earlier/N. Return that folder."""
        files, reserved = set(coming_files), set[str]()
        with suppress(InputError, OSError):
            earlier = read_journal(self.journal)
            files.update(file for group in earlier.groups.values() for file in group.files)
            reserved.update(earlier.header.reserved_reports)
        names = [name for file in files for name in (name_log(file), name_xml_report(file, reserved))]
        names += [path.name for path in (self.report, self.html, self.journal)] + list(other_names)
        present = [name for name in names if os.path.lexists(self.path / name)]
        needed = ["logs", self.test_reports.name, "earlier"] if present else ["logs", self.test_reports.name]
        for folder in map(self.path.joinpath, needed):
            if os.path.lexists(folder) and not folder.is_dir():
                raise InputError(f"{folder} is in the way of a folder. Rename it, or choose another --output-dir.")
        if not present:
            return None
        folders = (self.path / "earlier" / str(number) for number in itertools.count(1))
        aside = next(folder for folder in folders if not os.path.lexists(folder))
        for name in present:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(self.path / name, aside / name)
        return aside
