"""The engine's exceptions."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A bad option, list, target or directory. The message names the cause and the fix."""


class StorageError(Exception):
    """The run directory stopped taking writes."""


def did_you_mean(typed: str, choices: Iterable[str]) -> str:
    """A sentence with a leading space, or nothing if no choice is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(typed.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""
