"""The journal: one JSON object per line, only ever appended to. Everything else in a run directory derives from it."""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError, StorageError
from easybuild.teststep.journal.causes import Cause
from easybuild.teststep.journal.header import Attempt, Header
from easybuild.teststep.journal.reasons import Reason
from easybuild.teststep.journal.record import DAMAGED, RunState
from easybuild.teststep.journal.results import Result, split_id
from easybuild.teststep.worker.redaction import HiddenNames, find_secrets, redact

FORMAT = 2
_SYNC_INTERVAL = 5.0


def read_journal(path: Path) -> RunState:
    return _replay(path)[0]


def read_entries(path: Path, offset: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each entry from `offset` on, and where it ends.

    A kill or a full disk may have cut the last line, and the crash of a node may have left zeros anywhere.
    """
    with open(path, "rb") as file:
        file.seek(offset)
        for line in itertools.takewhile(lambda line: line.endswith(b"\n"), file):
            offset += len(line)
            try:
                entry = json.loads(line.decode())
            except ValueError:
                entry = {"type": DAMAGED}
            yield entry, offset


def _replay(path: Path) -> tuple[RunState, int]:
    """Build up the state, and return it with the length of the whole lines."""
    state, length, number = RunState(), 0, 1
    try:
        for entry, length in read_entries(path):  # noqa: B007 (the last length is returned)
            if number == 1 and entry["type"] == DAMAGED:
                return state, 0  # Nothing says whose results the others are.
            if number == 1 and entry["format"] > FORMAT:
                raise InputError(
                    f"{path} has journal format {entry['format']}, newer than {FORMAT}. Upgrade easybuild-teststep."
                )
            state.apply(entry)
            number += 1
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}, line {number}: the journal is damaged ({error}). Start a new run.") from None
    state.discard_doubtful()
    return state, length


class Journal:
    """Keeps the state of a run, and its file if there is one."""

    def __init__(
        self,
        path: Path | None = None,
        before_writing: Callable[[], object] = bool,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`environment` is the target's. A module may set secrets that our own environment lacks."""
        self._before_writing = before_writing
        self.state, length = _replay(path) if path and path.exists() else (RunState(), 0)
        self._path = path
        self._secrets = sorted({*find_secrets(os.environ), *find_secrets(environment or {})})
        self._names = HiddenNames(self._secrets)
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
            self._before_writing()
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
        self.state.apply(entry)

    def write_header(self, header: Header) -> None:
        self.write("run", format=FORMAT, **asdict(header))

    def write_attempt(self, attempt: Attempt) -> None:
        self.write("attempt", **asdict(attempt))

    def write_planned(
        self, group: str, file: str, tests: list[str], alone: Sequence[str], size: int, is_emptied: bool = False
    ) -> None:
        self.write("planned", group=group, file=file, tests=tests, alone=alone, size=size, emptied=is_emptied)

    def write_problem(self, problem: Reason) -> None:
        self.write("problem", code=problem.code, message=problem.text)

    def write_diagnosis(self, causes: Iterable[Cause], origins: Iterable[Mapping[str, str]] = ()) -> None:
        def hidden(text: str) -> str:
            return redact(text, self._secrets)

        safe = (
            replace(c, summary=hidden(c.summary), evidence=tuple(map(hidden, c.evidence)), advice=hidden(c.advice))
            for c in causes
        )
        places = [{key: hidden(value) for key, value in origin.items()} for origin in origins]
        self.write("diagnosis", causes=list(map(asdict, safe)), origins=places)

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self.state.warnings:
                self.write("warning", message=warning)

    def write_result(self, result: Result, at: float, process: int = 0, is_last: bool = False) -> None:
        """Write a result. After the last one of a numbered `process`, its end has to be written too."""
        fields = {**result._asdict(), "id": self.stored_id(result), "process": process, "last": is_last}
        given = {name: value for name, value in fields.items() if value or name in ("id", "group")}
        self.write("result", **given, at=round(at, 2))

    def stored_id(self, result: Result) -> str:
        """Return its id without secrets. Planned names are hidden before they are planned, and have to stay equal."""
        file, name = split_id(result.id)
        if redact(name, self._secrets) == name or name in self.state.planned.get((result.group, file), ()):
            return result.id
        return f"{file}::{self._names.hide(name)}"

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
