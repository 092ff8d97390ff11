"""report.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.verdict import Verdict
from easybuild.teststep.reports import content

FORMAT = 1


def write_json(record: RunState, verdict: Verdict, path: Path) -> None:
    header = record.header
    shard = header.get("shard")
    slowest = content.slowest(record)
    head = {
        "format": FORMAT,
        "verdict": verdict.name,
        "reasons": verdict.reasons,
        "mode": header["mode"],
        "seconds": round(record.seconds, 2),
        "stopped": record.stopped,
        "counts": dict(verdict.totals),
        "warnings": record.warnings,
        **{key: header.get(key) for key in ("software", "installation", "fingerprint", "hardware", "versions", "list")},
        **header.get("details", {}),
        "reproduce": header.get("reproduce", []),
        "allowed_failures": header.get("allowed_failures", 0),
        "shard": shard and {"number": shard["number"], "count": shard["count"]},
        "attempts": record.attempts,
        "workers": {"count": header.get("workers", 1), **content.utilisation(record)},
        "groups": content.group_rows(record, verdict),
        "slowest": [result.id for result in slowest],
        "exclude_slowest": content.exclude_snippet(slowest),
    }
    # One test per line, written as we go: that greps well and needs no second copy in memory.
    with open(path, "w", encoding="ascii") as file:
        file.write(json.dumps(head, indent=1).removesuffix("\n}") + ',\n "tests": [')
        for number, result in enumerate(record.tests()):
            test = result._asdict()
            del test["retry_due"]
            if not result.unexpected_pass:
                del test["unexpected_pass"]
            file.write(("," if number else "") + "\n  " + json.dumps(test))
        file.write("\n ]\n}\n")


def read_report(path: Path) -> dict[str, Any]:
    """`path` is a run directory or its report.json."""
    file = path / "report.json" if path.is_dir() else path
    try:
        report = json.loads(file.read_bytes())
        if report["format"] > FORMAT:
            raise InputError(
                f"{file} has report format {report['format']}, newer than {FORMAT}. Upgrade easybuild-teststep."
            )
        if not all(key in test for test in report["tests"] for key in ("id", "outcome")) or "verdict" not in report:
            raise ValueError
    except OSError as error:
        raise InputError(
            f"{file} cannot be read ({error.strerror}). Name a run directory or its report.json."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is not a report of a test run. Name a run directory or its report.json.") from None
    return report
