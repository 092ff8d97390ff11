"""Prepares the process of one test file: its variables, its working folder, and where the package comes from."""

from __future__ import annotations

import gc
import importlib.util
import os
import runpy
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any

from . import bytecode
from .channel import Channel
from .conversation import Conversation, start_section


def prepare(channel: Channel, order: dict[str, Any]) -> tuple[Conversation, str]:
    """Return the conversation with the supervisor, and the path of the file."""
    conversation = Conversation(channel, order)
    sys.argv[0] = conversation.path
    os.environ.update(order["environment"])
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    start_section(1, f"importing {order['path']}")
    os.chdir(_make_working_folder(**order["working_folder"]))
    for package in order["imports"]:
        _prefer_installed(package.partition(".")[0])
    if order["package"]:
        bytecode.cache_if_missing(order["package"].partition(".")[0], order["bytecode"])
    if not order["is_plain"]:
        gc.disable()  # Until its tests are collected.
    _apply_shortcuts(channel, **order["shortcuts"])
    return conversation, conversation.path


def _apply_shortcuts(channel: Channel, script: str, warm_spawn: dict[str, str] | None) -> None:
    if script:
        runpy.run_path(script)
    if warm_spawn:
        # Not at the top, because it imports multiprocessing.
        from .warm_spawn import install

        install(channel, **warm_spawn)


def _make_working_folder(place: str, source: str, path: str, without: Sequence[str]) -> str:
    """Return a working folder in `place` that links to `source`. Other processes may be making the same one."""
    for part in (*filter(None, path.split("/")), ""):
        os.makedirs(place, exist_ok=True)
        for name in set(os.listdir(source) if source else ()) - {part, *without}:
            with suppress(FileExistsError):
                os.symlink(os.path.join(source, name), os.path.join(place, name))
        place, source, without = os.path.join(place, part), os.path.join(source, part), ()
    return place


def _prefer_installed(package: str) -> None:
    """Keep the source folders that a runner puts on the path from hiding the installed package."""
    if package not in sys.modules and (spec := importlib.util.find_spec(package)):
        sys.meta_path.insert(0, _FixedFinder(spec))


class _FixedFinder:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        return self._spec if name == self._spec.name else None
