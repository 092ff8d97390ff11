"""Durations, memory sizes and versions, as people type and read them."""

from __future__ import annotations

import re
from collections.abc import Collection

from easybuild.teststep.errors import InputError

_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)"
_UNIT_SECONDS = {"d(?:ays?)?": 86400, "h(?:ours?|rs?)?": 3600, "m(?:in(?:ute)?s?)?": 60, "s(?:ec(?:ond)?s?)?": 1}
_WITH_UNITS = re.compile("".join(rf"(?:({_NUMBER}) *{unit} *)?" for unit in _UNIT_SECONDS))
# Slurm's forms: minutes:seconds, hours:minutes:seconds, and days-hours[:minutes[:seconds]].
_CLOCK = re.compile(r"([0-9]{1,9}):([0-5][0-9])(?::([0-5][0-9]))?")
_DAYS_AND_CLOCK = re.compile(r"([0-9]{1,6})-([0-9]{1,2})(?::([0-5][0-9]))?(?::([0-5][0-9]))?")
_SIZE = re.compile(rf"({_NUMBER}) *(?:([kmgt])i?)?b?")


def parse_duration(typed: str) -> float:
    """Return a duration in seconds, which must be more than zero."""
    text = typed.strip().lower()
    if re.fullmatch(_NUMBER, text):
        parts: tuple[str | None, ...] = (text,)
    elif match := _CLOCK.fullmatch(text):
        parts = tuple(filter(None, match.groups()))
    elif text and (match := _DAYS_AND_CLOCK.fullmatch(text) or _WITH_UNITS.fullmatch(text)):
        parts = match.groups()
    else:
        raise InputError(f"'{typed}' is not a duration. Write it like 90s, 45m, 1h30m, 1.5h, 1d or 01:30:00.")
    seconds = sum(float(part or 0) * unit for part, unit in zip(reversed(parts), reversed(_UNIT_SECONDS.values())))
    if seconds <= 0:
        raise InputError(f"A duration of '{typed}' leaves no time. Give a longer one, or leave it out.")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def parse_bytes(typed: str, units: Collection[str] = ("", "k", "m", "g", "t")) -> int:
    """Return the bytes of a size like 512, 64K or 1.5 GiB. Return -1 if it is no size, or has another unit."""
    match = _SIZE.fullmatch(typed.strip().lower())
    if not match or (match[2] or "") not in units:
        return -1
    return round(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def parse_megabytes(typed: str) -> int:
    size = parse_bytes(typed, units=("m", "g", "t"))
    if size < 0:
        raise InputError(f"'{typed}' is not an amount of memory. Write it with a unit, like 500M or 8G.")
    return round(size / 2**20)


def extract_release(version: str) -> str:
    """Return only the numbers: 2.7.1 for 2.7.1+cpu and for 2.7.1a0+git1234."""
    numbers = re.match(r"[0-9]+(?:\.[0-9]+)*", version)
    return numbers[0] if numbers else ""
