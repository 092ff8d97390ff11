"""Tries in the target's Python what the files suggest. A healthy installation rarely needs that."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from .model import Subject

_BOOT_SCRIPT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "boot.py")
_SECONDS = 120


def try_actions(subject: Subject, actions: Sequence[Sequence[Any]], variables: Mapping[str, str]) -> list[Any]:
    """Return the answer to each action of attempts.py, after the package is imported. Without one, it is None."""
    answers: list[Any] = [None] * len(actions)
    if not subject.python or not actions:
        return answers
    with tempfile.TemporaryDirectory(dir=subject.variables.get("TMPDIR")) as folder:
        order = os.path.join(folder, "order")
        with open(order, "w") as file:
            json.dump({"package": subject.package, "actions": actions}, file)
        command = [subject.python, _BOOT_SCRIPT, "general.attempts", order]
        environment = {**subject.variables, **variables}
        try:
            subprocess.run(
                command, env=environment, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired):
            return answers
        for number in range(len(actions)):
            if os.path.exists(f"{order}.{number}"):
                with open(f"{order}.{number}") as file:
                    answers[number] = json.loads(file.read() or "null")
    return answers
