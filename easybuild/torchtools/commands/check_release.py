"""Fail if an experimental easyconfig lies outside a folder called `experimental`, which a release leaves out."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from easybuild.teststep.commands.arguments import parse_path
from easybuild.teststep.eb.easyconfig_text import is_experimental, may_be_experimental
from easybuild.teststep.errors import InputError

FOLDER = "experimental"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=parse_path, metavar="FOLDER", help="a tree of easyconfigs")


def run(arguments: argparse.Namespace) -> int:
    try:
        found = [(path, root) for root in arguments.folders for path in _find_easyconfigs(root)]
        problems = [problem for path, root in found if (problem := _check_placement(path, root))]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Name a readable folder.") from None
    if not found:
        raise InputError(f"there is no easyconfig in {', '.join(map(str, arguments.folders))}. Name a tree of them.")
    print("\n".join([*problems, f"{len(found)} easyconfig(s) checked, {len(problems)} misplaced"]))
    return 1 if problems else 0


def _find_easyconfigs(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(root, onerror=fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".eb"))


def _check_placement(path: Path, root: Path) -> str:
    # Only folders inside the tree count: the folders above it are not part of the release.
    is_in_folder = FOLDER in path.relative_to(root.parent).parts[:-1]
    if may_be_experimental(path) and not is_in_folder:
        return f"{path} is experimental. Move it into an '{FOLDER}' folder, or remove that parameter."
    if is_in_folder and not is_experimental(path):
        return f"{path} is not experimental. Move it out of the '{FOLDER}' folder, or add 'experimental = True'."
    return ""
