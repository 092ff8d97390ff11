"""Reads the options that a user has written for a tool. We pass on only those whose effect we know."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NoReturn

from easybuild.teststep.errors import InputError


class ToolOptions(argparse.ArgumentParser):
    def __init__(self, tool: str) -> None:
        super().__init__(prog=tool, add_help=False, allow_abbrev=False)

    def keep(self, key: str, names: str, values: int = 1) -> None:
        """Collect these options, with their values, under a key."""
        # An error would name all options of one argument.
        for name in names.split():
            self.add_argument(name, dest=key, nargs=values, action=_Keep, default=[])

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        return self.parse_intermixed_args(words)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"Our runner cannot run {self.prog} with these options: {message}. Leave that out.")


class _Keep(argparse.Action):
    def __call__(self, _parser: object, found: argparse.Namespace, values: object, option: str | None = None) -> None:
        assert isinstance(values, list)
        setattr(found, self.dest, [*getattr(found, self.dest), option, *values])
