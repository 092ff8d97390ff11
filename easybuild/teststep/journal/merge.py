"""Joins run directories into one: the shards of a run, or runs of different lists on one installation."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError, StorageError
from easybuild.teststep.journal.file import Journal, read_journal
from easybuild.teststep.journal.record import GroupEntry, RunState
from easybuild.teststep.journal.results import FAILURES, Result
from easybuild.teststep.journal.run_directory import RunDirectory, log_name
from easybuild.teststep.journal.verdict import judge
from easybuild.teststep.planning.timings import History
from easybuild.teststep.reports.write import write_reports
from easybuild.teststep.run import FinishedRun
from easybuild.teststep.targets.hardware import Hardware

Runs = dict[Path, RunState]


def read_runs(paths: Sequence[Path]) -> Runs:
    """Refuses runs that do not belong together. One that was stopped before it knew its installation is left out."""
    runs = {}
    for path in paths:
        try:
            record = read_journal(RunDirectory(path).journal)
        except OSError as error:
            raise InputError(f"{path} has no readable journal ({error.strerror}). Name run directories.") from None
        if record.header.get("fingerprint"):
            runs[path] = record
    if not runs:
        raise InputError("None of these runs got as far as testing. Run them again.")
    (first_path, first), *others = runs.items()
    numbers = {_shard(first).get("number"): first_path}
    for path, record in others:
        if problem := _mismatch(first, record):
            raise InputError(f"{first_path} and {path} {problem}")
        number = _shard(record).get("number")
        if number and numbers.setdefault(number, path) != path:
            raise InputError(f"{numbers[number]} and {path} are both shard {number}. Leave one out.")
    return runs


def _shard(record: RunState) -> dict[str, Any]:
    return record.header.get("shard") or {}


def _mismatch(one: RunState, other: RunState) -> str:
    if one.header["fingerprint"] != other.header["fingerprint"]:
        names = (
            f"{each.get('version')} in {each.get('location')}"
            for each in (one.header["installation"], other.header["installation"])
        )
        return (
            f"tested different installations ({' and '.join(names)}, or it changed between). Use `compare` for those."
        )
    if _shard(one).get("count") != _shard(other).get("count"):
        return "are not shards of one run. Merge shards with the same N in --shard I/N."
    if _shard(one) and any(
        one.header["list"][key] != other.header["list"][key] for key in ("digest", "excluded_files")
    ):
        return "are shards of different test lists. Run every shard with the same list."
    if any(_shard(one).get(key) != _shard(other).get(key) for key in ("digest", "groups")):
        return (
            "were dealt their tests differently, so some would be missing. "
            "Run every shard on the same kind of node, with the same file as --timings."
        )
    return ""


def merge(runs: Runs, directory: RunDirectory, history: Path | None) -> FinishedRun:
    """The caller holds the directory's lock. Shards leave the timing history alone, so it is added to here."""
    records = list(runs.values())
    groups = _groups(records)
    files = {file for group in groups.values() for file in group.files}
    directory.set_earlier_run_aside(files)
    try:
        with closing(Journal(directory.journal)) as log:
            log.write("run", **_header(records), groups=list(map(asdict, groups.values())))
            _write_entries(log, records)
        for path in runs:
            for name in filter(lambda name: (path / name).is_file(), map(log_name, files)):
                (directory.path / name).parent.mkdir(parents=True, exist_ok=True)
                with open(path / name, "rb") as part, open(directory.path / name, "ab") as whole:
                    shutil.copyfileobj(part, whole)
        verdict = judge(log.record)
        write_reports(log.record, verdict, directory)
    except (StorageError, OSError) as error:
        raise InputError(f"The merged run cannot be written: {error}. Free some space, and merge again.") from None
    header = log.record.header
    if history and _shard(records[0]):
        version, hardware = header["installation"].get("version", ""), Hardware(**header["hardware"])
        History(history, header["software"], version, hardware).add(log.record.timings())
    return FinishedRun(log.record, verdict, directory)


def _groups(records: Sequence[RunState]) -> dict[str, GroupEntry]:
    groups = {each["name"]: GroupEntry(**each) for each in _shard(records[0]).get("groups", ())}
    for group in (group for record in records for group in record.groups.values()):
        known = groups.get(group.name, group)
        groups[group.name] = replace(
            known, required=known.required or group.required, files={**known.files, **group.files}
        )
    return groups


def _header(records: Sequence[RunState]) -> dict[str, Any]:
    headers = [record.header for record in records]
    merged = {**headers[0], "shard": None, "workers": sum(header.get("workers", 1) for header in headers)}
    merged["allowed_failures"] = min(header["allowed_failures"] for header in headers)
    if any(header["list"] != merged["list"] for header in headers) and not _shard(records[0]):
        digest = hashlib.sha256(ascii([header["list"] for header in headers]).encode()).hexdigest()
        merged.update(list={**merged["list"], "path": "", "digest": digest, "shipped": False}, min_tests={})
    return merged


def _write_entries(log: Journal, records: Sequence[RunState]) -> None:
    for attempt in sorted((each for record in records for each in record.attempts), key=lambda each: each["started"]):
        log.write("attempt", **attempt)
    _write_plan(log, records)
    workers = 0
    for record in records:
        for result in record.results.values():
            if _is_worse(result, log.record.results.get(result.id)):
                log.write_result(result, 0.0)
        for span in record.spans:
            log.write("span", **span._replace(worker=span.worker + workers)._asdict())
        workers += record.header.get("workers", 1)
        for kind, messages in (("warning", record.warnings), ("problem", record.problems)):
            for message in messages:
                log.write(kind, message=message)
    count = _shard(records[0]).get("count", 0)
    missing = sorted(set(range(1, count + 1)) - {_shard(record).get("number") for record in records})
    absent = ", ".join(f"shard {number}/{count} is missing" for number in missing)
    stopped = absent or next((record.stopped for record in records if record.stopped), None)
    log.write("end", stopped=stopped, at=max(record.seconds for record in records))


def _is_worse(result: Result, earlier: Result | None) -> bool:
    """Of two results for one test, a failure stands."""
    return earlier is None or (earlier.outcome not in FAILURES and result.ran)


def _write_plan(log: Journal, records: Sequence[RunState]) -> None:
    """A file stays unlisted, and so counts as not run, unless every run that had a part in it has listed it."""
    shards_of = _shard(records[0]).get("shards_of", {})
    for group in log.record.groups.values():
        for file in group.files:
            parts = [each for each in records if group.name in each.groups and file in each.groups[group.name].files]
            if len(parts) >= len(shards_of.get(file, ())) and all((group.name, file) in each.planned for each in parts):
                names = list(dict.fromkeys(name for each in parts for name in each.planned[group.name, file]))
                alone = [name for each in parts if each.alone for name in names if f"{file}::{name}" in each.alone]
                log.write("planned", group=group.name, file=file, tests=names, alone=alone, size=parts[0].sizes[file])
