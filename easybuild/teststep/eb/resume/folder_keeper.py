"""Keeps the build of any easyblock: its folders as a failed test step has left them, and a replay of its steps."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.framework.easyblock import CLEANUP_STEP, FETCH_STEP, SANITYCHECK_STEP, TEST_STEP
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.eb.resume.endings import ending_children_first, has_come_from_tests
from easybuild.teststep.eb.resume.finished_tests import FinishedTests
from easybuild.teststep.eb.resume.folders import Folder, read_folders, write_folders
from easybuild.teststep.eb.resume.inputs import OF_INSTALLATION, BuildInputs
from easybuild.teststep.eb.resume.keeper import REFUSAL, Keeper, remove_builds, replace_method, warning_on_error
from easybuild.teststep.eb.resume.kept_build import KeptBuild
from easybuild.teststep.eb.resume.manifest import COMPILE_AGAIN, Inputs
from easybuild.teststep.eb.resume.pip_installation import PipReuse
from easybuild.teststep.eb.resume.replay import Replay
from easybuild.teststep.eb.resume.side_folder import BuildProgress, SideFolder, TemporaryFiles
from easybuild.teststep.eb.resume.store import list_places
from easybuild.teststep.eb.resume.watching import StepWatcher, list_components
from easybuild.teststep.errors import InputError
from easybuild.tools.config import build_option

if TYPE_CHECKING:
    from easybuild.teststep.packages.examine import Request

_IGNORING = "tests that have finished"


class FolderKeeper(Keeper):
    """Only watches a build that passes. Nothing is written before a test step has failed."""

    def __init__(self, block: Any) -> None:
        super().__init__(block)
        self._started = self._tests_started = time.time_ns()
        # With `buildininstalldir`, the easyblock replaces this path later.
        self._build_folder: str = block.builddir
        self._side = SideFolder(block.builddir)
        self._temporary = TemporaryFiles(block)
        self._inputs = BuildInputs(block)
        self._replay = Replay(block.hooks)
        self.watcher = StepWatcher(block, self._replay, self._watch_part, self._check_prepared, self._note_progress)
        # Why this build cannot be resumed.
        self._problem = ""
        self._resumed: KeptBuild | None = None
        self._folders: list[Folder] = []
        self._is_catching_up = False
        self._pip = PipReuse(self, self.watcher.name)
        self._finished_tests = FinishedTests(block, self._side.results)
        self._run_counts: Counter[str] = Counter()
        # The part that has run a list last, with the variables and the folder of those tests.
        self._list_setting: tuple[str, Mapping[str, str], Path] | None = None

    def start(self) -> None:
        self._resumed = self._find_build_to_resume()
        if self.block.dry_run:
            if self._resumed:
                self.say(f"Nothing is compiled again: the build in {self._resumed.path} would continue at its tests")
            return
        self.watcher.start()
        super().start()
        replace_method(self.block, "remove_module_file", self._remove_module_file)
        self._pip.watch(self.block)

    @property
    def is_replaying(self) -> bool:
        return self._is_catching_up or (self._resumed is not None and not self.is_resumed)

    def _run_step(self, original: Callable[..., Any], step: str, *args: Any, **kwargs: Any) -> Any:
        with refusing(REFUSAL), ending_children_first():
            if self._is_catching_up and step in (SANITYCHECK_STEP, CLEANUP_STEP):
                raise InputError(f"the easyblock has left out steps that the failed build ran, so {COMPILE_AGAIN}")
            result = super()._run_step(original, step, *args, **kwargs)
            if step == FETCH_STEP:
                with self._noting_problem():
                    self._inputs.add_fetched()
                for component in list_components(self.block):
                    self._watch_part(component)
                if self._resumed:
                    self._resume(self._resumed)
            return result

    @contextmanager
    def _noting_problem(self) -> Iterator[None]:
        """An error in recording must not stop a build that may never be resumed."""
        try:
            yield
        except Exception as error:
            if self.is_replaying:
                raise
            self.block.log.info("This build cannot be recorded", exc_info=error)
            self._problem = f"recording it has failed ({type(error).__name__}: {error})"

    def _watch_part(self, part: Any) -> None:
        with self._noting_problem():
            self._inputs.add_easyblock(part)
            self._check_inputs()
        self._pip.watch(part)

    def _check_prepared(self) -> None:
        with self._noting_problem():
            self._inputs.add_prepared()
            self._check_inputs()

    def _note_progress(self) -> None:
        self._tests_started = time.time_ns()
        with self._noting_problem():
            self._temporary.note_files()
        if self._is_catching_up and not self._replay.is_replaying:
            self._arrive()

    def _read_inputs(self) -> Inputs:
        ignoring = {"--ignore-test-failure": f"'{bool(build_option('ignore_test_failure'))}'"}
        return {**self._inputs.read(), _IGNORING: ignoring}

    def _check_inputs(self) -> None:
        if self._resumed and self.is_replaying:
            self._resumed.check(self._read_inputs(), is_partial=True)

    def _resume(self, kept: KeptBuild) -> None:
        """Check the kept build, and restore its folders."""
        manifest = kept.read_manifest()
        if manifest.problem or not manifest.build_folder:
            reason = manifest.problem or "it was compiled with other options, and its build folder was not kept"
            raise InputError(f"the build in {kept.path} cannot be resumed: {reason}. So {COMPILE_AGAIN}")
        self._check_inputs()
        self._folders = read_folders(kept.folders)
        for folder in [each for each in self._folders if each.check(kept.path, manifest.host)]:
            self.say(f"Restoring {folder.path}")
            folder.restore(kept.path)
        try:
            progress = self._side.read()
        except OSError as error:
            raise InputError(f"the files in {self._side.path} cannot be read and unpacked ({error}).") from None
        self._temporary.take_over(progress)
        self._replay.load(progress.work)
        self._finished_tests.load(progress.finished_tests)
        self._pip.reuse(progress.failed, self._side.test_installation)
        self._manifest, self.is_resumed, self._is_catching_up = manifest, True, True
        self.say(
            f"Nothing is compiled again: continuing in {self.block.builddir} at the tests of {progress.failed}. "
            "The steps before them only get their recorded results"
        )

    def _arrive(self) -> None:
        """End the replay."""
        for folder in self._folders:
            if names := folder.list_disturbed():
                raise InputError(
                    f"the easyblock has changed {', '.join(names)} in {folder.path} while it prepared again, so the "
                    f"result could differ from that of a straight build. So {COMPILE_AGAIN}"
                )
        self._finished_tests.restore(self._list_blocks())
        self._is_catching_up = False
        self.block.remove_module_file()

    def _remove_module_file(self, original: Callable[[], None]) -> None:
        """Leave an existing module alone until it is certain that the build can be resumed."""
        if not self.is_replaying:
            original()

    def name_run(self, block: Any, request: Request | None) -> str:
        name = self.watcher.name(block)
        if request:
            self._finished_tests.note_start(name, block.test_step_plan, request.options.output_dir)
            self._list_setting = (name, request.target.environment, request.options.command_folder)
        # One test step may start several runs.
        self._run_counts[name] += 1
        return f"{_digest_name(name)}-{self._run_counts[name]}"

    def _handle_failure(self, step: str, error: BaseException) -> None:
        if self.is_replaying or not self.watcher.is_active or not (step == TEST_STEP or has_come_from_tests(error)):
            # The folders are no longer as they were kept, or never were.
            self._manifest = None
            return
        place, *others = list_places(self.block.cfg)
        earlier, self._manifest = self.kept, None
        with warning_on_error(f"The build cannot be kept in {place.path}", "A resume needs a new compile"):
            self._keep(place, earlier)
            remove_builds(others)
        if self._problem:
            print_warning(f"The build of {self.block.name} cannot be resumed: {self._problem}.")
            self._manifest = None

    def _keep(self, place: KeptBuild, earlier: KeptBuild | None) -> None:
        failed = self.watcher.name(self.watcher.current)
        if changed := self._inputs.find_changed_file():
            self._problem = f"{changed} was changed during the build"
        self._problem = self._problem or self._replay.find_problem()
        if self._problem:
            self._write(place, {}, [], None)
            return
        self._write_side_folder(failed)
        folders = self._record_folders()
        inputs = dict(self._read_inputs())
        has_prefix = any(folder.path == self.block.installdir for folder in folders)
        if not has_prefix:
            del inputs[OF_INSTALLATION]
        if not has_prefix or not build_option("ignore_test_failure"):
            del inputs[_IGNORING]
        is_saving = bool(build_option("test_step_keep_path"))
        has_saved_copy = earlier is not None and earlier.is_saved()
        # The short record comes first, because a batch system may kill `eb` while it saves the folders.
        if not (is_saving and has_saved_copy):
            self._write(place, inputs, folders, earlier)
            earlier = place
        if is_saving:
            self.say(f"Saving the build in {place.path}")
            consequence = "The one that was saved before stays" if has_saved_copy else "It can be resumed on this node"
            with warning_on_error(f"The build cannot be saved in {place.path}", consequence):
                self._write(place, inputs, folders, earlier, is_saving=True)
        self._unstored_runs = [run for run in self._unstored_runs if run.name.startswith(_digest_name(failed))]
        self._store_runs()

    def _list_blocks(self) -> list[Any]:
        return [self.block, *self.block.ext_instances, *list_components(self.block)]

    def _write_side_folder(self, failed: str) -> None:
        blocks = self._list_blocks()
        test_installations = filter(None, (getattr(each, "pypkg_test_installdir", None) for each in blocks))
        temporary = self._temporary
        names = temporary.list_needed(test_installations)
        work, tests = self._replay.dump(failed), self._finished_tests.keep(failed)
        self._side.write(BuildProgress(work, temporary.folder, names, temporary.attributes, failed, tests))
        self._pip.keep(failed, self._side.test_installation)

    def _record_folders(self) -> list[Folder]:
        """Return the build folder, the one beside it, and the prefix if this build has written to it."""
        block, outputs = self.block, {folder.path: folder.outputs for folder in self._folders}
        paths = dict.fromkeys([block.builddir, block.installdir])
        tests_started = max(self._tests_started, self._pip.finished)
        folders = [Folder.record(path, tests_started, outputs.get(path, ())) for path in paths]
        ours = {block.builddir, *outputs}
        folders = [each for each in folders if each.path in ours or each.has_changed_since(self._started)]
        return [*folders, Folder.record(str(self._side.path))]

    def _write(
        self,
        place: KeptBuild,
        inputs: Inputs,
        folders: list[Folder],
        earlier: KeptBuild | None,
        is_saving: bool = False,
    ) -> None:
        details = {"build_folder": self._build_folder, "host": socket.gethostname(), "problem": self._problem}
        with place.replaced(inputs, **details) as new:
            if is_saving:
                folders = [each.save(new.path / f"folder-{number}.tar") for number, each in enumerate(folders, 1)]
            write_folders(new.folders, folders)
            self._write_shell(new)
            if earlier and earlier.runs.is_dir():
                shutil.copytree(earlier.runs, new.runs)
        self._manifest = place.read_manifest()

    def _write_shell(self, kept: KeptBuild) -> None:
        from easybuild.teststep.eb.python_package import prepend_prefix, write_launcher
        from easybuild.teststep.targets.local import Target

        block = self.watcher.current
        variables: Mapping[str, str] = os.environ
        folder = Path(self._replay.folder or self.block.builddir)
        if self._list_setting and self._list_setting[0] == self.watcher.name(block):
            _, variables, folder = self._list_setting
        elif test_installation := getattr(block, "pypkg_test_installdir", None):
            variables = prepend_prefix(variables, test_installation)
        write_launcher(kept.shell, self.block, Target("bash", dict(variables)), folder)

    def _describe_place(self, kept: KeptBuild) -> list[str]:
        where = f"  Where: {self.block.builddir} on {socket.gethostname()}"
        if kept.is_saved():
            return [f"{where}, and saved in {kept.path} ({kept.describe_size_and_date()})"]
        return [f"{where}. Do not edit or remove that folder. --test-step-keep-path would also save it."]

    def _describe_study(self, kept: KeptBuild) -> list[str]:
        return [f"  For a shell in the test step's folder and environment: {shlex.quote(str(kept.shell))}"]

    def finish(self) -> None:
        super().finish()
        with warning_on_error(f"The files in {self._temporary.folder} cannot be removed", "They are no longer needed"):
            self._temporary.give_back(self._is_installed)

    def _clean_up(self) -> None:
        with warning_on_error(f"{self._side.path} cannot be removed", "It is no longer needed"):
            self._side.remove()


def _digest_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]
