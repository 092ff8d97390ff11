"""Asks the target what PyTorch it has."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.session import ScriptExit, Session, describe_exit
from easybuild.teststep.execution.supervisor import Timeouts
from easybuild.torchtools.scripts.probe import stamp

SCRIPTS = Path(__file__).parents[1] / "scripts"
_NOT_FOR_REPORTS = (
    "files",
    "libraries",
    "missing_modules",
    "packages",
    "stamps",
    "other_stamps",
    "headers",
    "settings",
)


@dataclass(frozen=True)
class Probe:
    """The answers of scripts/probe.py. There are none if the run was stopped first."""

    answers: Mapping[str, Any] = field(default_factory=dict)
    # What failed if torch, though it is there, cannot be used; how the process ended; and its last lines.
    failed_step: str = ""
    ending: str = ""
    last_lines: Sequence[str] = ()

    @property
    def version(self) -> str:
        return self.answers.get("version", "")

    @property
    def accelerator(self) -> str:
        return next((name for name in ("cuda", "rocm") if self.answers.get(name)), "none")

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(self.answers.get("gpus", ()))

    @property
    def description(self) -> dict[str, Any]:
        return {key: value for key, value in self.answers.items() if key not in _NOT_FOR_REPORTS}

    @property
    def fingerprint(self) -> str:
        identity = [self.answers.get(key) for key in ("python", "version", "files", "libraries")]
        return hashlib.sha256(ascii(identity).encode()).hexdigest() if self.answers else ""

    @property
    def fine_fingerprint(self) -> str:
        identity = [self.answers.get(key) for key in ("stamps", "other_stamps", "headers", "settings")]
        return hashlib.sha256(ascii(identity).encode()).hexdigest() if self.answers else ""

    def changed_file(self) -> str:
        """Name a file of the installation that is no longer as it was found. The target must share our file system."""
        stamps = (*self.answers.get("stamps", ()), *self.answers.get("other_stamps", ()))
        return next((each[0] for each in stamps if stamp(each[0]) != tuple(each)), "")

    @property
    def problem(self) -> str:
        return self.failed_step and "\n".join(
            [f"{self.failed_step} failed: the process {self.ending}", *self.last_lines]
        )

    @property
    def problem_on_one_line(self) -> str:
        return self.failed_step and f"{self.failed_step} failed (the process {self.ending}{_last(self.last_lines)})"


def take_steps(
    session: Session, steps: Mapping[str, object], environment: Mapping[str, str]
) -> tuple[dict[str, Any], ScriptExit]:
    """Find torch, and take these steps of the script with their arguments."""
    output = session.scratch / "probe.jsonl"
    output.write_text("")
    session.share(SCRIPTS)
    arguments = [str(SCRIPTS / "probe.py"), str(output), json.dumps({"place": None, **steps})]
    finished = session.run_python(arguments, Timeouts().server, environment)
    lines = [] if session.stop_reason else output.read_text().splitlines()
    return {key: value for line in lines for key, value in json.loads(line).items()}, finished


def probe(session: Session, **steps: object) -> Probe:
    """Take these steps, and look for GPUs."""
    found, finished = take_steps(session, {**steps, "devices": None}, {})
    if session.stop_reason:
        return Probe()
    target = " ".join(session.target.options) or session.target.python
    ending = "never ended" if finished.code is None else describe_exit(finished.code)
    last_lines = finished.output.strip().splitlines()[-7:]
    if not found:
        raise InputError(f"{target} is not a working Python 3.8 or newer (it {ending}{_last(last_lines)}). Name one.")
    if not found["location"]:
        raise InputError(f"{target} has no torch. Name an installation with --python, --module or --container.")
    if "gpus" in found:
        return Probe(found)
    if "version" not in found:
        return Probe(found, "`import torch`", ending, last_lines)
    is_at_libraries = "libraries" in steps and "blas" not in found
    return Probe(found, "asking its libraries" if is_at_libraries else "looking for GPUs", ending, last_lines)


def _last(lines: Sequence[str]) -> str:
    return f": {lines[-1]}" if lines else ""
