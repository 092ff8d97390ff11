"""Sources: trees of test files, and what the engine has to know to run them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.results import Result
from easybuild.teststep.lists.model import SHARED
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION


@dataclass(frozen=True)
class ExternalRunner:
    """A file that another runner runs. It is ended when it prints nothing for as long as a test may take."""

    runner: str
    # Arguments to the target's Python, from the test names to keep to (all, if none), those to leave out, and "I/N".
    arguments: Callable[[Sequence[str], Sequence[str], str], Sequence[str]]
    # What it left in the fresh folder that it ran in.
    read_results: Callable[[Path], Sequence[Result]]
    environment: Mapping[str, str] = field(default_factory=dict)
    # How many runs, side by side, the whole file is dealt out to.
    parts: int = 1

    def names(self, is_whole: bool) -> dict[str, str]:
        """The name that stands for each run as a test, and its part as "I/N"."""
        if self.parts == 1 or not is_whole:
            return {f"<{self.runner}>": "1/1"}
        return {f"<{self.runner} {part}/{self.parts}>": f"{part}/{self.parts}" for part in range(1, self.parts + 1)}


@dataclass(frozen=True)
class FileRules:
    # False for a file that must be the first to import the preloaded modules.
    warm: bool = True
    cpus: int = 1
    exclusive: str = SHARED
    # Whether being exclusive about GPUs takes all of them, or one.
    every_gpu: bool = False
    # No two processes with the same lock run at once.
    lock: str = ""
    # False if its tests must not run beside each other.
    divisible: bool = True
    process_per_test: bool = False
    handover: ExternalRunner | None = None


@dataclass
class Suite:
    name: str
    # None if these tests are not at hand; `absent` then says why, and how to get them.
    root: Path | None
    absent: str = ""
    # The start of its files' names in lists and ids.
    prefix: str = ""
    preload: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # If not None, files are run as scripts with these arguments, up to where they call pytest or unittest.
    script_arguments: tuple[str, ...] | None = None
    retry: bool = False
    # Variables that name a fresh folder in each process.
    own_folders: tuple[str, ...] = ()

    @cached_property
    def files(self) -> list[str]:
        return self.files_on_disk()

    def files_on_disk(self) -> list[str]:
        if self.root is None:
            return []
        paths = (
            Path(folder, name) for folder, _, names in os.walk(self.root) for name in names if name.endswith(".py")
        )
        return sorted(self.prefix + path.relative_to(self.root).as_posix() for path in paths)

    def default_files(self) -> list[str]:
        raise InputError(f"'{DEFAULT_SELECTION}' has no meaning for these tests. Name the files.")

    def handling(self, file: str) -> FileRules:
        return FileRules()


def source_of(file: str, sources: Sequence[Suite]) -> Suite | None:
    """The source with the longest matching prefix."""
    matching = [source for source in sources if file.startswith(source.prefix)]
    return max(matching, key=lambda source: len(source.prefix), default=None)
