"""What the general checks are given, and what they find."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FILES, REQUIREMENTS, LIBRARIES, SYMBOLS, AGE = "files", "requirements", "libraries", "symbols", "age"
# Age never fails, so it is no test.
CHECKS = (FILES, REQUIREMENTS, LIBRARIES, SYMBOLS)
# The kinds of flaw that keep a file from loading or starting.
NO_LIBRARY, NO_VERSION, NO_SYMBOL, DAMAGE, NO_LOADER = "library", "version", "symbol", "damage", "loader"
NO_TARGET, NO_INTERPRETER = "link", "interpreter"
LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
NEXT = "Next: "
_SHOWN = 3


@dataclass(frozen=True)
class Subject:
    """An installation: a Python package, or else any folder."""

    location: str
    variables: Mapping[str, str] = field(default_factory=dict)
    # The content of general.yml.
    rules: Mapping[str, Any] = field(default_factory=dict)
    # The name to import, and the packages that it uses without requiring them.
    package: str = ""
    neighbours: Sequence[str] = ()
    # The command that starts its Python, and the program file of that process.
    python: str = ""
    program: str = ""
    search_path: Sequence[str] = ()
    # The values that the conditions of requirements are checked against.
    markers: Mapping[str, str] = field(default_factory=dict)
    # After the import: the package's own version, the libraries in the process, and the file that provides each of
    # some symbols to the whole process. They are empty if the import fails.
    version: str = ""
    loaded: Sequence[str] = ()
    global_symbols: Mapping[str, str] = field(default_factory=dict)
    # For a diagnosis: the files in the tracebacks of failures.
    frames: Sequence[str] = ()


@dataclass(frozen=True)
class Flaw:
    check: str
    summary: str
    evidence: Sequence[str]
    advice: str
    # True if it is shown to break something. Otherwise it is only evidence.
    breaks: bool = False
    # A regular expression for the errors that it can explain.
    clue: str = "(?!)"
    # True if it can also cause wrong results, crashes, and errors that do not point to it.
    is_sweeping: bool = False
    # The names to import of the Python packages that it is about.
    packages: Sequence[str] = ()
    # For a requirement: those of the package that has it.
    required_by: Sequence[str] = ()
    # For a requirement: the files in the tracebacks in which its owner imports the required package.
    border: Sequence[str] = ()
    # True if it is only worth showing beside an error that points to it.
    needs_clue: bool = False
    # True if it is about a library that only computes, and so causes no error of files or interfaces.
    is_of_computing: bool = False
    # If files cannot load or start: its kind, the name or path of what is absent or wrong, and the symbols or versions.
    # For the files of a Python package, the culprit is its folder of metadata.
    kind: str = ""
    culprit: str = ""
    details: Sequence[str] = ()
    # The files that need the culprit themselves, and all files of the installation that are affected.
    users: Sequence[str] = ()
    files: Sequence[str] = ()

    def describe(self) -> str:
        return "\n".join([self.summary, *(f"  {line}" for line in self.evidence), f"  {NEXT}{self.advice}"])


def join_some(names: Sequence[str]) -> str:
    """Return the first names, and the number of the others."""
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else "")
