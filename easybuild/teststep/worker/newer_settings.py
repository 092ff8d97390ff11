"""Applies or refuses the settings that only pytest 9 can read, if the pytest in use is older."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest

IS_OLD_PYTEST = not hasattr(pytest, "Subtests")
_STRICT_OPTIONS = {"strict_markers": "--strict-markers", "strict_config": "--strict-config"}
# `strict` includes the check of ids, which an older pytest cannot make.
_REFUSED = ("strict", "strict_parametrization_ids")
_WITHOUT_EFFECT = ("faulthandler_exit_on_timeout", "verbosity_subtests")


def read_toml_table(path: Path) -> dict[str, Any] | None:
    """Return pytest's table in a TOML file, or None if there is none."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return content.get("pytest") if path.name.endswith("pytest.toml") else content.get("tool", {}).get("pytest")


def translate(settings: str) -> str:
    """Return the path of a file with these settings that the pytest in use can read."""
    if not IS_OLD_PYTEST or not settings.endswith(".toml"):
        return settings
    try:
        table = read_toml_table(Path(settings))
    except ValueError:
        return settings  # pytest says what is wrong with it.
    if not table or "ini_options" in table:
        return settings
    if "pythonpath" in table:
        table["pythonpath"] = [os.path.join(os.path.dirname(settings), each) for each in table["pythonpath"]]
    # JSON writes texts, numbers, truth values and lists as TOML does.
    lines = [f"{json.dumps(key)} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
    translated = Path(tempfile.mkdtemp(), "pyproject.toml")
    translated.write_text("\n".join(["[tool.pytest.ini_options]", *lines, ""]), encoding="utf-8")
    return str(translated)


def apply_strictness(config: Any, parser: Any, arguments: list[str]) -> None:
    """Give the `strict_*` settings their older spelling. Call this before pytest parses the arguments."""
    if not IS_OLD_PYTEST:
        return
    for key in ("strict_xfail", *_STRICT_OPTIONS, *_REFUSED):
        parser.addini(key, "as in pytest 9", type="bool", default=False)
    for key in _WITHOUT_EFFECT:
        parser.addini(key, "as in pytest 9")
    if refused := next(filter(config.getini, _REFUSED), None):
        raise pytest.UsageError(f"the setting '{refused}' needs pytest 9, and this is pytest {pytest.__version__}")
    if config.getini("strict_xfail"):
        parser.addini("xfail_strict", "as strict_xfail in pytest 9", type="bool", default=True)
    for key, option in _STRICT_OPTIONS.items():
        if config.getini(key):
            arguments.append(option)
            setattr(config.known_args_namespace, key, True)
