"""The test-step modes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from easybuild.teststep.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from easybuild.teststep.lists.model import TestList

SKIP, MINIMAL, BASIC, FULL = "skip", "minimal", "basic", "full"
TESTING_MODES = (MINIMAL, BASIC, FULL)
MODES = (SKIP, *TESTING_MODES)


def parse_mode(typed: str, allowed: tuple[str, ...] = MODES) -> str:
    mode = typed.strip().lower()
    mode = FULL if mode == "intense" else mode
    if mode not in allowed:
        raise InputError(f"'{typed}' is not a mode.{did_you_mean(mode, allowed)} Use one of: {', '.join(allowed)}.")
    return mode


def mode_of(test_list: TestList, chosen: str) -> str:
    """A mode's shipped list runs as that mode, however it was named."""
    stem = test_list.path.stem if test_list.path and test_list.shipped else ""
    return stem if stem in TESTING_MODES else chosen
