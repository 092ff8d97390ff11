"""Prints inside `eb`, so that commands, paths and test names can be pasted.

With `rich` installed, EasyBuild's own functions wrap long lines and turn text like `:x:` into emoji.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from easybuild.tools import build_log
from easybuild.tools.output import use_rich


def print_msg(text: str, log: logging.Logger | None = None, silent: bool = False, prefix: bool = True) -> None:
    if log:
        log.info(text)
    if not silent:
        with without_wrapping():
            sys.stdout.write(f"{build_log.EB_MSG_PREFIX} {text}\n" if prefix else f"{text}\n")


def print_warning(text: str, log: logging.Logger | None = None, silent: bool = False) -> None:
    with without_wrapping():
        build_log.print_warning(text, log=log, silent=silent)


@contextmanager
def without_wrapping() -> Iterator[None]:
    """Keep long lines whole. While progress bars are shown, rich passes stdout and stderr through its console."""
    if not use_rich():
        yield
        return
    from rich import get_console

    console = get_console()
    before, console.soft_wrap = console.soft_wrap, True
    try:
        yield
    finally:
        console.soft_wrap = before
