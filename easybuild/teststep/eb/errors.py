"""Turns the engine's errors into EasyBuild's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from easybuild.teststep.errors import InputError
from easybuild.tools.build_log import EasyBuildError, EasyBuildExit


class Refusal(EasyBuildError):
    """A bad option or test list."""


@contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal("%s%s", prefix, error, exit_code=EasyBuildExit.OPTION_ERROR) from None
