"""Finds the easyconfig that EasyBuild left in an installation, without importing EasyBuild."""

from __future__ import annotations

import glob
import json
from pathlib import Path

from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.processes.session import Session
from easybuild.teststep.targets.hardware import read_or_empty

_LISTING_TIMEOUT = 120


def find_easyconfig(session: Session, location: Path) -> tuple[Path, Path] | None:
    """Return the easyconfig's path and a readable copy, given PREFIX/lib/pythonX.Y/site-packages/torch."""
    if len(location.parents) < 4:
        return None
    paths = _glob_in_target(session, glob.escape(str(location.parents[3])) + "/easybuild/*.eb")
    readable = session.readable(Path(paths[0])) if len(paths) == 1 else None
    text = read_or_empty(readable) if readable else ""
    # If pip has put torch into another installation, that easyconfig does not describe torch.
    return (Path(paths[0]), readable) if readable and easyconfig_text.read_literal(text, "name") == "PyTorch" else None


def _glob_in_target(session: Session, pattern: str) -> list[str]:
    if not session.target.isolated:
        return glob.glob(pattern)
    script = "import glob, json, sys; print(); print(json.dumps(glob.glob(sys.argv[1])))"
    lines = session.run_python(["-c", script, pattern], _LISTING_TIMEOUT, {}).output.splitlines()
    return next((json.loads(line) for line in lines if line.startswith('["')), [])
