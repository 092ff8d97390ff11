"""`eb-test COMMAND`, and what the programs for one piece of software share with it."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.exiting import run_command
from easybuild.teststep.processes.signals import raise_on_signal
from easybuild.teststep.reports.text import print_line

_WHOLE_TREE = "check-tree"
# Each is the module of that name in this folder.
COMMANDS = {
    "run-test-suite": "test an existing installation",
    _WHOLE_TREE: "find the broken modules of a software tree, and the causes",
    "triage": "sort a run's failures by trying them on a reference installation",
    "compare": "show what changed between two runs",
    "merge": "join shards into one run",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].split()
        hint = did_you_mean(unknown[0].partition("=")[0], self._option_string_actions) if unknown else ""
        raise InputError(f"{message.rstrip('.')}.{hint} See `{self.prog} --help`.")


class Program:
    name = "eb-test"
    # The software that the program tests, or None if the user chooses.
    software: str | None = None
    commands: Mapping[str, str] = COMMANDS
    # The package that has the program's own commands, and further usage lines for --help.
    commands_package = other_usage = ""

    def main(self, argv: Sequence[str] | None) -> int:
        def run_until_signal() -> int:
            with raise_on_signal():
                return self._dispatch(list(sys.argv[1:] if argv is None else argv))

        return run_command(self.name, run_until_signal)

    def _dispatch(self, words: list[str]) -> int:
        if not words:
            raise InputError(f"no command given. Use one of: {', '.join(self.commands)}.")
        first, *rest = words
        if first in self.commands:
            return self._run(first, rest)
        if first in ("-h", "--help"):
            print_line(f"usage: {self.name} COMMAND [--help]\n{self.other_usage}\ncommands:")
            print_line("\n".join(f"  {name:<18}{purpose}" for name, purpose in self.commands.items()))
        else:
            self.handle_other(first)
        return 0

    def _run(self, name: str, words: list[str]) -> int:
        try:
            os.getcwd()
        except FileNotFoundError:
            raise InputError("The working folder has been deleted. Change to another.") from None
        package = __package__ if name in COMMANDS else self.commands_package
        command = importlib.import_module(f"{package}.{name.replace('-', '_')}")
        parser = _Parser(prog=f"{self.name} {name}", description=command.__doc__, allow_abbrev=False)
        if self.software is None and name != _WHOLE_TREE:
            parser.add_argument("--software", metavar="NAME", help="whose lists to use (default: those of the module)")
        parser.set_defaults(software=self.software, is_software_fixed=self.software is not None)
        command.add_arguments(parser)
        # Patterns may follow an option.
        return command.run((parser.parse_intermixed_args if name == _WHOLE_TREE else parser.parse_args)(words))

    def handle_other(self, word: str, what: str = "not a command") -> None:
        hint = did_you_mean(word, self.commands)
        raise InputError(f"'{word}' is {what}.{hint} Commands: {', '.join(self.commands)}.")


def main(argv: Sequence[str] | None = None) -> int:
    return Program().main(argv)
