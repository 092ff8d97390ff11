"""Applies the change of an experiment inside the target, after a wrapper script or an image has set its variables."""

from __future__ import annotations

import json
import os
import sys
import traceback

# A JSON object of variables; null removes one.
VARIABLES = "TESTSTEP_CHANGED_VARIABLES"
# Python code, which runs once the software is imported.
STATEMENT = "TESTSTEP_STATEMENT"


def restart_with_changed_variables() -> None:
    """Restart this process, since the dynamic loader and Python read their variables only once."""
    if changes := json.loads(os.environ.pop(VARIABLES, "{}")):
        environment = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
        with open("/proc/self/cmdline", "rb") as file:
            arguments = file.read().split(b"\0")[1:-1]
        os.execve(sys.executable, [os.fsencode(sys.executable), *arguments], environment)


def run_statement() -> None:
    try:
        exec(os.environ.pop(STATEMENT, ""), {})
    except Exception:
        traceback.print_exc()
        os._exit(1)  # Without its change, the experiment would give a misleading result.
