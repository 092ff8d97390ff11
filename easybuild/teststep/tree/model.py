"""What the check of one module finds. The names of the fields are those of the stored formats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from easybuild.teststep.results import ERROR, FAILED, KNOWN_FAILURE, Result

# The ids of checks. A command, an extension and a list have their name after the group and `::`.
LOAD, SANITY_FILES, WHOLE_CHECK = "module::load", "sanity::files", "module::check"
SANITY_COMMANDS, EXTENSIONS, LISTS = "sanity-commands", "extensions", "lists"

# The kinds of finding that are joined in a special way. If a module lacks several things, the first kind names them.
ABSENT_LIBRARY, ABSENT_INTERPRETER, ABSENT_FILE = "library", "interpreter", "file"
ABSENCES = (ABSENT_LIBRARY, ABSENT_INTERPRETER, ABSENT_FILE)
NO_FOLDER, NOT_LOADED, UNEXPLAINED = "folder", "load", "unexplained"


@dataclass(frozen=True)
class TreeFinding:
    """One thing that is wrong. The summary has nothing that differs between two runs on the same tree."""

    check: str
    summary: str
    evidence: Sequence[str] = ()
    advice: str = ""
    kind: str = ""
    # The modules at fault. If it is empty, they are the lowest ones that have this finding.
    blamed: Sequence[str] = ()
    # For something that is absent: the module that should have it, if one should.
    provider: str = ""
    # True if that module only has a link to a file of the system.
    is_of_system: bool = False
    # True if a loaded module has another version of the library instead.
    is_replaced: bool = False
    # What the summary names. Findings with the same `plural`, which has {} for their names, are one cause.
    name: str = ""
    plural: str = ""
    # A regular expression for the errors that it can cause.
    clue: str = ""
    # The error, if something was run. Another finding may explain it.
    output: str = ""
    # True if a healthy module may have it. It only fails if the baseline did not have it.
    is_doubt: bool = False
    # True if a new module file is enough to repair it.
    is_of_module_file: bool = False

    @property
    def identity(self) -> str:
        return f"{self.check}: {self.summary}"

    def describe(self) -> str:
        return "\n".join([self.summary, *(f"  {line}" for line in self.evidence)])


@dataclass
class ModuleResult:
    name: str
    # It changes when the module is installed again.
    stamp: str = ""
    seconds: float = 0.0
    checks: list[Result] = field(default_factory=list)
    findings: list[TreeFinding] = field(default_factory=list)
    # The modules of the tree that it loads. Only a module with findings has them.
    dependencies: Sequence[str] = ()
    # The real path of each library that its own files need, and of each that comes from the system.
    libraries: dict[str, str] = field(default_factory=dict)
    # The size and time of each file outside the tree that it uses.
    system_files: dict[str, str] = field(default_factory=dict)

    def add(self, check: str, outcome: str, message: str = "", seconds: float = 0.0) -> None:
        self.checks.append(Result(check, "", outcome, round(seconds, 2), message))

    def add_failure(self, check: str, findings: Sequence[TreeFinding], output: str = "", seconds: float = 0.0) -> None:
        self.findings += findings
        self.add(check, FAILED, "\n".join(filter(None, [*(each.describe() for each in findings), output])), seconds)

    @property
    def is_unfinished(self) -> bool:
        return any(check.outcome == ERROR for check in self.checks)

    @property
    def has_failures(self) -> bool:
        return any(check.outcome in (FAILED, KNOWN_FAILURE) for check in self.checks)

    def to_stored(self) -> dict[str, Any]:
        checks = [
            {"id": each.id, "outcome": each.outcome, "seconds": each.seconds, "message": each.message}
            for each in self.checks
        ]
        return {**vars(self), "checks": checks, "findings": list(map(asdict, self.findings))}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> ModuleResult:
        checks = [Result(group="", **each) for each in stored["checks"]]
        return cls(**{**stored, "checks": checks, "findings": [TreeFinding(**each) for each in stored["findings"]]})
