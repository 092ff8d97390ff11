"""Saves easyconfigs and their wheels: all of them or none, and never over an existing file."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from easybuild.framework.easyconfig.easyconfig import letter_dir_for
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import digest_file
from easybuild.torchtools.authoring.drafting import NewEasyconfig
from easybuild.torchtools.authoring.wheels import Wheel, announce_if_large
from easybuild.torchtools.easyconfigs.stack import Dependency


def get_software_folder(root: Path, name: str) -> Path:
    return root / letter_dir_for(name) / name


def get_easyconfig_path(root: Path, easyconfig: Dependency) -> Path:
    return get_software_folder(root, easyconfig.name) / easyconfig.file


def check_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Move it away, or choose another --output-dir.")


def check_writable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{folder} cannot be written. Choose another --output-dir or --sourcepath.")


def save_all(easyconfigs: Sequence[NewEasyconfig], root: Path, source_path: Path) -> None:
    contents: dict[Path, Path | str] = {}
    for each in easyconfigs:
        for file, wheel in each.sources.items():
            place = get_software_folder(source_path, each.itself.name) / file
            if not os.path.lexists(place):
                contents[place] = wheel.path
            elif not _has_same_content(place, wheel):
                raise InputError(f"{place} exists, and differs from the wheel of that name. Move it away.")
    for each in easyconfigs:
        check_absent(path := get_easyconfig_path(root, each.itself))
        contents[path] = each.text
    with ExitStack() as undo:
        try:
            # The slow copies get hidden names first, so that even a killed command leaves no incomplete file in use.
            staged = {}
            for place, content in contents.items():
                staged[place] = _stage(place, content, undo)
            for place, temporary in staged.items():
                place.touch(exist_ok=False)
                undo.callback(_remove, place.unlink)
                temporary.replace(place)
        except OSError as error:
            raise InputError(
                f"{place} cannot be written ({error.strerror or error}), so nothing was saved. "
                "Fix that, or choose another --output-dir or --sourcepath."
            ) from None
        undo.pop_all()


def _has_same_content(place: Path, wheel: Wheel) -> bool:
    if not place.is_file() or place.stat().st_size != wheel.path.stat().st_size:
        return False
    if place.samefile(wheel.path):
        return True
    announce_if_large("Comparing the existing", place)
    return digest_file(place) == wheel.digest


def _stage(place: Path, content: Path | str, undo: ExitStack) -> Path:
    for folder in reversed(place.parents):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(_remove, folder.rmdir)
    temporary = place.with_name(f".{secrets.token_hex(6)}.tmp")
    undo.callback(_remove, temporary.unlink)
    if isinstance(content, Path):
        announce_if_large("Saving", content)
        shutil.copyfile(content, temporary)
    else:
        temporary.write_text(content, encoding="utf-8")
    return temporary


def _remove(action: Callable[[], None]) -> None:
    with suppress(OSError):
        action()
