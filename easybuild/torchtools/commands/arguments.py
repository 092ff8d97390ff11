"""Argument types that the commands share."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from easybuild.teststep.errors import InputError

T = TypeVar("T")


def checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    """Has argparse put the option's name before our message."""

    def argument_type(typed: str) -> T:
        try:
            return convert(typed)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return argument_type


def positive_integer(typed: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", typed.strip()) or int(typed) < 1:
        raise argparse.ArgumentTypeError(f"'{typed}' is not a whole number of 1 or more. Give one, like 4.")
    return int(typed)


def absolute_path(typed: str) -> Path:
    if not typed:
        raise argparse.ArgumentTypeError("the path is empty. Give one, or leave the option out.")
    return Path(os.path.abspath(os.path.expanduser(typed)))


def fresh_folder(stem: str) -> Path:
    """A default --output-dir. It is not made yet."""
    name = time.strftime(f"{stem}-%Y%m%d-%H%M%S")
    candidates = (Path.cwd() / (f"{name}-{number}" if number else name) for number in itertools.count())
    return next(path for path in candidates if not path.exists())
