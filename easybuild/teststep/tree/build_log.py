"""Reads from an installation's build log what its easyblock has added to the sanity check."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_STEP = b"INFO Starting sanitycheck step"
_ENTRY = re.compile(rb"^== .{,80} INFO Using (?:customi[sz]ed|default) sanity check (paths|commands): (.*)$", re.M)
# The step is near the end of a log that may have gigabytes.
_TAIL_SIZES = (2**16, 2**20, 2**24)


def read_logged_checks(folder: Path) -> Iterator[tuple[str, Any]]:
    """Yield "paths" or "commands" with each value. A log that is absent or compressed has none."""
    log = max(filter(os.path.isfile, folder.glob("*.log")), key=os.path.getmtime, default=None)
    step = _read_step(log) if log else b""
    for kind, text in _ENTRY.findall(step):
        with suppress(ValueError, SyntaxError):
            yield kind.decode(), ast.literal_eval(text.decode(errors="replace"))


def _read_step(log: Path) -> bytes:
    with suppress(OSError), open(log, "rb") as file:
        for size in _TAIL_SIZES:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            _, found, step = file.read().rpartition(_STEP)
            if found:
                return step
            if not start:
                break
    return b""
