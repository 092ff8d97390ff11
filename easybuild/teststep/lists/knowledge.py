"""Reads causes.yml: what is known about the ways in which one piece of software breaks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml


@dataclass(frozen=True)
class KnownCause:
    """A signature of regular expressions, all of which must be found, and texts that may use their named groups."""

    summary: str
    advice: str
    test: str = ""
    # In the message, or in the test's part of the log.
    message: str = ""
    # In what the watcher found. Such a cause takes the finding's place.
    finding: str = ""
    # The parts, libraries, packages and variables whose origins are evidence.
    shows: Sequence[str] = ()
    link: str = ""
    patch: str = ""


@dataclass(frozen=True)
class Experiment:
    # Completes "They pass ...".
    change: str
    # What it means if that mends a failure, and what to do then.
    summary: str
    advice: str
    # None removes a variable.
    variables: Mapping[str, str | None] = field(default_factory=dict)
    statement: str = ""
    # It applies if a loaded library or a part has such a name, and the processor has this flag.
    library: str = ""
    cpu_flag: str = ""
    shows: Sequence[str] = ()
    # True if it takes away something that is no part of the installation.
    is_removal: bool = False
    # Tests that would pass for the wrong reason, as when it slows the yardstick of a speed.
    not_for: str = "(?!)"


@dataclass(frozen=True)
class Knowledge:
    package: str = ""
    # Packages that it uses without requiring them.
    optional: Sequence[str] = ()
    # The variables that are worth removing.
    variables: str = "(?!)"
    # The name of a part, and symbols by which its file is found.
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    experiments: Sequence[Experiment] = ()
    causes: Sequence[KnownCause] = ()


def load_knowledge(path: Path | None) -> Knowledge:
    if path is None:
        return Knowledge()
    stored = yaml.safe_load(path.read_bytes())
    base = load_knowledge(path.parent / stored.pop("extends") if "extends" in stored else None)
    stored["experiments"] = [*(Experiment(**each) for each in stored.get("experiments", ())), *base.experiments]
    stored["causes"] = [*(KnownCause(**each) for each in stored.get("causes", ())), *base.causes]
    return replace(base, **stored)
