"""The verified copy of a kept build, from which a resume makes both the test installation and the real one.

The kept build may be changed or deleted at any moment, so it is read only once.
"""

from __future__ import annotations

import base64
import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from easybuild.teststep.eb.resume.kept_build import KeptBuild, copy_files, list_compiled_files, list_executables
from easybuild.teststep.eb.resume.manifest import COMPILE_AGAIN, Manifest
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import digest_file, digest_tree

_NAMES_SHOWN = 5
_PIP_ARGUMENTS = "%(installopts)s"


class BuildCopy:
    def __init__(self, kept: KeptBuild, manifest: Manifest, build_folder: Path) -> None:
        """Copy the kept build into the build folder, and restore the files that the compile had left there."""
        self._kept = kept
        self._files = dict(manifest.files)
        self._prefix = manifest.made_in
        try:
            self._copy = KeptBuild(Path(tempfile.mkdtemp(prefix="kept-build-", dir=build_folder)))
            self._copy_installation(manifest)
            self._restore_build_files(manifest, build_folder)
        except OSError as error:
            raise InputError(
                f"The build in {kept.path} cannot be copied to {build_folder} ({error}). If it is still whole, "
                f"free some space or correct the permissions, and try again. Otherwise, {COMPILE_AGAIN}"
            ) from None

    def _copy_installation(self, manifest: Manifest) -> None:
        kept, copy = self._kept, self._copy
        # Byte code has no digests and records the path of its source, so it is compiled again.
        copy_files(kept.installation, copy.installation, shutil.ignore_patterns("__pycache__"))
        self._compiled = list_compiled_files(kept.installation) if manifest.compiled is None else manifest.compiled
        self._executables = manifest.executables
        if self._executables is None:
            self._executables = list_executables(copy.installation)
        self._refuse_changes(self._find_changed_files())
        shutil.copyfile(kept.build_output, copy.build_output)
        if manifest.output_digest not in ("", digest_file(copy.build_output)):
            self._refuse_changes([kept.build_output.name])
        self.output = copy.build_output.read_text()
        # `cp` applies this run's umask to these modes.
        executables = {copy.installation / name for name in self._executables}
        for path in (copy.installation, *copy.installation.rglob("*")):
            if not path.is_symlink():
                path.chmod(0o777 if path.is_dir() or path in executables else 0o666)
        paths = (copy.installation / name for name in self._files)
        self._with_prefix = [path for path in paths if self._prefix and _contains(path, self._prefix)]
        # A binary file cannot take a path of another length.
        self.unmovable = [path for path in self._with_prefix if not path.is_symlink() and _contains(path, "\0")]

    def _restore_build_files(self, manifest: Manifest, build_folder: Path) -> None:
        if manifest.build_files:
            copy_files(self._kept.build_files, self._copy.build_files)
            self._refuse_changes(_find_differences(digest_tree(self._copy.build_files), manifest.build_files))
        for name in (*manifest.removed_files, *manifest.build_files):
            (build_folder / name).unlink(missing_ok=True)
        for name in manifest.build_files:
            (build_folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._copy.build_files / name).rename(build_folder / name)

    def _find_changed_files(self) -> list[str]:
        folder = self._copy.installation
        modes = set(list_executables(folder)) ^ set(self._executables or ())
        return sorted({*_find_differences(digest_tree(folder), self._files), *modes})

    def _refuse_changes(self, changed: list[str]) -> None:
        if changed:
            raise InputError(f"{_describe(changed, self._kept.path)}. Restore them, or {COMPILE_AGAIN}")

    def verify(self) -> None:
        """Raise InputError if the copy has changed since it was made."""
        try:
            problem = _describe(changed, self._copy.path) if (changed := self._find_changed_files()) else ""
        except OSError as error:
            problem = f"The copy of the build in {self._copy.path} cannot be read ({error})"
        if problem:
            raise InputError(
                f"{problem}. Nothing was installed or removed. Leave the build folder alone, and try again."
            )

    def prepare_install(self, prefix: str, python: str) -> str:
        """Adapt the copy to a prefix, and return a command that installs it there and ignores further arguments."""
        self._relocate(prefix)
        steps = [["cp", "-R", "-P", f"{self._copy.installation}/.", prefix]]
        # Byte code records the path of its source, and pip names every file from the folder of packages.
        records = (Path(name) for name in self._files if name.endswith(".dist-info/RECORD"))
        folders = (record.parents[1] for record in records)
        packages = next((str(each) for each in folders if each.name.endswith("-packages")), "")
        names = (os.path.relpath(f"/{name}", f"/{packages}") for name in self._compiled if name in self._files)
        if sources := [os.path.join(prefix, packages, name) for name in names]:
            listed = self._copy.path / "sources.txt"
            listed.write_bytes(os.fsencode("\n".join(sources)))
            steps.append([python, "-W", "ignore", "-m", "compileall", "-q", "-f", "-i", str(listed)])
        return shlex.join(["sh", "-c", " && ".join(map(shlex.join, steps)), "install-kept-build"])

    def _relocate(self, prefix: str) -> None:
        """Replace the old prefix in text files and links, and update pip's digests of those files."""
        folder, records = self._copy.installation, {}
        changed = [path for path in self._with_prefix if path not in self.unmovable]
        for path in changed:
            if path.is_symlink():
                target = os.readlink(path).replace(self._prefix, prefix)
                path.unlink()
                path.symlink_to(target)
                self._files[str(path.relative_to(folder))] = f"link to {target}"
            else:
                old = path.read_bytes()
                new = old.replace(os.fsencode(self._prefix), os.fsencode(prefix))
                self._rewrite(path, new)
                records[_format_record_entry(old)] = _format_record_entry(new)
        if records:
            for path in [folder / name for name in self._files if name.endswith(".dist-info/RECORD")]:
                text = path.read_bytes()
                for old, new in records.items():
                    text = text.replace(old, new)
                self._rewrite(path, text)
        self._prefix = prefix

    def _rewrite(self, path: Path, content: bytes) -> None:
        path.write_bytes(content)
        self._files[str(path.relative_to(self._copy.installation))] = hashlib.sha256(content).hexdigest()


def compose_copy_command(block: Any, command: str, compose: Callable[[], str]) -> str:
    """Return the easyblock's install command, from `compose`, with `command` in the place of pip."""
    template = block.install_cmd
    block.install_cmd = f"{command.replace('%', '%%')} {_PIP_ARGUMENTS}{template.partition(_PIP_ARGUMENTS)[2]}"
    try:
        return compose()
    finally:
        block.install_cmd = template


def _find_differences(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return sorted({name for name, _ in one.items() ^ other.items()})


def _describe(changed: list[str], folder: Path) -> str:
    names = ", ".join(changed[:_NAMES_SHOWN])
    return f"{len(changed)} file(s) of the build in {folder} were changed, added or removed since it was kept: {names}"


def _contains(path: Path, text: str) -> bool:
    if path.is_symlink():
        return text in os.readlink(path)
    wanted, tail = os.fsencode(text), b""
    with open(path, "rb") as file:
        while block := file.read(2**22):
            if wanted in tail + block:
                return True
            tail = block[-len(wanted) :]
    return False


def _format_record_entry(content: bytes) -> bytes:
    """Return a file's digest and size as a RECORD file has them."""
    return b"sha256=%s,%d" % (base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"="), len(content))
