"""Reads `suite`: that of a list, over that of the lists which it includes, over the shipped suite.yml."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from easybuild.teststep.lists import fields, yaml_nodes
from easybuild.teststep.lists.model import SuiteSpec
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.paths import TEST_SUITES, is_shipped

KEYS = ("package", "folder", "settings", "options", "plugins", "preload", "lend", "variables")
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
