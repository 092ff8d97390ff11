"""The test-step modes."""

from __future__ import annotations

from easybuild.teststep.errors import InputError, did_you_mean

SKIP, MINIMAL, BASIC, FULL = "skip", "minimal", "basic", "full"
TESTING_MODES = (MINIMAL, BASIC, FULL)
MODES = (SKIP, *TESTING_MODES)


def parse_mode(typed: str, allowed: tuple[str, ...] = MODES) -> str:
    mode = typed.strip().lower()
    mode = FULL if mode == "intense" else mode
    if mode not in allowed:
        raise InputError(f"'{typed}' is not a mode.{did_you_mean(mode, allowed)} Use one of: {', '.join(allowed)}.")
    return mode
