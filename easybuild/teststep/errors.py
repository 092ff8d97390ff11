"""The engine's exceptions."""

from __future__ import annotations

import bisect
import difflib
from collections.abc import Iterable

# Exit codes that need no verdict.
BAD_USAGE, UNFINISHED = 2, 3
_NEIGHBOURS = 500


class InputError(Exception):
    """A bad option, list, target, directory or machine. The message names the cause and the fix."""


class StorageError(Exception):
    """The run directory can no longer be written."""


class PlanningStopped(Exception):
    """A signal or the time limit came while tests were being chosen."""


def check_format(path: object, kind: str, stored: int, newest: int) -> None:
    """Refuse a file that a later release has written."""
    if stored > newest:
        raise InputError(f"{path} has {kind} {stored}, newer than {newest}. Upgrade easybuild-teststep.")


def did_you_mean(typed: str, choices: Iterable[str]) -> str:
    """Return a suggestion with a leading space, or "" if no choice is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    word = typed.lower()
    # Comparing with all of a large suite's tests would take minutes. A typo leaves the start or the end intact.
    near = {*_find_neighbours(word, by_lower_case)}
    near.update(each[::-1] for each in _find_neighbours(word[::-1], (each[::-1] for each in by_lower_case)))
    close = difflib.get_close_matches(word, near, n=1)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def _find_neighbours(word: str, others: Iterable[str]) -> list[str]:
    ordered = sorted(others)
    place = bisect.bisect(ordered, word)
    return ordered[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
