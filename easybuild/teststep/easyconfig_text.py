"""What an easyconfig's text tells, without running it."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path

_MAY_SET_PARAMETER = re.compile(r"(?<![\w-])experimental\s*=")


def read_text(path: str | os.PathLike[str]) -> str:
    return Path(path).read_text(encoding="utf-8", errors="replace")


def _assignments(text: str, name: str) -> list[ast.Assign]:
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        # EasyBuild says what is wrong with it, if it ever needs the file.
        return []
    return [
        each
        for each in statements
        if isinstance(each, ast.Assign) and any(getattr(target, "id", None) == name for target in each.targets)
    ]


def is_experimental(path: str | os.PathLike[str]) -> bool:
    """Only a plain `experimental = True` counts; `eb` refuses any other way to set it."""
    text = read_text(path)
    found = _assignments(text, "experimental") if _MAY_SET_PARAMETER.search(text) else []
    return bool(found) and isinstance(found[-1].value, ast.Constant) and found[-1].value.value is True
