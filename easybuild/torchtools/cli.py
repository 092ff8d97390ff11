"""`eb-pytorch COMMAND`, which is also `python -m easybuild.easyblocks.pytorch COMMAND`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.exiting import run_command
from easybuild.teststep.reports.text import print_line

PROGRAM = "eb-pytorch"
# Each is the module of that name in commands/.
COMMANDS = {
    "run-test-suite": "test an existing PyTorch installation",
    "triage": "sort a run's failures by trying them on a reference installation",
    "compare": "show what changed between two runs",
    "merge": "join shards into one run",
    "benchmark": "compare the speed of two or more installations",
    "inspect": "show what an installation or a wheel was built with, and expects",
    "links": "list what must be rebuilt if PyTorch is swapped",
    "check-policy": "say whether runs make an easyconfig mature, experimental or neither",
    "check-release": "fail if an experimental easyconfig lies outside an experimental folder",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].split()
        hint = did_you_mean(unknown[0].partition("=")[0], self._option_string_actions) if unknown else ""
        raise InputError(f"{message.rstrip('.')}.{hint} See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(PROGRAM, lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def _dispatch(words: list[str]) -> int:
    if not words:
        raise InputError(f"no command given. Use one of: {', '.join(COMMANDS)}.")
    first, *rest = words
    if first in COMMANDS:
        _check_working_folder()
        command = importlib.import_module(f"easybuild.torchtools.commands.{first.replace('-', '_')}")
        parser = _Parser(prog=f"{PROGRAM} {first}", description=command.__doc__, allow_abbrev=False)
        command.add_arguments(parser)
        return command.run(parser.parse_args(rest))
    if first in ("-h", "--help"):
        print_line(f"usage: {PROGRAM} COMMAND [--help]\n       {PROGRAM} LOG_OR_REPORT_FOLDER\n\ncommands:")
        print_line("\n".join(f"  {name:<16}{purpose}" for name, purpose in COMMANDS.items()))
    elif os.path.exists(first):
        _summarise_as_stock(Path(first))
    else:
        hint = did_you_mean(first, COMMANDS)
        raise InputError(f"'{first}' is neither a command nor a path.{hint} Commands: {', '.join(COMMANDS)}.")
    return 0


def _check_working_folder() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise InputError("The working folder has been deleted. Change to another.") from None


def _summarise_as_stock(path: Path) -> None:
    from easybuild.easyblocks.p import pytorch as stock

    try:
        stock.main(path)
    except (ValueError, OSError) as error:
        raise InputError(f"{error}. Name a build log, or a folder with readable test reports.") from None
