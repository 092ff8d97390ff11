"""What a journal says first: which run this is. Resuming and merging hold other runs against it."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Any

from easybuild.teststep.journal import file as journal
from easybuild.teststep.journal.record import GroupEntry
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.selection import COMMANDS, SelectedGroup
from easybuild.teststep.request import Installation, Options

# The group that holds the failure of an installation too broken to run any test.
INSTALLATION = "<installation>"


def common_header(options: Options, subject: Installation) -> dict[str, Any]:
    test_list = options.test_list
    return {
        "format": journal.FORMAT,
        "mode": options.mode,
        "software": subject.software,
        "list": {
            "path": str(test_list.path or ""),
            "digest": test_list.digest,
            "shipped": test_list.shipped,
            "excluded_files": list(options.excluded_files),
        },
        "installation": dict(subject.installation),
        "fingerprint": subject.fingerprint,
        "hardware": dataclasses.asdict(subject.facts.hardware),
        "versions": _package_versions(),
        "allowed_failures": options.allowed_failures,
        "reproduce": list(subject.reproduce),
        "details": dict(options.details),
    }


def planned_header(plan: Plan) -> dict[str, Any]:
    options, subject = plan.options, plan.subject
    absent = {source.name for source in subject.sources if source.root is None}
    shard, deal = options.shard, plan.deal
    return {
        **common_header(options, subject),
        "workers": plan.capacity.slots,
        "min_tests": {source: floor for source, floor in options.test_list.min_tests.items() if source not in absent},
        "shard": shard
        and deal
        and {
            **dataclasses.asdict(shard),
            "digest": deal.digest,
            # The whole run, so that a merge can tell what a missing shard took with it.
            "groups": _groups(plan, lambda selected: selected.all_files),
            "shards_of": {file: sorted(set(shards)) for file, shards in deal.shards_of.items()},
        },
        "groups": _groups(plan, plan.files),
    }


def attempt_entry(kind: str, subject: Installation, max_time: float | None) -> dict[str, Any]:
    started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    return {"kind": kind, "started": started, "fingerprint": subject.fingerprint, "max_time": max_time}


def _groups(plan: Plan, files_of: Callable[[SelectedGroup], list[str]]) -> list[dict[str, Any]]:
    groups = [GroupEntry(INSTALLATION)] if plan.subject.broken else []
    for name, selected in plan.groups.items():
        files = {file: source.name if (source := plan.source(name, file)) else COMMANDS for file in files_of(selected)}
        group = selected.group
        groups.append(GroupEntry(name, group.required, selected.skipped, plan.threads(name), group.timeout, files))
    return list(map(dataclasses.asdict, groups))


def _package_versions() -> dict[str, str]:
    versions = {}
    for name in ("easybuild-teststep", "easybuild-framework", "easybuild-easyblocks"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
