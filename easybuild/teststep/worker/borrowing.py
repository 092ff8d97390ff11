"""Takes the test tools that are lent to the target."""

from __future__ import annotations

import importlib.util
import os
import sys


def borrow(lent: dict[str, str]) -> None:
    """Put the lent packages that the target lacks on the path, for subprocesses too."""
    missing = {name for name in lent if importlib.util.find_spec(name) is None}
    if "pytest" in missing and "pluggy" in lent:
        missing.add("pluggy")  # The two only work in matching versions.
    folders = [lent[name] for name in sorted(missing)]
    if folders:
        sys.path[:0] = folders
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
