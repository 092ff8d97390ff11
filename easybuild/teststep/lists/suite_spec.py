"""Reads `suite`. A list overrules the lists that it includes, and those overrule the manifest."""

from __future__ import annotations

import os
import pkgutil
import shlex
from collections.abc import Mapping
from pathlib import Path

from easybuild.teststep.lists import fields
from easybuild.teststep.lists.manifest import SuiteManifest
from easybuild.teststep.lists.model import PYTEST, UNITTEST, SuiteSpec
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.paths import is_shipped

_DRIVERS = str(Path(__file__).parents[1] / "drivers")
_ONLY_FOR_PYTEST = ("settings", "plugins")
# As reasons to skip, these would hide every failure.
_GENERAL_EXCEPTIONS = ("BaseException", "Exception", "AssertionError")
Keys = Mapping[str, Value]


def read_package(keys: Keys) -> str:
    return _read_module(keys["package"]) if "package" in keys else ""


def read_suite_spec(manifest: SuiteManifest | None, given: Keys) -> SuiteSpec | None:
    """Return None if the keys name no tests: for pytest and unittest, that takes a package."""
    keys = {**(manifest.suite_keys if manifest else {}), **given}
    runners = [each.name for each in pkgutil.iter_modules([_DRIVERS]) if not each.name.startswith("_")]
    if "runner" in keys and fields.read_text(keys["runner"]).lower() == "cmake":
        raise keys["runner"].error("CMake's tests are run by CTest. Write 'runner: ctest'.")
    runner = fields.read_choice(keys["runner"], runners, "runner") if "runner" in keys else PYTEST
    if "package" not in keys and runner in (PYTEST, UNITTEST):
        return None
    if runner != PYTEST and (unusable := [key for key in _ONLY_FOR_PYTEST if key in given]):
        raise given[unusable[0]].error(
            f"'{unusable[0]}' is for pytest, and the runner is {runner}. Remove one of them."
        )
    return SuiteSpec(
        package=read_package(keys),
        runner=runner,
        folder=_read_path(keys.get("folder")),
        working_folder=_read_working_folder(keys.get("working_folder")),
        settings=_read_path(keys.get("settings")),
        options=_read_words(keys.get("options")),
        plugins=_read_words(keys["plugins"]) if "plugins" in keys else None,
        skip_exceptions=tuple(map(_read_exception, fields.read_items(keys.get("skip_exceptions")))),
        split=fields.read_boolean(keys.get("split")),
        preload=tuple(map(_read_module, fields.read_items(keys["preload"]))) if "preload" in keys else None,
        lend=tuple(_read_module(each).partition(".")[0] for each in fields.read_items(keys.get("lend"))),
        variables=tuple(
            (name, "" if value.content is None else fields.read_text(value))
            for name, value in fields.read_named(keys.get("variables"), "'variables'").items()
        ),
        declared_in=next((value.path for value in given.values() if not is_shipped(value.path)), None),
    )


def _read_module(value: Value) -> str:
    typed = fields.read_text(value)
    if not all(map(str.isidentifier, typed.split("."))):
        raise value.error(f"Python cannot import '{typed}'. Give the name that follows `import` in Python code.")
    return typed


def _read_exception(value: Value) -> str:
    typed = fields.read_text(value)
    if not all(map(str.isidentifier, typed.split("."))):
        raise value.error(f"'{typed}' is not the name of an exception. Write a name such as mypackage.testing.Skipped.")
    if typed.removeprefix("builtins.") in _GENERAL_EXCEPTIONS:
        raise value.error(f"{typed} would turn failures into skips. Name the exception that the tests raise to skip.")
    return typed


def _read_working_folder(value: Value | None) -> str:
    path = _read_path(value)
    if value and (os.path.isabs(path) or path.split("/")[0] == ".."):
        raise value.error(f"'{path}' is outside the tests. Give a path from the top of the sources, or \"@file\".")
    return path


def _read_path(value: Value | None) -> str:
    return os.path.normpath(os.path.expanduser(fields.read_text(value).replace("\\", "/"))) if value else ""


def _read_words(value: Value | None) -> tuple[str, ...]:
    """Return the words of a list, or of a text as a shell would split it."""
    if value is None or not isinstance(value.content, str):
        return tuple(map(fields.read_text, fields.read_items(value)))
    try:
        return tuple(shlex.split(value.content))
    except ValueError as error:
        raise value.error(f"this cannot be split into words ({error}). Check its quotes.") from None
