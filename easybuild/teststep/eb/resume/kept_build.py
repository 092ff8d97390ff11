"""A kept build: the result of a compile, stored so that a failed test step needs no second compile."""

from __future__ import annotations

import datetime
import glob
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.teststep.eb.resume.manifest import COMPILE_AGAIN, Inputs, Manifest, hide_secrets
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import digest_file, digest_tree, walk_files

_UNFINISHED = ".unfinished"
_REPLACED = "replaced"
_PREFIX_DIGITS = 8

# As shutil.copytree takes it.
Ignore = Callable[[str, list[str]], Iterable[str]]


@dataclass(frozen=True)
class KeptBuild:
    path: Path

    @classmethod
    def for_prefix(cls, store: Path, name: str, prefix: str) -> KeptBuild:
        """Return the place for an installation prefix. Builds of the same easyconfig replace each other there."""
        digits = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:_PREFIX_DIGITS]
        return cls(store / f"{name.replace('/', '-')}-{digits}")

    @property
    def installation(self) -> Path:
        return self.path / "installation"

    @property
    def build_files(self) -> Path:
        return self.path / "build-files"

    @property
    def python(self) -> Path:
        return self.path / "python"

    @property
    def build_output(self) -> Path:
        return self.path / "build-output.txt"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def folders(self) -> Path:
        return self.path / "folders.json.gz"

    @property
    def shell(self) -> Path:
        return self.path / "shell"

    @property
    def _manifest(self) -> Path:
        return self.path / "build.json"

    @property
    def _unfinished(self) -> KeptBuild:
        return KeptBuild(self.path.with_name(self.path.name + _UNFINISHED))

    def exists(self) -> bool:
        return os.path.isfile(self._manifest)

    def is_saved(self) -> bool:
        """Return False if it only describes folders that are elsewhere."""
        return not self.folders.exists() or any(self.path.glob("*.tar"))

    def find_for_other_prefixes(self) -> list[KeptBuild]:
        pattern = glob.escape(self.path.name[:-_PREFIX_DIGITS]) + "[0-9a-f]" * _PREFIX_DIGITS
        return [KeptBuild(path) for path in sorted(self.path.parent.glob(pattern)) if path != self.path]

    @contextmanager
    def replaced(self, inputs: Inputs, **details: Any) -> Iterator[KeptBuild]:
        """Yield a new build to fill, which replaces this one when it is complete. `details` are for the manifest."""
        new = self._unfinished
        shutil.rmtree(new.path, ignore_errors=True)
        try:
            new.path.mkdir(parents=True)
            yield new
            hidden, hashes = hide_secrets(inputs)
            created = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
            Manifest(created, hidden, hashes=hashes, **new._describe_files(), **details).write(new._manifest)
            # Renaming takes no time, so a killed `eb` leaves one of the two builds.
            if self.path.exists():
                self.path.rename(new.path / _REPLACED)
            new.path.rename(self.path)
            shutil.rmtree(self.path / _REPLACED, ignore_errors=True)
        finally:
            shutil.rmtree(new.path, ignore_errors=True)

    def _describe_files(self) -> dict[str, Any]:
        if not self.installation.exists():
            return {"files": {}}
        return {
            "files": digest_tree(self.installation),
            "executables": list_executables(self.installation),
            "compiled": list_compiled_files(self.installation),
            "build_files": digest_tree(self.build_files) if self.build_files.exists() else {},
            "output_digest": digest_file(self.build_output),
        }

    def add_installation(self, prefix: str, output: str, ignore: Ignore | None = None) -> None:
        """Copy a test installation, and store the output of the commands that made it."""
        copy_files(Path(prefix), self.installation, ignore)
        # The source was a private temporary folder, but a colleague may resume the build.
        shutil.copymode(self.path, self.installation)
        self.build_output.write_text(output)

    def add_build_files(self, folder: Path, names: Iterable[str]) -> None:
        for name in names:
            (self.build_files / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, self.build_files / name, follow_symlinks=False)

    def remove(self) -> None:
        for path in filter(os.path.exists, (self._unfinished.path, self.path)):
            shutil.rmtree(path)

    def read_manifest(self) -> Manifest:
        if not self.exists():
            raise InputError(f"The build in {self.path} was deleted after this `eb` had started, so {COMPILE_AGAIN}")
        return Manifest.read(self._manifest)

    def check(self, inputs: Inputs, is_partial: bool = False) -> Manifest:
        """Return the manifest. Refuse a build that was made from other inputs."""
        manifest = self.read_manifest()
        if changes := list(manifest.describe_changes(inputs, is_partial)):
            raise InputError(
                f"The build in {self.path} cannot be used, because its inputs have changed since "
                f"{manifest.created}:\n  " + "\n  ".join(changes) + f"\nUndo that, or {COMPILE_AGAIN}"
            )
        return manifest

    def has_manifest(self, manifest: Manifest) -> bool:
        """Return False if the build with this manifest was deleted or replaced."""
        try:
            return self.read_manifest() == manifest
        except InputError:
            return False

    def describe_size_and_date(self) -> str:
        size = sum(os.lstat(path).st_size for path in walk_files(self.path))
        amount = f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.1f} MB"
        return f"{amount}, from {datetime.date.fromtimestamp(self.path.stat().st_mtime)}"


def list_kept_builds(store: Path) -> list[KeptBuild]:
    """Return all builds in the store, including those that a killed `eb` left unfinished."""
    pattern = "*-" + "[0-9a-f]" * _PREFIX_DIGITS
    whole = filter(KeptBuild.exists, map(KeptBuild, sorted(store.glob(pattern))))
    return [*whole, *map(KeptBuild, sorted(store.glob(pattern + _UNFINISHED)))]


def copy_files(source: Path, target: Path, ignore: Ignore | None = None) -> None:
    try:
        shutil.copytree(source, target, symlinks=True, ignore=ignore)
    except shutil.Error as error:
        # The error lists every file, each with the same cause.
        raise OSError(error.args[0][0][2]) from None


def list_executables(folder: Path) -> list[str]:
    files = (path for path in walk_files(folder) if not path.is_symlink() and path.parent.name != "__pycache__")
    return sorted(str(path.relative_to(folder)) for path in files if path.stat().st_mode & stat.S_IXUSR)


def list_compiled_files(folder: Path) -> list[str]:
    """Return the Python files that have byte code, by their paths in the folder."""
    caches = (path for path in walk_files(folder) if path.parent.name == "__pycache__" and path.suffix == ".pyc")
    sources = (path.parents[1] / re.sub(r"\.[^.]+(\.opt-\d)?\.pyc$", ".py", path.name) for path in caches)
    return sorted({str(path.relative_to(folder)) for path in sources})
