"""rebuild.yml: an easystack of the modules that are at fault."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from easybuild.teststep.eb.easyconfig_text import read_literal, read_text
from easybuild.teststep.lists.installed import find_log_folder
from easybuild.teststep.paths import replacing
from easybuild.teststep.tree.easyconfigs import find_easyconfig
from easybuild.teststep.tree.judging import Judgement

EASYSTACK, COPIES = "rebuild.yml", "rebuild-files"
_OF_THE_BUILD = ("*.log", "*.log.*", "*_test_report.md*", "*-easybuild-devel*")


def write_easystack(judgement: Judgement, folder: Path) -> set[str]:
    """Write the file, with dependencies first. Return the modules in it."""
    needs_build: dict[str, bool] = {}
    for cause in judgement.causes:
        for name in cause.at_fault:
            needs_build[name] = needs_build.get(name, False) or not cause.is_of_module_file
    shutil.rmtree(folder / COPIES, ignore_errors=True)
    entries, lines = {}, []
    results = judgement.results
    for name in sorted(needs_build, key=lambda name: (len(results[name].dependencies) if name in results else 0, name)):
        root = _find_root(judgement, name)
        if easyconfig := _provide_easyconfig(judgement.run.header.prefix, root, folder / COPIES / name.lstrip("/")):
            options: dict[str, Any] = {"rebuild": True}
            if not needs_build[name] and os.path.isdir(root):
                options["module-only"] = True
            if "/." in name and not read_literal(read_text(easyconfig), "hidden"):
                options["hidden"] = True
            entries[name] = {str(easyconfig): {"options": options}}
        else:
            lines.append(f"# No easyconfig was found for {name!a}.\n")
    with replacing(folder / EASYSTACK) as temporary:
        stack = yaml.safe_dump({"easyconfigs": list(entries.values())}, width=10**4)
        temporary.write_text(
            "".join(["# The modules at fault, as `eb-test check-tree` has found them.\n", *lines, stack])
        )
    return set(entries)


def _find_root(judgement: Judgement, name: str) -> str:
    """Return a module's folder. For a module file that is lost, it is the folder that EasyBuild would use."""
    header = judgement.run.header
    if root := header.roots.get(name):
        return root
    software, version = ["", *name.replace("/.", "/").split("/")][-2:]
    parents = (os.path.dirname(os.path.dirname(root)) for root in header.roots.values() if root)
    top = next(parents, os.path.join(header.prefix, "software"))
    # In a hierarchy, the folder's name also has the toolchain.
    longer = [str(path) for path in Path(top, software).glob("*") if path.name.startswith(f"{version}-")]
    unused = [path for path in longer if path not in header.roots.values()]
    exact = os.path.join(top, software, version)
    return unused[0] if len(unused) == 1 and not os.path.isdir(exact) else exact


def _provide_easyconfig(prefix: str, root: str, destination: Path) -> Path | None:
    with suppress(OSError):
        if installed := find_easyconfig(find_log_folder(root)):
            # `eb` empties the installation first, so it needs a copy, with the patches and lists beside it.
            destination.mkdir(parents=True, exist_ok=True)
            for path in installed.parent.iterdir():
                if path.is_file() and not any(map(path.match, _OF_THE_BUILD)):
                    shutil.copyfile(path, destination / path.name)
            for path in installed.parent.glob("test-lists/*/*"):
                if path.is_file() and not (destination / path.name).exists():
                    shutil.copyfile(path, destination / path.name)
            return destination / installed.name
    return next(filter(os.path.isfile, _list_other_places(prefix, Path(root))), None)


def _list_other_places(prefix: str, root: Path) -> Iterator[Path]:
    """Yield where the easyconfig of a lost installation may be: in the site's archive, or on the robot path."""
    software = root.parent.name
    file = f"{software}-{root.name}.eb"
    archives = [os.environ.get("EASYBUILD_REPOSITORYPATH", ""), os.path.join(prefix, "ebfiles_repo")]
    robot = os.environ.get("EASYBUILD_ROBOT_PATHS", "").split(os.pathsep)
    for top in filter(None, [*archives, *robot, os.path.join(sys.prefix, "easybuild/easyconfigs")]):
        for middle in (software, f"{software[:1].lower()}/{software}", ""):
            yield Path(top, middle, file).absolute()
