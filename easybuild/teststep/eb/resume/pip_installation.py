"""The test installation of a Python package. pip has compiled for it, and would compile again for each prefix."""

from __future__ import annotations

import functools
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from easybuild.teststep.eb.easyblocks import is_kind_of
from easybuild.teststep.eb.resume.build_copy import BuildCopy, compose_copy_command
from easybuild.teststep.eb.resume.folders import Stamp, is_compiled, list_files
from easybuild.teststep.eb.resume.keeper import Keeper, replace_method
from easybuild.teststep.eb.resume.kept_build import KeptBuild


class _Installation(NamedTuple):
    """What pip has made, before the first test."""

    prefix: str
    files: Mapping[str, Stamp]
    output: str


class PipReuse:
    """Keeps the test installation of the package whose tests fail. A resume installs that instead of running pip."""

    def __init__(self, keeper: Keeper, name: Callable[[Any], str]) -> None:
        self._keeper, self._name = keeper, name
        # Each has at most one entry, by the name of its package.
        self._latest: dict[str, _Installation] = {}
        self._copies: dict[str, BuildCopy] = {}
        # When pip has finished the latest test installation.
        self.finished = 0

    def watch(self, block: Any) -> None:
        if is_kind_of(type(block), "PythonPackage"):
            for name, wrapper in (
                ("py_post_install_shenanigans", self._note_installation),
                ("compose_install_command", self._compose_command),
            ):
                if hasattr(block, name):
                    replace_method(block, name, functools.partial(wrapper, block))

    def _note_installation(self, block: Any, original: Callable[[str], None], prefix: str) -> None:
        """No other method is called between the creation of the test installation and the first test."""
        if prefix == block.pypkg_test_installdir and block.using_pip_install() and not block.cfg["use_pip_editable"]:
            self._latest = {self._name(block): _Installation(prefix, list_files(prefix), self._keeper.last_output)}
        original(prefix)
        self.finished = time.time_ns()

    def keep(self, name: str, place: KeptBuild) -> None:
        """Keep the files, unless tests have changed them, or pip has compiled nothing."""
        if name in self._copies:
            return  # It is there from the first attempt.
        place.remove()
        if name not in self._latest:
            return
        prefix, files, output = self._latest[name]
        now = list_files(prefix)
        is_unchanged = all(now.get(file) == stamp for file, stamp in files.items())
        if is_unchanged and any(is_compiled(Path(prefix, file)) for file in files):
            made = {str(Path(prefix, each)) for file in files for each in (Path(file), *Path(file).parents)}
            with place.replaced({}, made_in=prefix) as new:
                new.add_installation(prefix, output, functools.partial(_list_later_entries, made))

    def reuse(self, name: str, kept: KeptBuild) -> None:
        if not kept.exists():
            return
        copy = BuildCopy(kept, kept.read_manifest(), Path(tempfile.gettempdir()))
        if copy.unmovable:
            self._keeper.say(f"pip has to compile {name} again: {copy.unmovable[0].name} records its prefix")
        else:
            self._copies = {name: copy}

    def _compose_command(self, block: Any, original: Callable[..., str], prefix: str, *args: Any, **kwargs: Any) -> str:
        compose = functools.partial(original, prefix, *args, **kwargs)
        copy = self._copies.get(self._name(block))
        if copy is None:
            return compose()
        command = copy.prepare_install(prefix, block.python_cmd)
        if prefix != block.installdir:
            # `preinstallopts` has run for the test installation already, and may write to the real prefix.
            return command
        block.install_cmd_output += copy.output  # The sanity check searches this for downloads.
        return compose_copy_command(block, command, compose)


def _list_later_entries(made: set[str], folder: str, names: list[str]) -> list[str]:
    """Return the entries that pip did not make. Byte code stays, since it shows what has to be compiled again."""
    paths = (Path(folder, name) for name in names)
    return [path.name for path in paths if str(path) not in made and "__pycache__" not in path.parts[-2:]]
