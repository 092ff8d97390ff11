"""Upgrades the journals and reports of earlier releases as they are read. No other module knows their old formats.

Journal formats 1 and 2 differ from 3 in their header, and reports of all releases have format 1.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from easybuild.teststep.journal import reasons
from easybuild.teststep.journal.entries import FORMAT
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.results import COMMANDS

Stored = dict[str, Any]
_ONLY_FAILURES = re.compile(r"\d+ (unexpected )?failure\(s\)|the stock test step failed: Too many failed tests")
_MIXED = {"type": "problem", "code": reasons.CHANGED, "message": "its results are of more than one installation"}


def upgrade_journal(header: Stored, entries: Iterable[Stored]) -> Iterator[Stored]:
    """Yield the header and the other entries of a journal, in the current format."""
    if header["format"] == FORMAT:
        yield header
        yield from entries
        return
    upgraded = _upgrade_header({**header, **header.get("details", {})})
    for group in header.get("groups", ()):
        named = group.get("commands", {})
        group["commands"] = {f"{COMMANDS}/{group['name']}::{name}": line for name, line in named.items()}
    yield {**upgraded, "provenance": upgraded, "is_of_older_release": True}
    fingerprints = set()
    for entry in entries:
        if entry["type"] == "problem":
            entry["code"] = entry.get("code") or _guess_code(entry["message"])
        yield entry
        if entry["type"] == "attempt" and entry.get("fingerprint"):
            fingerprints.add(entry["fingerprint"])
            # In format 1, --rerun-failed could continue after the installation had changed.
            if len(fingerprints) > 1:
                yield _MIXED


def upgrade_report(report: Stored) -> Stored:
    codes = report.get("reason_codes") or list(map(_guess_code, report.get("reasons") or ()))
    is_older = report.get("fine_fingerprint") != report.get("fingerprint")
    return {"causes": (), **_upgrade_header(report), "reason_codes": codes, "is_of_older_release": is_older}


def _upgrade_header(header: Stored) -> Stored:
    """Return the header with the fields that the first release lacked, and the second release's fingerprints joined."""
    command = header.get("reproduce") or ()
    options = dict(zip(command[2::2], command[3::2]))
    kinds = (kind for kind in ("python", "module", "container") if f"--{kind}" in options)
    target = next(({"kind": kind, "name": options[f"--{kind}"]} for kind in kinds), None)
    return {
        "target": target,
        "test_dir": options.get("--test-dir"),
        **header,
        "title": header.get("title") or _guess_title(header.get("mode") or "", header.get("list") or {}),
        "fingerprint": "+".join(dict.fromkeys(filter(None, map(header.get, ("fingerprint", "fine_fingerprint"))))),
    }


def _guess_title(mode: str, listed: Stored) -> str:
    path = listed.get("path")
    if listed.get("digest") and not path:
        return "chosen tests"
    return TestList((), path=Path(path) if path else None, shipped=bool(listed.get("shipped"))).title(mode)


def _guess_code(reason: str) -> str:
    return reasons.FAILURES if _ONLY_FAILURES.match(reason) else reasons.OTHER
