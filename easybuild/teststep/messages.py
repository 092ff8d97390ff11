"""Reads the messages of results: their first line, and what failures of one cause have in common."""

from __future__ import annotations

import re
from collections.abc import Sequence

from easybuild.teststep.results import Result

_WRONG_NUMBERS = re.compile(
    r"elements are wrong|is scaled by|are not (close|equal)|Mismatched elements|Jacobian|\bapprox\b|allclose| ± "
    r"|[Nn]ot (almost )?equal to|^(AssertionError: )?assert [-\[(]*\d[^'\"\n]* [<>=]=? ",
    re.MULTILINE,
)
_VARYING = re.compile(r"(?:/[\w.+-]+){2,}|0x[0-9a-f]+|(?<![A-Za-z_0-9])[-+]?[0-9][0-9.]*(?:e[-+]?[0-9]+)?")


def summarise_message(result: Result) -> str:
    return _find_first_line(result)[:160]


def _find_first_line(result: Result) -> str:
    return next(filter(None, map(str.strip, result.message.splitlines())), result.outcome)


def normalise_message(result: Result) -> str:
    """Return the message's first line, without the numbers and paths that vary between failures of one cause.

    Use this to group results. To show them, use `describe_alike`.
    """
    return _VARYING.sub("#", _find_first_line(result))[:160]


def describe_alike(found: Sequence[Result]) -> str:
    """Return the first line of one of these results, and say if others differ from it."""
    line = summarise_message(found[0])
    return line if all(summarise_message(each) == line for each in found) else f"{line} (and similar)"


def has_wrong_numbers(result: Result) -> bool:
    return bool(_WRONG_NUMBERS.search(result.message))
