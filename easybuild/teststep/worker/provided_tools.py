"""Uses the test tools that we provide to the target."""

from __future__ import annotations

import importlib.util
import os
import sys

# The packages that this process has from us, and not from the target.
provided_names: set[str] = set()


def add_missing_tools(provided: dict[str, str]) -> None:
    """Put the provided packages that the target lacks on the path, for subprocesses too."""
    provided_names.update(name for name in provided if importlib.util.find_spec(name) is None)
    if "pytest" not in provided_names:
        provided_names.discard("pytest_subtests")  # The target's own pytest stays as it is.
    elif "pluggy" in provided:
        provided_names.add("pluggy")  # The two only work in matching versions.
    folders = [provided[name] for name in sorted(provided_names)]
    if folders:
        sys.path[:0] = folders
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
