"""Chooses the line of a program's output that says best why it has failed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from easybuild.teststep.worker.excerpts import find_innermost_error

_OF_ERROR = re.compile(r"(?i)\b(error|fatal|cannot|can't|could not|unable to|not found|no such)\b")
_OF_WARNING = re.compile(r"(?i)\bwarning\b")


def choose_error_line(lines: Sequence[str]) -> str:
    """Return the innermost error, or else the first line that reads like one, or else the last line with text."""
    texts = [line.strip() for line in lines if re.search(r"\w", line)]
    alike = ((at, line) for at, line in enumerate(texts) if _OF_ERROR.search(line) and not _OF_WARNING.search(line))
    error = find_innermost_error(texts) or next(alike, None)
    if error is None:
        return texts[-1] if texts else ""
    # After a colon, the reason is on the next line.
    return next((each for each in (error[1], *texts[error[0] + 1 :]) if not each.endswith(":")), error[1])


def list_absent_paths(line: str) -> list[str]:
    """Return the absolute paths in an error that says that a file does not exist."""
    if not re.search(r"(?i)no such file|not found|does not exist", line):
        return []
    return [path.rstrip(".") for path in re.findall(r"(?<![\w./])/[\w./+@=-]+", line)]
