"""Reads `suite`: that of a list, over that of the lists which it includes, over the shipped suite.yml."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from easybuild.teststep.lists import fields, yaml_nodes
from easybuild.teststep.lists.model import PYTEST, UNITTEST, SuiteSpec
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.paths import TEST_SUITES, is_shipped

KEYS = (
    "package", "runner", "folder", "working_folder", "settings", "options", "plugins", "skip_exceptions", "split",
    "preload", "lend", "variables",
)  # fmt: skip
_ONLY_FOR_PYTEST = ("settings", "plugins")
# As reasons to skip, these would hide every failure.
_GENERAL_EXCEPTIONS = ("BaseException", "Exception", "AssertionError")
_FILE = "suite.yml"
Keys = Mapping[str, Value]


def shipped_keys(folder: Path) -> Keys:
    if not (path := folder / _FILE).is_file():
        return {}
    return fields.mapping(yaml_nodes.parse(yaml_nodes.read_text(path), path), (*KEYS, "since", "adapter"), "a suite")


def shipped_suite(folder: Path) -> SuiteSpec | None:
    return suite_spec(folder, {})


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in TEST_SUITES.glob(f"*/{_FILE}"))


def folder_of_package(package: str) -> Path | None:
    """The shipped lists for a package, whose software may go by another name."""
    folders = (TEST_SUITES / name for name in shipped_names())
    return next((folder for folder in folders if package_in(shipped_keys(folder)) == package), None)


def package_in(keys: Keys) -> str:
    return _module(keys["package"]) if "package" in keys else ""


def suite_spec(shipped_folder: Path | None, given: Keys) -> SuiteSpec | None:
    shipped = shipped_keys(shipped_folder) if shipped_folder else {}
    keys = {**shipped, **given}
    if not (package := package_in(keys)):
        return None
    runner = fields.choice(keys.get("runner"), (PYTEST, UNITTEST), "runner")
    for key in _ONLY_FOR_PYTEST:
        if runner != PYTEST and key in given:
            raise given[key].error(f"'{key}' is for pytest, and the runner is {runner}. Remove one of the two keys.")
    return SuiteSpec(
        package=package,
        folder=_path(keys.get("folder")),
        settings=_path(keys.get("settings")),
        options=_words(keys.get("options")),
        plugins=_words(keys["plugins"]) if "plugins" in keys else None,
        preload=tuple(map(_module, fields.items(keys["preload"]))) if "preload" in keys else (package,),
        lend=tuple(_module(each).partition(".")[0] for each in fields.items(keys.get("lend"))),
        variables=tuple(
            (name, "" if value.content is None else fields.text(value))
            for name, value in fields.named(keys.get("variables"), "'variables'").items()
        ),
        runner=runner,
        split=fields.boolean(keys.get("split")),
        working_folder=_working_folder(keys.get("working_folder")),
        skip_exceptions=tuple(map(_exception, fields.items(keys.get("skip_exceptions")))),
        has_preload_key="preload" in keys,
        shipped_folder=shipped_folder if shipped else None,
        since=fields.text(keys["since"]) if "since" in keys else "",
        adapter=fields.text(keys["adapter"]) if "adapter" in keys else "",
        declared_in=next((value.path for value in given.values() if not is_shipped(value.path)), None),
    )


def _module(value: Value) -> str:
    typed = fields.text(value)
    if not all(map(str.isidentifier, typed.split("."))):
        raise value.error(f"Python cannot import '{typed}'. Give the name that follows `import`, such as sklearn.")
    return typed


def _exception(value: Value) -> str:
    typed = fields.text(value)
    if not all(map(str.isidentifier, typed.split("."))):
        raise value.error(f"'{typed}' is not the name of an exception. Write a name such as mypackage.testing.Skipped.")
    if typed.removeprefix("builtins.") in _GENERAL_EXCEPTIONS:
        raise value.error(f"{typed} would turn failures into skips. Name the exception that the tests raise to skip.")
    return typed


def _working_folder(value: Value | None) -> str:
    path = _path(value)
    if value and (os.path.isabs(path) or path.split("/")[0] == ".."):
        raise value.error(f"'{path}' is outside the tests. Give a path from the top of the sources, or \"@file\".")
    return path


def _path(value: Value | None) -> str:
    return os.path.normpath(os.path.expanduser(fields.text(value).replace("\\", "/"))) if value else ""


def _words(value: Value | None) -> tuple[str, ...]:
    """Read a list of words, or a text as a shell would split it."""
    if value is None or not isinstance(value.content, str):
        return tuple(map(fields.text, fields.items(value)))
    try:
        return tuple(shlex.split(value.content))
    except ValueError as error:
        raise value.error(f"this cannot be split into words ({error}). Check its quotes.") from None
