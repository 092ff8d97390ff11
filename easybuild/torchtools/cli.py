"""`eb-pytorch COMMAND`, which is also `python -m easybuild.easyblocks.pytorch COMMAND`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from easybuild.teststep.commands import cli
from easybuild.teststep.errors import InputError

# Each command is implemented by the module of the same name in commands/.
_OWN_COMMANDS = {
    "benchmark": "compare the speed of two or more installations",
    "inspect": "show what an installation or a wheel was built with, and expects",
    "links": "list what must be rebuilt if PyTorch is swapped",
    "write-easyconfig": "write an experimental easyconfig for an official wheel",
    "check-policy": "say whether runs make an easyconfig mature, experimental or neither",
    "check-release": "fail if an experimental easyconfig lies outside an experimental folder",
}
COMMANDS = {**cli.COMMANDS, **_OWN_COMMANDS}


class _ForPyTorch(cli.Program):
    name, software = "eb-pytorch", "PyTorch"
    commands, commands_package = COMMANDS, "easybuild.torchtools.commands"
    other_usage = f"       {name} LOG_OR_REPORT_FOLDER\n"

    def handle_other(self, word: str, what: str = "neither a command nor a path") -> None:
        """Summarise a log or a folder of reports, as the stock easyblock does."""
        if not os.path.exists(word):
            super().handle_other(word, what)
        from easybuild.easyblocks.p import pytorch as stock

        try:
            stock.main(Path(word))
        except (ValueError, OSError) as error:
            raise InputError(f"{error}. Name a build log, or a folder with readable test reports.") from None


def main(argv: Sequence[str] | None = None) -> int:
    return _ForPyTorch().main(argv)
