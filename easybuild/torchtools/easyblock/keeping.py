"""Keeps what the easyblock has compiled until it is installed, and takes it up again for --test-step-resume."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.kept_build import Inputs, KeptBuild
from easybuild.teststep.eb.python_package import package_folders, write_launcher
from easybuild.teststep.eb.store import place_for
from easybuild.teststep.journal.earlier_runs import EarlierRuns
from easybuild.teststep.journal.identity import Conditions
from easybuild.teststep.targets.local import Target
from easybuild.tools.build_log import print_msg, print_warning
from easybuild.tools.config import build_option
from easybuild.torchtools.easyblock.build_inputs import build_inputs
from easybuild.torchtools.suites import archive


class BuildKeeper:
    """Keeps the build of one installation.

    The test installation is copied before the first test runs, because a job that is killed gets no chance later.
    """

    def __init__(self, block: Any) -> None:
        self.block = block
        # The kept copy of this installation's build, once there is one.
        self.kept: KeptBuild | None = None
        self.is_resumed = False
        self.is_installed = False
        self._inputs: Inputs | None = None

    @property
    def applies(self) -> bool:
        block = self.block
        # Extensions and components have no steps of their own that could be taken up again.
        return block.current_step is not None and not block.is_extension and bool(block.keeps_build(block.cfg))

    @property
    def runs(self) -> EarlierRuns | None:
        return EarlierRuns(self.kept.path / "runs") if self.kept else None

    def before_building(self) -> None:
        """Note what shapes the build. With --test-step-resume, take the kept one if all that is still the same."""
        block = self.block
        if not self.applies:
            return
        self._inputs = None if block.dry_run else build_inputs(block)
        if not build_option("test_step_resume"):
            return
        kept = place_for(block.cfg)
        if not kept.exists():
            self._say(f"No build of {block.full_mod_name} is kept, so it is compiled")
            return
        if self._inputs is not None:
            with refusing("--test-step-resume: "):
                kept.check(self._inputs)
        self.kept, self.is_resumed = kept, True
        block.cfg.template_values["python"] = block.python_cmd  # As the stock build step does.
        # The sanity check searches this for downloads.
        block.install_cmd_output += kept.build_output.read_text()
        self._say(f"Nothing is compiled: using the build in {kept.path}")

    def install_command(self, prefix: str) -> str:
        """The command that takes the place of pip's. Byte code stays valid only with the times of its sources."""
        source = f"{self.kept and self.kept.installation}/."
        return shlex.join(["cp", "-R", "-P", "--preserve=timestamps", source, prefix])

    def keep(self, test_installation: str) -> None:
        block = self.block
        if self._inputs is None or self.is_resumed:
            return
        place = place_for(block.cfg)
        with _warning_on_error(f"The build cannot be kept in {place.path}", "A failed test will cost the compile"):
            with place.replaced(self._inputs) as new:
                _copy_tree(test_installation, new.installation)
                # That was a private temporary folder, and a colleague may be the one to go on.
                shutil.copymode(new.path, new.installation)
                archive.keep_tests(Path(block.start_dir), new.installation / archive.KEPT_TESTS)
                new.build_output.write_text(block.install_cmd_output)
                variables = _pointing_to(place, new, os.environ, test_installation)
                write_launcher(new.python, block, Target(block.python_cmd, variables))
            self.kept = place
            self._say(f"Until it is installed, the build is kept in {place.path}, for --test-step-resume")

    def launcher(self, target: Target) -> Path | None:
        """A Python that has the kept build in place of the test installation, and is otherwise the target's."""
        if self.kept is not None:
            with suppress(OSError):
                variables = _pointing_to(self.kept, self.kept, target.environment, self.block.pypkg_test_installdir)
                return write_launcher(self.kept.python, self.block, Target(target.python, variables))
        return None

    def add_run(self, run: Path, conditions: Conditions) -> None:
        if self.runs is not None and run.is_dir():
            with _warning_on_error(f"The results cannot be kept in {self.runs.folder}", "Their tests will run again"):
                self.runs.add(run, conditions)

    @contextmanager
    def until_installed(self) -> Iterator[None]:
        """Surround all steps. Afterwards the kept build is either gone, or the user knows of it."""
        try:
            yield
        except BaseException:
            self._explain()
            raise
        if not self.is_installed or self.block.cfg["stop"]:
            self._explain()
        elif not self.block.dry_run and self.applies:
            place = place_for(self.block.cfg)
            with _warning_on_error(f"{place.path} cannot be removed", "It is no longer needed"):
                place.remove()

    def _explain(self) -> None:
        if self.kept is None or self.block.dry_run or not self.kept.exists():
            return
        kept, run = self.kept, self.runs and self.runs.latest()
        test = shlex.join(["eb-pytorch", "run-test-suite", "--python", str(kept.python), "--only", "TEST"])
        lines = [
            f"The build of {self.block.name} is kept, and need not be compiled again.",
            f"  Where: {kept.path} ({kept.size_and_date()})",
            *([f"  Results: {run / 'report.html'}"] if run and (run / "report.html").exists() else []),
            f"  To study it: {shlex.quote(str(kept.python))} is its Python, and one test runs with",
            f"    {test}",
            "  To go on: repeat this eb command with --test-step-resume. The mode, the test list, excluded_tests and",
            "    max_failed_tests may change, and --ignore-test-failure may be added.",
            f"  To give it up: rm -r {shlex.quote(str(kept.path))}",
        ]
        self._say("\n".join(lines))

    def _say(self, text: str) -> None:
        print_msg(text, log=self.block.log, silent=build_option("silent"))


def _pointing_to(
    place: KeptBuild, content: KeptBuild, environment: Mapping[str, str], test_installation: str
) -> dict[str, str]:
    """The environment for the build in `place`, whose files are in `content` for now."""
    found = package_folders(content.installation)
    packages = [str(place.installation / folder.relative_to(content.installation)) for folder in found]
    moved = {name: value.replace(test_installation, str(place.installation)) for name, value in environment.items()}
    search_path = dict.fromkeys(filter(None, [*packages, *moved.get("PYTHONPATH", "").split(os.pathsep)]))
    return {**moved, "PYTHONPATH": os.pathsep.join(search_path)}


def _copy_tree(source: str, target: Path) -> None:
    try:
        shutil.copytree(source, target, symlinks=True)
    except shutil.Error as error:
        # It lists every file, all with the same cause.
        raise OSError(error.args[0][0][2]) from None


@contextmanager
def _warning_on_error(problem: str, consequence: str) -> Iterator[None]:
    """Turn an OSError into a warning. A full disk must neither stop the tests nor take the place of their failure."""
    try:
        yield
    except OSError as error:
        print_warning(f"{problem} ({error}). {consequence}. --test-step-keep-path names another place for builds.")
