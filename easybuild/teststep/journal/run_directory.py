"""The run directory: where its files go, and who may write there."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.file import read_journal

# Where --slurm keeps the run directories of its shards.
SHARDS = "shards"


def _safe_parts(file: str) -> list[str]:
    """Turn a test file's name into path components. Stock EasyBuild reads a dot in a report's name as a slash."""
    stem = file.removesuffix(".py")
    parts = [re.sub(r"[^A-Za-z0-9_+-]", "_", part) or "_" for part in stem.split("/")]
    if "/".join(parts) != stem or stem == "run_test" or stem.startswith(("TEST-", "-")):
        parts[-1] += "_" + hashlib.sha256(ascii(file).encode()).hexdigest()[:6]
        parts[0] = re.sub(r"^(TEST)?-", r"\1_", parts[0])
    return parts


def log_name(file: str) -> str:
    return "/".join(["logs", *_safe_parts(file)]) + ".log"


def xml_name(file: str) -> str:
    suite = ".".join(_safe_parts(file))
    return f"test-reports/python-pytest/{suite}/{suite}-0.xml"


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    @property
    def html(self) -> Path:
        return self.path / "report.html"

    @property
    def test_reports(self) -> Path:
        return self.path / "test-reports"

    def check_writable(self) -> None:
        existing = next(folder for folder in (self.path, *self.path.parents) if os.path.lexists(folder))
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(f"{existing} is not a folder that you can write to. Choose another --output-dir.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The kernel drops the lock when its holder dies, so none is ever stale."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be written ({error.strerror}). Choose another --output-dir."
            ) from None
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                # Other errors mean a file system without locks, as Lustre can be mounted.
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise InputError(
                        f"Another run is writing to {self.path}. Wait, or choose another --output-dir."
                    ) from None
            yield
        finally:
            os.close(lock)

    def set_earlier_run_aside(self, coming_files: Iterable[str], *other_names: str) -> Path | None:
        """Move what an earlier run wrote, and whatever has a name that this run will write, to earlier/N."""
        files = set(coming_files)
        with suppress(InputError, OSError):
            files.update(file for group in read_journal(self.journal).groups.values() for file in group.files)
        names = [name(file) for file in files for name in (log_name, xml_name)]
        names += [path.name for path in (self.report, self.html, self.journal)] + list(other_names)
        present = [name for name in names if os.path.lexists(self.path / name)]
        if not present:
            return None
        folders = (self.path / "earlier" / str(number) for number in itertools.count(1))
        aside = next(folder for folder in folders if not folder.exists())
        for name in present:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(self.path / name, aside / name)
        return aside
