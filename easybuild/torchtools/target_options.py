"""The command-line options that name the installation to work on."""

from __future__ import annotations

import argparse
import shutil

from easybuild.teststep.target import Target, module_target, python_target


def add_target_options(parser: argparse.ArgumentParser, role: str = "the installation to test") -> None:
    group = parser.add_argument_group(f"{role} (default: python on $PATH)").add_mutually_exclusive_group()
    group.add_argument("--python", metavar="PATH", help="its Python interpreter")
    group.add_argument("--module", metavar="NAME", help="its environment module")


def chosen_target(arguments: argparse.Namespace) -> Target:
    if arguments.module is not None:
        return module_target(arguments.module)
    if arguments.python is not None:
        return python_target(arguments.python)
    return python_target("python" if shutil.which("python") else "python3")
