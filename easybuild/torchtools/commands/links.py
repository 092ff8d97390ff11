"""List what must be rebuilt if PyTorch is swapped, and what only imports it. Files are read, never run."""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from easybuild.teststep.commands.arguments import parse_path
from easybuild.teststep.eb.easyconfig_text import find_versioned_names
from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.session import Session, describe_exit
from easybuild.teststep.reports.text import align, make_printable, print_line, shorten_list
from easybuild.teststep.targets.container import build_container_target
from easybuild.teststep.worker import general
from easybuild.torchtools.builds import links

FORMAT = 1
_FILES_SHOWN = 8
_MORE_IN_JSON = "    and {} more; --json lists them"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=parse_path, metavar="PATH", help="a software tree, an installation or a file"
    )
    parser.add_argument("--container", metavar="IMAGE", help="the paths are inside this image")
    parser.add_argument("--json", action="store_true", help="print JSON, with every file, instead of text")


def run(arguments: argparse.Namespace) -> int:
    paths = list(map(str, arguments.paths))
    found = _scan(paths) if arguments.container is None else _scan_image(arguments.container, paths)
    for owner in (*found["rebuild"], *found["import_only"]):
        owner["depends_on"] = _find_torch_dependency(owner.pop("easyconfigs"))
    if arguments.json:
        print_line(json.dumps({"format": FORMAT, "paths": paths, **found}, indent=1))
    else:
        print_line(make_printable("\n".join(_describe(found))))
    return 0


def _scan(paths: Sequence[str]) -> dict[str, Any]:
    for path in paths:
        if not os.access(path, os.R_OK):
            problem = "cannot be read" if os.path.exists(path) else "does not exist"
            raise InputError(f"{path} {problem}. Name a software tree, such as $EASYBUILD_PREFIX/software.")
    return links.find_links(paths)


def _scan_image(image: str, paths: Sequence[str]) -> dict[str, Any]:
    with Session(build_container_target(image)) as session:
        copies, output = session.scratch / "elf", session.scratch / "links.json"
        package = copies.joinpath(*general.__name__.split("."))
        shutil.copytree(Path(general.__file__).parent, package)
        # These keep an EasyBuild in the image from hiding the copy.
        for folder in package.parents:
            if copies in folder.parents:
                (folder / "__init__.py").touch()
        shutil.copy(links.__file__, copies)
        finished = session.run_python([str(copies / "links.py"), str(output), *paths], math.inf, {})
        if session.stop_reason:
            raise KeyboardInterrupt
        if finished.code != 0:
            last_line = "".join(finished.output.strip().splitlines()[-1:])
            raise InputError(
                f"The Python in {image} cannot run the scan (it {describe_exit(finished.code)}: {last_line}). "
                "Unpack the image with `apptainer build --sandbox`, and name that folder."
            )
        found = json.loads(output.read_text())
    if "missing" in found:
        raise InputError(f"{found['missing'][0]} does not exist in {image}. Name a path inside the image.")
    return found


def _find_torch_dependency(easyconfigs: Sequence[str]) -> str:
    """Return the PyTorch that the texts of a module's easyconfigs name, as NAME/VERSION, or "" if there is none."""
    names = (f"{name}/{version}" for text in easyconfigs for name, version in find_versioned_names(text))
    return next((name for name in names if re.match(r"PyTorch[\w-]*/\d", name)), "")


def _describe(found: dict[str, Any]) -> Iterator[str]:
    yield f"Read {found['elf_files']} dynamically linked ELF file(s)."
    if found["pytorch"]:
        yield f"PyTorch itself: {', '.join(map(_format_owner, found['pytorch']))}"
    yield f"\nMust be rebuilt ({len(found['rebuild'])}):"
    for owner in found["rebuild"]:
        yield f"  {_format_owner(owner)}"
        files = owner["files"]
        rows = [(os.path.relpath(file["path"], owner["prefix"]), _format_reason(file)) for file in files[:_FILES_SHOWN]]
        yield align(rows, indent="    ")
        yield from shorten_list([file["path"] for file in files[_FILES_SHOWN:]], 0, _MORE_IN_JSON)
        for folder in sorted({os.path.dirname(file["rpath"]) for file in files} - {""}):
            yield f"    RPATH leads to the PyTorch in {folder}"
    yield f"\nOnly import torch ({len(found['import_only'])}):"
    for owner in found["import_only"]:
        names = owner["packages"]
        shown = ", ".join(shorten_list(names, _FILES_SHOWN, "..."))
        yield f"  {_format_owner(owner)}" + ("" if owner["kind"] == "package" else f": {shown}")
    if found["warnings"]:
        yield f"\nNot scanned ({len(found['warnings'])}):"
        yield from shorten_list([f"  {warning}" for warning in found["warnings"]], _FILES_SHOWN, _MORE_IN_JSON)


def _format_owner(owner: dict[str, Any]) -> str:
    if owner["kind"] == "package":
        return f"{owner['name']} in {owner['prefix']}"
    return owner["name"] + (f" (depends on {owner['depends_on']})" if owner.get("depends_on") else "")


def _format_reason(file: dict[str, Any]) -> str:
    need = f"needs {file['needs']}" if file["needs"] else "calls PyTorch's C++ functions"
    return need + (f" through {', '.join(map(os.path.basename, file['through']))}" if file["through"] else "")
