"""Everything that a run is asked to do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.journal.results import Result
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.planning.selection import Facts
from easybuild.teststep.planning.sharding import Shard
from easybuild.teststep.planning.suite import Suite

NEW, RESUME, RERUN_FAILED = "new", "resume", "rerun-failed"


@dataclass(frozen=True)
class EarlierPass:
    """A result of another run on the same build. It holds for a group with the same threads and time enough."""

    result: Result
    threads: int


@dataclass(frozen=True)
class Options:
    """What the user chose."""

    mode: str
    test_list: TestList
    output_dir: Path
    attempt: str = NEW
    jobs: int | None = None
    # A cap on the cores, as `eb --parallel` sets one.
    max_cpus: int | None = None
    threads: int = 1
    fail_fast: bool = False
    shard: Shard | None = None
    timings: Path | None = None
    # Starts of file names, as in the easyconfig parameter `excluded_tests`.
    excluded_files: Sequence[str] = ()
    allowed_failures: int = 0
    # Where commands run, and the shell text before each.
    command_folder: Path = field(default_factory=Path.cwd)
    command_prefix: str = ""
    # By test id. These tests are not run again.
    earlier_passes: Mapping[str, EarlierPass] = field(default_factory=dict)
    # Goes into the journal and the report as it is.
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Installation:
    """What was found out about the installation."""

    software: str
    facts: Facts
    sources: Sequence[Suite] = ()
    installation: Mapping[str, Any] = field(default_factory=dict)
    # Changes when the installation does. Empty if the run was stopped before it was known.
    fingerprint: str = ""
    # If set, no test can run, and this is the failure.
    broken: str = ""
    warnings: Sequence[str] = ()
    command_environment: Mapping[str, str] = field(default_factory=dict)
    # The variable that lists the visible GPUs.
    gpu_variable: str = "CUDA_VISIBLE_DEVICES"
    # The command that runs one test again, up to the options for that test.
    reproduce: Sequence[str] = ()


@dataclass(frozen=True)
class Timeouts:
    """Seconds to wait where a group's `timeout` does not say."""

    test: float = 600.0
    # Loading a file may take three times a test's limit, and at least this.
    least_for_import: float = 30.0
    # Importing torch from a cold network file system.
    server: float = 600.0
    exit: float = 60.0
