"""Finds out all that the engine needs to know about a PyTorch installation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.execution.session import Session, server_spec
from easybuild.teststep.modes import FULL
from easybuild.teststep.planning.selection import Facts
from easybuild.teststep.planning.suite import Suite, source_of
from easybuild.teststep.request import Installation, Options
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.torchtools.builds.probe import Probe, probe
from easybuild.torchtools.suites import archive
from easybuild.torchtools.suites import checks as sources

OLDEST_SUPPORTED = "2.1"


def is_supported(version: str) -> bool:
    """Whether the shipped lists are for this version. One that cannot be read is taken to be new."""
    try:
        return Version(version).release >= Version(OLDEST_SUPPORTED).release
    except InvalidVersion:
        return True


def split_exclusions(entries: Sequence[str]) -> list[str]:
    """`excluded_tests` as run_test.py gets them from the shell: split at spaces, and without `.py`."""
    return [name.removesuffix(".py") for entry in entries for name in entry.split()]


def examine(
    session: Session,
    options: Options,
    test_dir: Path | None,
    expectations: Mapping[str, Any],
    reproduce: Sequence[str] = (),
    absent: str = sources.NO_TESTS,
) -> Installation:
    """`reproduce` holds further options for the command that runs a test again. `absent` explains missing tests."""
    checks = sources.checks_source(session.scratch, expectations)
    upstream = sources.upstream_source(session.scratch, test_dir and archive.locate_tests(test_dir, session.scratch))
    upstream = replace(upstream, absent=absent)
    session.share(sources.SUITE, *filter(None, [upstream.root]))
    used = _warm_up(session, options, [checks, upstream])
    needed = {module for group in options.test_list.groups for module in group.needs.modules}
    found = probe(session, needed | options.test_list.packages)
    if upstream.root is None and upstream.name in used and found.installation:
        kept = archive.find_kept_tests(Path(found.installation["location"]), session.readable)
        upstream = replace(upstream, root=kept and archive.locate_tests(kept, session.scratch))
    if upstream.root is None and options.mode == FULL and upstream.name in used and found.version:
        raise InputError(f"Mode full cannot run: {upstream.absent}.")

    upstream = replace(upstream, session=None if found.broken else session, has_gpus=bool(found.gpus))
    hardware = replace(detect_hardware(), gpus=found.gpus)
    limits = filter(None, [hardware.cpus, len(session.target.cpus), options.max_cpus])
    hardware = replace(hardware, cpus=min(limits))
    again = [
        "eb-pytorch",
        "run-test-suite",
        *session.target.options,
        *(["--test-dir", str(test_dir)] if test_dir else []),
    ]
    return Installation(
        software=sources.SOFTWARE,
        facts=Facts(found.version, hardware, found.accelerator, found.missing_modules, found.packages),
        sources=[checks, upstream],
        installation=found.installation,
        fingerprint=found.fingerprint,
        broken=found.broken,
        warnings=[*_warnings(found), *_idle_exclusions(options.excluded_files, checks, upstream)],
        command_environment=sources.test_environment(session.scratch),
        gpu_variable="HIP_VISIBLE_DEVICES" if found.accelerator == "rocm" else "CUDA_VISIBLE_DEVICES",
        reproduce=[*again, *reproduce],
    )


def _warm_up(session: Session, options: Options, candidates: Sequence[Suite]) -> set[str]:
    """Start the servers' imports now, beside the probe. Returns the names of the sources that the list uses."""
    used: set[str] = set()
    for group in options.test_list.groups:
        for source in filter(None, (source_of(selector.file, candidates) for selector in group.tests)):
            # With --fail-fast, the first group may be the last.
            is_due = source.name not in used and not (options.fail_fast and used)
            # A container has to wait for the run directory: only what exists can be bound.
            if source.root and is_due and not session.target.isolated:
                session.pool.warm(server_spec(source, group.threads or options.threads))
            used.add(source.name)
    return used


def _warnings(found: Probe) -> list[str]:
    warnings = []
    if found.accelerator != "none" and not found.gpus and not found.broken:
        warnings.append(
            f"THIS IS A {found.accelerator.upper()} BUILD, BUT NO GPU IS VISIBLE: NONE OF ITS GPU CODE WAS TESTED"
        )
    if not is_supported(found.version):
        warnings.append(f"the shipped lists are for PyTorch {OLDEST_SUPPORTED} and newer, and this is {found.version}")
    return warnings


def _idle_exclusions(excluded: Sequence[str], checks: Suite, upstream: Suite) -> list[str]:
    if upstream.root is None or not excluded:
        return []
    names = [file.removesuffix(".py") for file in (*checks.files, *upstream.files)]
    return [
        f"'{name}' in excluded_tests matches no test file.{did_you_mean(name, names)}"
        for name in excluded
        if not any(known.startswith(name) for known in names)
    ]
