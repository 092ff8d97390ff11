"""Everything that a run is asked to do."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.lists.model import TestList
from easybuild.teststep.planning.selection import Facts
from easybuild.teststep.planning.sharding import Shard
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.worker.redaction import find_secrets

NEW, RESUME, RERUN_FAILED = "new", "resume", "rerun-failed"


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
    # False if no failed test may run again to find its cause.
    experiments: bool = True
    shard: Shard | None = None
    timings: Path | None = None
    # Starts of file names, as in the easyconfig parameter `excluded_tests`.
    excluded_files: Sequence[str] = ()
    allowed_failures: int = 0
    # Where commands run, and the shell text before each.
    command_folder: Path = field(default_factory=Path.cwd)
    command_prefix: str = ""
    # Goes into the journal and the report. journal/identity.py reads some of it.
    details: Mapping[str, Any] = field(default_factory=dict)
    # What names and the header may not show.
    secrets: list[str] = field(default_factory=lambda: find_secrets(os.environ), repr=False)


@dataclass(frozen=True)
class ReproduceOptions:
    """Templates for the options that narrow the caller's command to one result."""

    # With {test}, a file or a test's id.
    test: Sequence[str] = ()
    # With {threads}, for a group that has several.
    threads: Sequence[str] = ()
    # For a failure of the whole installation.
    installation: Sequence[str] = ()


@dataclass(frozen=True)
class Installation:
    """What was found out about the software under test."""

    software: str
    facts: Facts
    suites: Sequence[Suite] = ()
    # Its version, location and settings, as they go into the report.
    description: Mapping[str, Any] = field(default_factory=dict)
    # Changes when the installation does. Empty if the run was stopped before it was known.
    fingerprint: str = ""
    # Also changes with what the first release's fingerprint left out, which stored runs still have to match.
    fine_fingerprint: str = ""
    # For each suite in use, a digest of each file that its tests may consist of.
    test_files: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Looks again, and names a file of the installation or the tests that has changed since, if any.
    find_change: Callable[[], str] = str
    # If set, no test can run, and this is the failure.
    broken: str = ""
    warnings: Sequence[str] = ()
    command_environment: Mapping[str, str] = field(default_factory=dict)
    # The variable that lists the visible GPUs.
    gpu_variable: str = "CUDA_VISIBLE_DEVICES"
    # The command that tests it again.
    reproduce: Sequence[str] = ()
    reproduce_options: ReproduceOptions = ReproduceOptions()
    # Files whose names mean something else to the reader of its JUnit reports.
    reserved_reports: Sequence[str] = ()
    # The name by which it is imported, if it is a Python package.
    package: str = ""
    # Its causes.yml, and a pytest plugin in a package of its own that watches failed tests run again.
    knowledge: Path | None = None
    watcher: Path | None = None
    # Joins the `details` of the options.
    details: Mapping[str, Any] = field(default_factory=dict)
    # Of the smallest GPU. Zero if that is not known.
    gpu_memory_mb: int = 0
