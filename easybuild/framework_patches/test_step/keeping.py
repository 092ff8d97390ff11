"""Gives each installation a keeper, which keeps its build if a test step fails, and resumes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework_patches import checkpoints, seams
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.state import STATE
from easybuild.framework_patches.test_step.resuming import list_non_building_options
from easybuild.tools.config import build_option


def apply() -> None:
    EasyBlock.make_keeper = lambda _block: None
    wrap("EasyBlock.gen_builddir", _use_kept_build_folder, seams.RESUME)
    wrap("ExtensionEasyBlock.install_extension", _unpack_extension)
    checkpoints.add(checkpoints.BEFORE_INSTALLATION, seams.RESUME, _start)
    checkpoints.add(checkpoints.AFTER_COMMAND, seams.RESUME, _note_output)
    checkpoints.add(checkpoints.AFTER_INSTALLATION, seams.RESUME, _finish)


def _find_keeper() -> Any:
    return STATE.builds[-1].keeper if STATE.builds else None


def _start(block: EasyBlock) -> None:
    from easybuild.teststep.eb.resume.folder_keeper import FolderKeeper

    if not list_non_building_options() and not block.cfg["module_only"] and not block.cfg["skip"]:
        keeper = STATE.builds[-1].keeper = block.make_keeper() or FolderKeeper(block)
        keeper.start()


def _finish(block: EasyBlock) -> None:
    if (keeper := _find_keeper()) and keeper.block is block:
        keeper.finish()


def _note_output(output: str) -> None:
    if keeper := _find_keeper():
        keeper.last_output = output


def _use_kept_build_folder(original: Callable[..., None], block: EasyBlock) -> None:
    """Resume in the folder of the failed build, whatever --buildpath says now. The build files name that folder."""
    original(block)
    if build_option("test_step_resume"):
        from easybuild.teststep.eb.resume.store import TO_RESUME, locate_kept_build

        if (place := locate_kept_build(block.cfg)) in TO_RESUME and place.exists():
            block.builddir = place.read_manifest().build_folder or block.builddir


def _unpack_extension(original: Callable[..., Any], extension: Any, *args: Any, **kwargs: Any) -> Any:
    """Let a resume leave out the unpacking and patching of the extension whose tests have failed."""
    watcher = getattr(_find_keeper(), "watcher", None)
    if watcher is None or extension.dry_run:
        return original(extension, *args, **kwargs)
    return watcher.run_in_extension(extension, "unpacking", original, extension, *args, **kwargs)
