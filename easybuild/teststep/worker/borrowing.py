"""Uses the test tools that we provide to the target."""

from __future__ import annotations

import importlib.util
import os
import sys

# The packages that this process has from us, and not from the target.
borrowed: set[str] = set()


def borrow(lent: dict[str, str]) -> None:
    """Put the provided packages that the target lacks on the path, for subprocesses too."""
    borrowed.update(name for name in lent if importlib.util.find_spec(name) is None)
    if "pytest" not in borrowed:
        borrowed.discard("pytest_subtests")  # The target's own pytest stays as it is.
    elif "pluggy" in lent:
        borrowed.add("pluggy")  # The two only work in matching versions.
    folders = [lent[name] for name in sorted(borrowed)]
    if folders:
        sys.path[:0] = folders
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
