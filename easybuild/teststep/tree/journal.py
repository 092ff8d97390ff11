"""The journal of a tree's check: a header, and then one line for each module. The reports derive from it alone."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from easybuild.teststep.errors import InputError, StorageError, check_format
from easybuild.teststep.journal.file import JournalLines
from easybuild.teststep.paths import replacing
from easybuild.teststep.tree.model import ModuleResult

FORMAT = 1
JOURNAL = "journal.jsonl"
_TREE, _MODULE, _END = "tree", "module", "end"


@dataclass(frozen=True)
class TreeHeader:
    prefix: str
    # The modules to check, in all shards together.
    selected: Sequence[str]
    # The folder of each module of the tree, or "".
    roots: Mapping[str, str]
    runs_lists: bool
    # A digest of the site's known failures.
    known_failures: str
    # As archspec names it.
    processor: str
    host: str
    date: str
    # Like "2/4", or "".
    shard: str = ""
    warnings: Sequence[str] = ()

    @property
    def share(self) -> Sequence[str]:
        """The modules of this shard."""
        number, _, count = (self.shard or "1/1").partition("/")
        return self.selected[int(number) - 1 :: int(count)]

    def find_difference(self, other: TreeHeader) -> str:
        """Return why the results of two runs do not belong together, or ""."""
        if self.prefix != other.prefix:
            return f"one is of {self.prefix}, and the other of {other.prefix}"
        if self.processor != other.processor:
            return f"one is of a node with {self.processor}, and the other with {other.processor}"
        return "only one has --no-lists" if self.runs_lists != other.runs_lists else ""


@dataclass
class TreeRun:
    header: TreeHeader
    results: dict[str, ModuleResult] = field(default_factory=dict)
    seconds: float = 0.0
    # Why the latest attempt has ended early.
    stopped: str | None = None
    has_ended: bool = False


def is_tree_run(folder: Path) -> bool:
    try:
        return next(iter(JournalLines(folder / JOURNAL)), {}).get("type") == _TREE
    except (OSError, AttributeError):
        return False


def read_run(folder: Path) -> TreeRun:
    path = folder / JOURNAL
    if not is_tree_run(folder):
        raise InputError(f"{folder} has no run of check-tree. Name the --output-dir of one.")
    lines = iter(JournalLines(path))
    try:
        header = next(lines)
        check_format(path, "journal format", header["format"], FORMAT)
        run = TreeRun(TreeHeader(**header["header"]))
        for line in lines:
            run.has_ended = line["type"] == _END
            if line["type"] == _MODULE:
                run.results[line["module"]["name"]] = ModuleResult.from_stored(line["module"])
                run.seconds = line["at"]
            elif line["type"] == _END:
                run.stopped, run.seconds = line["stopped"], line["at"]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Start a new run.") from None
    return run


class TreeJournal:
    def __init__(self, file: BinaryIO, run: TreeRun) -> None:
        self._file, self._run = file, run

    def add(self, result: ModuleResult, at: float) -> None:
        self._run.results[result.name], self._run.seconds = result, at
        self._write({"type": _MODULE, "at": round(at, 2), "module": result.to_stored()})

    def end(self, stopped: str | None, at: float) -> None:
        self._run.stopped, self._run.seconds = stopped, at
        self._write({"type": _END, "at": round(at, 2), "stopped": stopped})

    def begin(self) -> None:
        self._write({"type": _TREE, "format": FORMAT, "header": asdict(self._run.header)})
        for result in list(self._run.results.values()):
            self.add(result, self._run.seconds)

    def _write(self, entry: Mapping[str, Any]) -> None:
        data = (json.dumps(entry) + "\n").encode()
        try:
            while data:
                data = data[os.write(self._file.fileno(), data) :]
        except OSError as error:
            raise StorageError(f"the journal cannot be written ({error.strerror})") from None


@contextmanager
def writing_journal(folder: Path, run: TreeRun) -> Iterator[TreeJournal]:
    """Replace the folder's journal by one with the run's results so far, and yield it for more."""
    with replacing(folder / JOURNAL) as temporary, open(temporary, "wb") as file:
        TreeJournal(file, run).begin()
    with open(folder / JOURNAL, "ab") as file:
        yield TreeJournal(file, run)
