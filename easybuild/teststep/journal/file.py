"""The journal: one JSON object per line, only ever appended to. Everything else in a run directory derives from it."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError, StorageError
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.redaction import find_secrets, redact
from easybuild.teststep.journal.results import Result

FORMAT = 1
_SYNC_INTERVAL = 5.0


def read_journal(path: Path) -> RunState:
    return _replay(path)[0]


def _replay(path: Path) -> tuple[RunState, int]:
    """The record, and the length of the whole lines. A kill or a full disk may have cut the last line."""
    record = RunState()
    length = 0
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            try:
                entry = json.loads(line)
                if number == 1 and entry["format"] > FORMAT:
                    raise InputError(
                        f"{path} has journal format {entry['format']}, newer than {FORMAT}. Upgrade easybuild-teststep."
                    )
                record.apply(entry)
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path}, line {number}: the journal is damaged ({error}). Start a new run.") from None
            length += len(line)
    return record, length


class Journal:
    """Keeps a record, and its file if there is one."""

    def __init__(self, path: Path | None = None) -> None:
        self.record, length = _replay(path) if path and path.exists() else (RunState(), 0)
        self._path = path
        self._secrets = find_secrets(os.environ)
        self._descriptor = None
        self._synced = time.monotonic()
        if path:
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            os.ftruncate(self._descriptor, length)

    def write(self, kind: str, /, **fields: Any) -> None:
        entry = {"type": kind, **fields}
        if "message" in entry:
            entry["message"] = redact(entry["message"], self._secrets)
        if self._descriptor is not None:
            data = (json.dumps(entry) + "\n").encode()
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
                # A write survives our death at once; only a dying node needs the slower sync.
                if kind == "end" or time.monotonic() - self._synced > _SYNC_INTERVAL:
                    os.fsync(self._descriptor)
                    self._synced = time.monotonic()
            except OSError as error:
                self.close()
                raise StorageError(f"{self._path} cannot be written ({error.strerror})") from None
        self.record.apply(entry)

    def write_result(self, result: Result, at: float) -> None:
        given = {name: value for name, value in result._asdict().items() if value or name in ("id", "group")}
        self.write("result", **given, at=round(at, 2))

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
