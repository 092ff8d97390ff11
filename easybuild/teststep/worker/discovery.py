"""Finds out which files below a folder have tests, without importing them."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path

from .provided_tools import add_missing_tools


def main(output: str, order_text: str) -> None:
    order = json.loads(order_text)
    add_missing_tools(order["provided"])
    finder = importlib.import_module(f"{__package__}.{order['runner']}_files")
    if (found := finder.find_files(order)) is not None:
        paths, settings = found
        files = sorted({os.path.relpath(path, order["root"]) for path in paths})
        Path(output).write_text(json.dumps({"settings": settings, "files": files}))
    sys.stdout.flush()
    os._exit(0)
