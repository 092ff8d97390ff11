"""How to test an installation again: as a command for people, and as fields of the report for programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.teststep.journal.header import Header
from easybuild.teststep.request import ReproduceOptions
from easybuild.teststep.targets.local import TargetName

REPRODUCE_OPTIONS = ReproduceOptions(
    test=("--only", "{test}"), threads=("--threads", "{threads}"), installation=("--mode", "minimal")
)
_KIND_OF_OPTION = {f"--{kind}": kind for kind in ("python", "module", "container")}


@dataclass(frozen=True)
class Reproduction:
    target: TargetName | None
    test_dir: Path | None = None
    waived: Sequence[str] = ()

    @classmethod
    def of_run(cls, header: Header) -> Reproduction:
        details = header.details if "target" in header.details else _details_of_first_release(header.reproduce)
        target, test_dir = details["target"], details["test_dir"]
        return cls(target and TargetName(target["kind"], target["name"]), test_dir and Path(test_dir))

    def command(self, start: Sequence[str]) -> list[str]:
        return [
            *start,
            *(self.target.options if self.target else ()),
            *(("--test-dir", str(self.test_dir)) if self.test_dir else ()),
            *(word for feature in self.waived for word in ("--waive", feature)),
        ]

    @property
    def details(self) -> dict[str, Any]:
        return {"target": self.target and self.target._asdict(), "test_dir": self.test_dir and str(self.test_dir)}


def _details_of_first_release(command: Sequence[str]) -> dict[str, Any]:
    """Upgrade a report that has only the command."""
    given = dict(zip(command[2::2], command[3::2]))
    targets = ({"kind": kind, "name": given[option]} for option, kind in _KIND_OF_OPTION.items() if option in given)
    return {"target": next(targets, None), "test_dir": given.get("--test-dir")}
