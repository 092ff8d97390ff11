"""Puts our easyblocks before the stock ones of the same name, and saves copies of both with an installation."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import easybuild.easyblocks
from easybuild.framework import easyblock
from easybuild.framework_patches.patching import wrap
from easybuild.tools.filetools import copy_file

OUR_EASYBLOCKS = Path(__file__).resolve().parents[1] / "easyblocks"


def apply() -> None:
    # `--include-easyblocks` is applied later, so its easyblocks come before ours.
    easybuild.easyblocks.__path__.insert(0, str(OUR_EASYBLOCKS))
    wrap("copy_easyblocks_for_reprod", _keep_both)


def _keep_both(original: Callable[..., None], blocks: Sequence[easyblock.EasyBlock], reprod_dir: str) -> None:
    """Copy both easyblocks of the same name. Stock EasyBuild uses one folder, so one would overwrite the other."""
    original(blocks, reprod_dir)
    for block in blocks:
        classes = [each for each in type(block).__mro__ if each.__module__.startswith("easybuild.easyblocks.")]
        paths = list(dict.fromkeys(map(inspect.getfile, classes)))
        names = list(map(os.path.basename, paths))
        for index, (path, name) in enumerate(zip(paths, names)):
            if names.count(name) > 1:
                folder = Path(path).parent.name if name in names[:index] else ""
                copy_file(path, os.path.join(reprod_dir, "easyblocks", folder, name))
