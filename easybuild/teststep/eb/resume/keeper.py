"""The life of a kept build during one installation: finding it, storing test results, reporting it, removing it.

A subclass decides what holds the compiled files, and when they are kept.
"""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from easybuild.framework.easyblock import MODULE_STEP, StopException
from easybuild.teststep.eb.printing import print_msg, print_warning
from easybuild.teststep.eb.resume.kept_build import KeptBuild
from easybuild.teststep.eb.resume.manifest import Manifest
from easybuild.teststep.eb.resume.store import TO_RESUME, list_places, locate_kept_build
from easybuild.teststep.errors import InputError
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option

# Every installation has a keeper, but few run a list: the engine is imported where it is used.
if TYPE_CHECKING:
    from easybuild.teststep.journal.earlier_runs import EarlierRuns
    from easybuild.teststep.journal.identity import Conditions
    from easybuild.teststep.packages.examine import Request

REFUSAL = "--test-step-resume: "


class Run(NamedTuple):
    # Tells the runs of one build apart, and is the same in each attempt.
    name: str
    directory: Path
    collect_conditions: Callable[[], Conditions]


class Keeper:
    # For the message about a kept build: what else than the mode and the list may change.
    _OTHER_CHANGES = "the known failures and the test options"

    def __init__(self, block: Any) -> None:
        self.block = block
        self.is_resumed = False
        # The output of the latest shell command.
        self.last_output = ""
        # The manifest of this installation's kept build, once there is one.
        self._manifest: Manifest | None = None
        self._unstored_runs: list[Run] = []
        self._is_installed = False

    def start(self) -> None:
        """Call this before the first step."""
        replace_method(self.block, "run_step", self._run_step)

    @property
    def kept(self) -> KeptBuild | None:
        """This installation's kept build, unless it was deleted or replaced in the meantime."""
        if self._manifest is None:
            return None
        place = locate_kept_build(self.block.cfg)
        return place if place.has_manifest(self._manifest) else None

    @property
    def is_replaying(self) -> bool:
        """True until a resume has reached the test step that failed."""
        return False

    def _find_build_to_resume(self) -> KeptBuild | None:
        if not build_option("test_step_resume"):
            return None
        place = locate_kept_build(self.block.cfg)
        if place in TO_RESUME or place.exists():
            return place
        self.say(f"No build of {self.block.full_mod_name} is kept, so it is compiled")
        return None

    def _run_step(self, original: Callable[..., Any], step: str, *args: Any, **kwargs: Any) -> Any:
        try:
            result = original(step, *args, **kwargs)
        except StopException:
            self._describe_kept_build()
            raise
        except BaseException as error:
            self._is_installed = False
            self._handle_failure(step, error)
            self._describe_kept_build()
            raise
        self._is_installed |= step == MODULE_STEP
        return result

    def _handle_failure(self, step: str, error: BaseException) -> None:
        """Called while `eb` still has the prefix locked, unless a signal has come."""
        raise NotImplementedError

    def finish(self) -> None:
        """Call this after the last step. Remove the kept build if it is installed."""
        block = self.block
        if self._is_installed and not block.dry_run and not block.cfg["stop"]:
            self._clean_up()
            # A build that has replaced ours belongs to another `eb`.
            if self._manifest is None or self.kept or not locate_kept_build(block.cfg).exists():
                remove_builds(list_places(block.cfg))

    def _clean_up(self) -> None:
        """Remove what was needed only until the installation was complete."""
        raise NotImplementedError

    def name_run(self, block: Any, request: Request | None) -> str:
        return ""

    @contextmanager
    def keeping_results(self, run: Run) -> Iterator[tuple[EarlierRuns | None, Conditions]]:
        """Yield the earlier runs of a resumed build, and this run's conditions. Store this run however it ends."""
        run = run._replace(collect_conditions=functools.cache(run.collect_conditions))
        kept = self.kept
        conditions = run.collect_conditions() if kept else {}
        runs = _open_runs(kept, run.name) if kept and self.is_resumed else None
        if runs and (change := runs.describe_change(conditions)):
            self.say(f"All tests run again, because {change}")
        try:
            yield runs, conditions
        finally:
            self._add_run(run)

    def _add_run(self, run: Run) -> None:
        self._unstored_runs.append(run)

    def _store_runs(self) -> None:
        kept, runs, self._unstored_runs = self.kept, self._unstored_runs, []
        for run in runs:
            if kept and run.directory.is_dir():
                with warning_on_error(f"The results cannot be kept in {kept.runs}", "Their tests will run again"):
                    _open_runs(kept, run.name).add(run.directory, run.collect_conditions())

    def _describe_kept_build(self) -> None:
        kept = self.kept
        if kept is None or self.is_replaying:
            return
        lines = [
            f"The build of {self.block.name} is kept, and need not be compiled again.",
            *self._describe_place(kept),
        ]
        if reports := list(kept.runs.glob("**/report.html")):
            lines.append(f"  Results: {max(reports, key=lambda path: path.stat().st_mtime_ns)}")
        lines += [
            *self._describe_study(kept),
            "  To continue: repeat this eb command with --test-step-resume. You may add --ignore-test-failure, and",
            f"    change the mode, the test list, {self._OTHER_CHANGES}.",
            f"  To delete it: rm -r {shlex.quote(str(kept.path))}",
        ]
        self.say("\n".join(lines))

    def _describe_place(self, kept: KeptBuild) -> list[str]:
        return [f"  Where: {kept.path} ({kept.describe_size_and_date()})"]

    def _describe_study(self, kept: KeptBuild) -> list[str]:
        """Return the lines that say how to examine the failure."""
        raise NotImplementedError

    def say(self, text: str) -> None:
        print_msg(text, log=self.block.log, silent=build_option("silent"))


def _open_runs(kept: KeptBuild, name: str) -> EarlierRuns:
    from easybuild.teststep.journal.earlier_runs import EarlierRuns

    return EarlierRuns(kept.runs / name)


def replace_method(block: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Wrap a method on one instance, whichever class has it. `wrapper` gets the original before the arguments."""
    original = getattr(block, name)
    setattr(block, name, functools.wraps(original)(functools.partial(wrapper, original)))


def remove_builds(places: Sequence[KeptBuild]) -> None:
    for place in places:
        with warning_on_error(f"{place.path} cannot be removed", "It is no longer needed"):
            place.remove()


@contextmanager
def warning_on_error(problem: str, consequence: str) -> Iterator[None]:
    """Turn an error into a warning. A full disk must neither stop the tests nor hide their failure."""
    try:
        yield
    except (OSError, InputError, EasyBuildError) as error:
        print_warning(f"{problem} ({error}). {consequence}. --test-step-keep-path names another place for builds.")
