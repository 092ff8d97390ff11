"""Makes the commands that reproduce a run's failures work after `eb` has ended, and on another node.

The tests ran on things that `eb` or the batch system removes: variables of the build, temporary installations, and
the build folder. If the installation continues, its module takes their place. What is still needed is copied.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.teststep.attempt import finish_run
from easybuild.teststep.drivers._commands import LIST_FOLDER
from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.eb.python_package import name_module_target, write_launcher
from easybuild.teststep.eb.resume.kept_build import copy_files
from easybuild.teststep.eb.resume.store import locate_copies
from easybuild.teststep.journal.file import replace_header
from easybuild.teststep.journal.header import GroupEntry, Header
from easybuild.teststep.journal.verdict import FAILED
from easybuild.teststep.packages.examine import Request
from easybuild.teststep.planning.options import Provenance
from easybuild.teststep.processes.clock import INTERRUPTED
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.shell import quote_command
from easybuild.teststep.targets.local import Target, TargetName
from easybuild.teststep.worker.redaction import redact
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.filetools import remove_dir

# For the copies of one run. What does not fit gets a link, which works on this node while the original exists.
_MAX_BYTES = 2 * 2**30
_MAX_FILES = 50_000
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "EBPYTHONPREFIXES")


class Reproduction:
    """Run `request`, and pass the result to `preserve`. Its provenance names a target only if that outlives `eb`."""

    def __init__(self, owner: Any, request: Request) -> None:
        self._owner = owner
        options = request.options
        # The name of the run directory is unique within the build.
        self._folder = _clear_copies(owner) / options.output_dir.name.removeprefix(f"{Path(owner.logfile).stem}-")
        self._command_folder = options.command_folder
        # A build tool's files name their folder, so a copy would be of no use.
        self._is_in_build = options.test_list.tests_build_folder
        if (
            self._is_temporary(options.command_folder)
            and not self._is_temporary(self._folder)
            and not self._is_in_build
        ):
            self._command_folder = self._folder / "work" / options.command_folder.name
        start = (self._command_folder, self._folder / "run")
        self.request = replace(request, options=replace(options, kept_command_start=start))
        self._copies: dict[Path, Path] = {}
        self._linked: list[Path] = []
        self._bytes_left, self._files_left = _MAX_BYTES, _MAX_FILES

    def preserve(self, finished: FinishedRun) -> FinishedRun:
        """Copy what the failures need. Return the run with commands that use the copies, or the module."""
        if finished.write_error:
            return finished
        header, groups = finished.state.header, finished.state.groups
        failures = finished.state.failures()
        are_commands = [self._is_in_build or groups[each.group].has_commands_in(each.file) for each in failures]
        try:
            if any(are_commands):
                self._copy(self.request.options.command_folder, self._command_folder)
                self._write_launcher("run", "env")
                header = replace(header, groups=tuple(map(self._redirect_list_folder, header.groups)))
            header = self._redirect_tests(header, finished, needs_copies=not all(are_commands))
        except OSError as error:
            self._use_temporary_folder(error)
            header = replace(header, groups=tuple(replace(group, commands={}) for group in header.groups))
            with suppress(OSError):
                header = self._redirect_tests(header, finished, needs_copies=not all(are_commands))
        if header is finished.state.header:
            return finished
        with suppress(OSError):  # The reports that follow are on the same disk, and their error is shown.
            replace_header(finished.directory.journal, header)
        finished.state.apply(header)
        return finish_run(finished.state, finished.directory)

    def _use_temporary_folder(self, error: OSError) -> None:
        print_warning(
            f"The files to reproduce the failures cannot be kept in {self._folder} ({error}). A printed command "
            "works only on this node, until the job ends. --test-step-keep-path names another place."
        )
        _remove_copies(self._folder)
        with suppress(OSError):
            self._folder.parents[1].rmdir()
        self._folder, self._copies, self._linked = Path(tempfile.gettempdir(), self._folder.name), {}, []

    def describe(self) -> Iterator[str]:
        if os.path.isdir(self._folder):
            yield f"The commands to reproduce use {self._folder}. Delete it when you are done."
        if self._linked:
            yield f"They also need this node's {', '.join(map(str, self._linked))}: too large to copy."

    def _redirect_list_folder(self, group: GroupEntry) -> GroupEntry:
        """Return the group with commands that use a copy of a temporary list, as `--from-pr` gives one."""
        commands = dict(group.commands)
        for folder in {each.list_folder for each in self.request.options.test_list.groups if each.commands}:
            old, new = (quote_command([f"{LIST_FOLDER}={path}"]) for path in (folder, self._redirect_temporary(folder)))
            commands = {name: line.replace(f" {old} ", f" {new} ") for name, line in commands.items()}
        return replace(group, commands=commands)

    def _redirect_tests(self, header: Header, finished: FinishedRun, needs_copies: bool) -> Header:
        if not header.reproduce:
            return header
        provenance, options = self._choose_provenance(finished, needs_copies), self.request.options
        command = self.request.software.build_command(replace(options, provenance=provenance))
        if needs_copies:
            command = list(map(self._redirect_temporary, command))
        words = tuple(redact(word, options.secrets) for word in command)
        return replace(header, provenance=provenance, reproduce=words)

    def _choose_provenance(self, finished: FinishedRun, needs_copies: bool) -> Provenance:
        provenance = finished.state.header.provenance
        target, tests = provenance.target, provenance.test_dir
        has_stopped = finished.verdict.name == FAILED and not build_option("ignore_test_failure")
        will_install = not has_stopped and finished.state.stopped != INTERRUPTED
        if tests and os.path.isdir(tests) and self._is_temporary(Path(tests)):
            sources = Path(tests)
            if needs_copies:
                tests = str(self._copy(sources, self._folder / "sources" / sources.name))
            elif will_install:
                tests = self._find_archive(sources)
        if will_install:
            target = name_module_target(self._owner)
        elif target is None and needs_copies:
            target = TargetName("python", str(self._write_launcher("python", self.request.target.python)))
        return replace(provenance, target=target, test_dir=tests)

    def _find_archive(self, sources: Path) -> str | None:
        """Return the source file that was unpacked to this folder."""
        owner = self._owner
        for block in (*owner.ext_instances, *(each for _, each in getattr(owner, "comp_instances", ())), owner):
            if block.src and block.cfg["start_dir"] and Path(block.cfg["start_dir"]) == sources:
                return block.src if isinstance(block.src, str) else block.src[0]["path"]
        return None

    def _write_launcher(self, name: str, program: str) -> Path:
        environment = self.request.target.environment
        for variable in _SEARCH_PATHS:
            self._redirect_temporary(environment.get(variable, ""))
        variables = {variable: self._redirect(value) for variable, value in environment.items()}
        return write_launcher(self._folder / name, self._owner, Target(self._redirect(program), variables))

    def _redirect_temporary(self, text: str) -> str:
        """Copy the temporary folders of `eb` that a text names, and return the text for the copies."""
        for name in re.findall(rf"{re.escape(tempfile.gettempdir())}/([^/:]+)", text):
            if (folder := Path(tempfile.gettempdir(), name)).is_dir():
                self._copy(folder, self._folder / "temporary" / name)
        return self._redirect(text)

    def _redirect(self, text: str) -> str:
        if not self._copies:
            return text
        originals = "|".join(re.escape(str(path)) for path in sorted(self._copies, reverse=True))
        return re.sub(rf"({originals})(?![^/:\s])", lambda found: str(self._copies[Path(found[0])]), text)

    def _is_temporary(self, path: Path) -> bool:
        parents = (self._owner.builddir, tempfile.gettempdir())
        return any(path.resolve().is_relative_to(os.path.realpath(parent)) for parent in parents)

    def _copy(self, source: Path, place: Path) -> Path:
        """Copy a folder once, and return the copy. Links at its top are followed: they stand for parts of it."""
        if source == place or source in self._copies or self._is_temporary(place):
            return self._copies.get(source, source)
        place.mkdir(parents=True)
        for entry in sorted(source.glob("*")):
            if not (entry.is_dir() or entry.is_file()):
                continue
            if not self._take_room(entry):
                (place / entry.name).symlink_to(entry.resolve())
                self._linked.append(entry)
            elif entry.is_dir():
                copy_files(entry, place / entry.name)
            else:
                shutil.copy2(entry, place)
        self._copies[source] = place
        return place

    def _take_room(self, entry: Path) -> bool:
        size, count = entry.stat().st_size, 1
        for parent, _, names in os.walk(entry):
            size += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
            count += len(names)
            if count > self._files_left:
                break
        if size > self._bytes_left or count > self._files_left:
            return False
        self._bytes_left -= size
        self._files_left -= count
        return True


@functools.cache
def _clear_copies(owner: Any) -> Path:
    """Remove the copies from the previous build of an easyconfig, once for each build. Return their folder."""
    folder = locate_copies(owner.cfg)
    _remove_copies(folder)
    return folder


def _remove_copies(folder: Path) -> None:
    """Remove a folder, and its parent if that is empty then."""
    with suppress(OSError, EasyBuildError):  # If there is something to copy, that reports the problem.
        remove_dir(str(folder))
        folder.parent.rmdir()
