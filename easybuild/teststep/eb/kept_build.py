"""A kept build: what a compile produced, stored so that a failed test step need not be followed by another compile."""

from __future__ import annotations

import datetime
import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import files_below, tree_digests

FORMAT = 1
START_ANEW = "Compile again without --test-step-resume, which replaces it."
_UNFINISHED = ".unfinished"
_PREFIX_DIGITS = 8
_NAMES_SHOWN = 5

# By kind, such as "patches", the named values that shaped a build.
Inputs = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Manifest:
    created: str
    inputs: Inputs
    # The digest of each file of the installation, by its path there.
    files: Mapping[str, str]


@dataclass(frozen=True)
class KeptBuild:
    path: Path

    @classmethod
    def for_prefix(cls, store: Path, name: str, prefix: str) -> KeptBuild:
        """The one place for an installation prefix. So the builds of one easyconfig replace each other."""
        digits = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:_PREFIX_DIGITS]
        return cls(store / f"{name.replace('/', '-')}-{digits}")

    @property
    def installation(self) -> Path:
        return self.path / "installation"

    @property
    def python(self) -> Path:
        return self.path / "python"

    @property
    def build_output(self) -> Path:
        return self.path / "build-output.txt"

    @property
    def _manifest(self) -> Path:
        return self.path / "build.json"

    @property
    def _unfinished(self) -> KeptBuild:
        return KeptBuild(self.path.with_name(self.path.name + _UNFINISHED))

    def exists(self) -> bool:
        return os.path.isfile(self._manifest)

    def for_other_prefixes(self) -> list[KeptBuild]:
        pattern = glob.escape(self.path.name[:-_PREFIX_DIGITS]) + "[0-9a-f]" * _PREFIX_DIGITS
        return [KeptBuild(path) for path in sorted(self.path.parent.glob(pattern)) if path != self.path]

    @contextmanager
    def replaced(self, inputs: Inputs) -> Iterator[KeptBuild]:
        """Yield an empty build to fill. It takes this one's place only once it is whole."""
        new = self._unfinished
        shutil.rmtree(new.path, ignore_errors=True)
        try:
            new.path.mkdir(parents=True)
            yield new
            created = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
            manifest = Manifest(created, inputs, tree_digests(new.installation))
            new._manifest.write_text(json.dumps({"format": FORMAT, **asdict(manifest)}, indent=1))
            if self.path.exists():
                shutil.rmtree(self.path)
            new.path.rename(self.path)
        finally:
            shutil.rmtree(new.path, ignore_errors=True)

    def remove(self) -> None:
        for path in filter(Path.exists, (self._unfinished.path, self.path)):
            shutil.rmtree(path)

    def check(self, inputs: Inputs) -> None:
        """Refuse a build that was made from other inputs, or whose files are no longer those that were kept."""
        manifest = self._read_manifest()
        if changes := list(_changes(manifest.inputs, inputs)):
            raise InputError(
                f"The build in {self.path} cannot be used, because what shapes it has changed since "
                f"{manifest.created}:\n  " + "\n  ".join(changes) + f"\nUndo that, or start anew: {START_ANEW}"
            )
        try:
            files = tree_digests(self.installation)
        except OSError as error:
            raise InputError(f"The build in {self.path} cannot be read ({error}). {START_ANEW}") from None
        if changed := sorted({name for name, _ in files.items() ^ manifest.files.items()}):
            raise InputError(
                f"{len(changed)} file(s) of the build in {self.path} were changed, added or removed since it was "
                f"kept: {', '.join(changed[:_NAMES_SHOWN])}. Restore them, or start anew: {START_ANEW}"
            )

    def _read_manifest(self) -> Manifest:
        try:
            fields = json.loads(self._manifest.read_text())
            if (number := fields.pop("format")) > FORMAT:
                raise InputError(
                    f"{self._manifest} has format {number}, newer than {FORMAT}. Upgrade easybuild-teststep."
                )
            return Manifest(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self._manifest} is damaged ({error}). {START_ANEW}") from None

    def size_and_date(self) -> str:
        size = sum(os.lstat(path).st_size for path in files_below(self.path))
        amount = f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.1f} MB"
        return f"{amount}, from {datetime.date.fromtimestamp(self.path.stat().st_mtime)}"


def kept_builds(store: Path) -> list[KeptBuild]:
    """All that is in the store, including what a kill left unfinished."""
    pattern = "*-" + "[0-9a-f]" * _PREFIX_DIGITS
    whole = filter(KeptBuild.exists, map(KeptBuild, sorted(store.glob(pattern))))
    return [*whole, *map(KeptBuild, sorted(store.glob(pattern + _UNFINISHED)))]


def _changes(before: Inputs, now: Inputs) -> Iterator[str]:
    for kind in {**before, **now}:
        old, new = before.get(kind, {}), now.get(kind, {})
        for name in {**old, **new}:
            if name not in old or name not in new:
                yield f"{kind}: {name} {'is new' if name in new else 'is gone'}"
            elif old[name] != new[name]:
                yield f"{kind}: {name} was {old[name]}, and is now {new[name]}"
