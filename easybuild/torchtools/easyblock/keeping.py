"""Keeps PyTorch's build as its test installation, which is a small part of its build folder."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from easybuild.framework.easyconfig.easyconfig import resolve_template
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.eb.python_package import find_package_folders, write_launcher
from easybuild.teststep.eb.resume.build_copy import BuildCopy, compose_copy_command
from easybuild.teststep.eb.resume.build_files import BuildFiles
from easybuild.teststep.eb.resume.keeper import REFUSAL, Keeper, Run, remove_builds, warning_on_error
from easybuild.teststep.eb.resume.kept_build import KeptBuild
from easybuild.teststep.eb.resume.manifest import Inputs, collect_secrets
from easybuild.teststep.eb.resume.old_installation import OldInstallation
from easybuild.teststep.eb.resume.store import list_places
from easybuild.teststep.targets.local import Target
from easybuild.teststep.worker.redaction import redact
from easybuild.tools.build_log import EasyBuildError
from easybuild.torchtools.easyblock.build_inputs import collect_build_inputs
from easybuild.torchtools.suites import archive

# The parameters with commands that run after the compile, and may need what it left in the build folder.
_LATER_COMMANDS = ("pretestopts", "preinstallopts", "installopts", "postinstallcmds")


class InstallationKeeper(Keeper):
    """Copies the test installation before the first test runs, because a job that is killed gets no chance later.

    A resume needs no build folder: it unpacks, patches and configures again, and leaves out only the compile.
    """

    _OTHER_CHANGES = "excluded_tests and max_failed_tests"

    def __init__(self, block: Any) -> None:
        super().__init__(block)
        # The inputs and files of a compile, and the copy that a resume installs. A dry run has none of them.
        self._inputs: Inputs = {}
        self._files: BuildFiles | None = None
        self._copy: BuildCopy | None = None
        self._old: OldInstallation | None = None

    def before_building(self) -> None:
        """Record the inputs of the build. With --test-step-resume, use the kept build if they are unchanged."""
        block = self.block
        if kept := self._find_build_to_resume():
            self._resume(kept)
            return
        if not block.dry_run:
            values = [block.cfg.get_ref(name) for name in _LATER_COMMANDS]
            commands = map(str, resolve_template(values, block.cfg.template_values, expect_resolved=False))
            self._files = BuildFiles(Path(block.builddir), Path(block.start_dir), [*commands, *archive.KEPT])
            self._inputs = collect_build_inputs(block)

    def after_building(self) -> None:
        if self._files:
            self._files.note_changes()

    def _resume(self, kept: KeptBuild) -> None:
        block = self.block
        if not block.dry_run:
            with refusing(REFUSAL):
                manifest = kept.check(collect_build_inputs(block))
                self._copy = BuildCopy(kept, manifest, Path(block.builddir))
            self._manifest = manifest
            # The sanity check searches this output for downloads.
            block.install_cmd_output += self._copy.output
            if names := ", ".join(path.name for path in self._copy.unmovable):
                print_warning(
                    f"These binary files record the temporary prefix {manifest.made_in}, and keep it: {names}"
                )
        self.is_resumed = True
        block.cfg.template_values["python"] = block.python_cmd  # As the stock build step does.
        self.say(f"Nothing is compiled: using the build in {kept.path}")

    def install_command(self, prefix: str, compose: Callable[[], str]) -> str:
        """Return the command that installs to a prefix. `compose` returns the stock one."""
        block = self.block
        is_for_tests = prefix == block.pypkg_test_installdir
        if is_for_tests and self._files:
            self._files.ignore_changes()
        if not self.is_resumed:
            return compose()
        command = self._copy.prepare_install(prefix, block.python_cmd) if self._copy else "install-kept-build"
        if is_for_tests:
            # `preinstallopts` has run for this installation already, and may write to the real prefix.
            return command
        return compose_copy_command(block, command, compose)

    def keep(self, test_installation: str) -> None:
        block = self.block
        if self._files is None:
            return
        place, *others = list_places(block.cfg)
        with warning_on_error(f"The build cannot be kept in {place.path}", "A failed test will cost the compile"):
            # The stock step drops the output of pip, but a resume has to check it.
            output = redact(block.install_cmd_output + self.last_output, collect_secrets(self._inputs))
            written, removed = self._files.changes()
            with place.replaced(self._inputs, made_in=test_installation, removed_files=removed) as new:
                new.add_installation(test_installation, output)
                new.add_build_files(self._files.folder, written)
                archive.keep_tests(Path(block.start_dir), new.installation / archive.KEPT_TESTS)
                variables = _redirect_environment(place, new, os.environ, test_installation)
                write_launcher(new.python, block, Target(block.python_cmd, variables))
            self._manifest = place.read_manifest()
            self.say(f"Until it is installed, the build is kept in {place.path}, for --test-step-resume")
            remove_builds(others)

    def launcher(self, target: Target) -> Path | None:
        """Write a script that starts the target's Python with the kept build. Return its path, or None."""
        if kept := self.kept:
            with suppress(OSError):
                variables = _redirect_environment(kept, kept, target.environment, self.block.pypkg_test_installdir)
                return write_launcher(kept.python, self.block, Target(target.python, variables))
        return None

    def _add_run(self, run: Run) -> None:
        super()._add_run(run)
        self._store_runs()

    def before_installing(self) -> None:
        """Verify what a resume is about to install, and only then set the existing installation aside."""
        block = self.block
        if self._copy is None:
            return
        with refusing(REFUSAL):
            self._copy.verify()
        # Otherwise EasyBuild itself keeps the old files.
        if block.cfg["cleanupoldinstall"] and not block.cfg["keeppreviousinstall"]:
            self._old = self._locate_old_installation()
            try:
                self._old.set_aside()
            except OSError as error:
                print_warning(f"{block.installdir} cannot be set aside ({error}), so it is replaced without a backup.")

    def _locate_old_installation(self) -> OldInstallation:
        return OldInstallation(Path(self.block.installdir), Path(self.block.mod_filepath))

    def _handle_failure(self, step: str, error: BaseException) -> None:
        old, self._old = self._old, None
        try:
            if old and old.restore():
                self.say(f"The existing installation in {self.block.installdir} and its module were put back")
        except (OSError, EasyBuildError) as problem:
            print_warning(f"The old installation cannot be put back from {old and old.saved_prefix}: {problem}")

    def _clean_up(self) -> None:
        try:
            self._locate_old_installation().discard()
        except (OSError, EasyBuildError) as error:
            print_warning(f"The old installation is no longer needed, but cannot be removed: {error}")

    def _describe_study(self, kept: KeptBuild) -> list[str]:
        test = shlex.join(["eb-pytorch", "run-test-suite", "--python", str(kept.python), "--only", "TEST"])
        return [f"  To study it: {shlex.quote(str(kept.python))} is its Python, and one test runs with", f"    {test}"]


def _redirect_environment(
    place: KeptBuild, content: KeptBuild, environment: Mapping[str, str], test_installation: str
) -> dict[str, str]:
    """Return the environment for the build in `place`, whose files are in `content` for now."""
    found = find_package_folders(content.installation)
    packages = [str(place.installation / folder.relative_to(content.installation)) for folder in found]
    moved = {name: value.replace(test_installation, str(place.installation)) for name, value in environment.items()}
    search_path = dict.fromkeys(filter(None, [*packages, *moved.get("PYTHONPATH", "").split(os.pathsep)]))
    return {**moved, "PYTHONPATH": os.pathsep.join(search_path)}
