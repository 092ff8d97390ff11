"""The ways to a finished run: running the tests, adopting another runner's results, and merging."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.errors import InputError, StorageError
from easybuild.teststep.execution.clock import Clock
from easybuild.teststep.execution.launcher import Launcher
from easybuild.teststep.execution.outcomes import final_result
from easybuild.teststep.execution.rounds import Rounds
from easybuild.teststep.execution.session import Session
from easybuild.teststep.execution.supervisor import Supervisor, Timeouts
from easybuild.teststep.journal import results
from easybuild.teststep.journal.earlier_runs import EarlierPass
from easybuild.teststep.journal.file import Journal, read_journal
from easybuild.teststep.journal.foreign import ForeignRun, write_foreign
from easybuild.teststep.journal.header import BROKEN_INSTALLATION, Aspect, Attempt, Header, planned_header
from easybuild.teststep.journal.history import History, default_history, load_timings
from easybuild.teststep.journal.merge import Runs, write_merged
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import AT_IMPORT, Result
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import judge
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.reports.plan import Preview, announcement
from easybuild.teststep.reports.progress import Progress, RunProgress
from easybuild.teststep.reports.write import write_reports
from easybuild.teststep.request import NEW, RESUME, Installation, Options, ReproduceOptions

# What must not change when a run goes on, each with its name in a refusal.
_SHARD = "shard, or the timings that it was dealt by,"
_FIXED = {
    Aspect.INSTALLATION: "installation",
    Aspect.TEST_LIST: "test list",
    **dict.fromkeys((Aspect.SHARD_NUMBER, Aspect.SHARD_COUNT, Aspect.SHARD_ASSIGNMENT), _SHARD),
    Aspect.FILES: "choice of test files",
}


def check_output_dir(options: Options) -> None:
    """Refuse an unusable run directory, before the target is even looked at."""
    directory = RunDirectory(options.output_dir)
    directory.check_writable()
    if options.attempt != NEW and not directory.journal.is_file():
        raise InputError(
            f"{directory.path} holds no run to go on with. Give that run's --output-dir, or drop --{options.attempt}."
        )


def run(
    session: Session,
    options: Options,
    installation: Installation,
    progress: Progress,
    timeouts: Timeouts | None = None,
    earlier_passes: Mapping[str, EarlierPass] | None = None,
) -> FinishedRun:
    """Run the list. The tests of `earlier_passes`, by their id, are not run again."""
    history = history_of(options, installation)
    plan = Plan(options, installation, load_timings(history, installation.software))
    directory, header, clock = RunDirectory(options.output_dir), planned_header(plan), session.clock
    with directory.locked():
        session.share(directory.path)  # The workers write their logs there.
        if options.attempt == NEW or not _continues(read_journal(directory.journal).header, header, options):
            aside = directory.set_earlier_run_aside(file for group in header.groups for file in group.files)
            if aside:
                progress.say(f"The files of an earlier run were moved to {aside}")
        with closing(Journal(directory.journal)) as journal:
            state = journal.state
            clock.earlier_seconds = state.seconds
            supervisor = _supervisor(session, plan, journal, directory.path, timeouts or Timeouts())
            try:
                _begin(journal, plan, header, clock)
                journal.warn(history.warnings)
                if not installation.broken:
                    progress.say(announcement(plan, state))
                    for warning in installation.warnings:
                        progress.say(f"WARNING: {warning}")
                    Rounds(plan, journal, clock, supervisor, RunProgress(progress, state), earlier_passes or {}).run()
                # A shard leaves the history alone, or the shards that start later would be given other tests.
                if not options.shard:
                    history.add(state.timings())
                journal.warn(history.warnings)
                journal.write("end", stopped=supervisor.stop_reason, at=round(clock.now, 2))
            except StorageError as error:
                if not state.has_begun:
                    raise InputError(f"{error}. Free some space, or choose another --output-dir.") from None
                state.stopped = "disk full"
                state.warnings.append(f"{error}; free some space, then go on with --resume")
            finally:
                progress.clear()
        return finish(state, directory, installation.reproduce_options)


def preview(session: Session, options: Options, installation: Installation, progress: Progress) -> Preview:
    """List and plan, but run nothing and write nothing."""
    plan = Plan(options, installation, load_timings(history_of(options, installation), installation.software))
    journal = Journal()
    _begin(journal, plan, planned_header(plan), session.clock)
    if not installation.broken:
        supervisor = _supervisor(session, plan, journal, session.scratch, Timeouts())
        rounds = Rounds(plan, journal, session.clock, supervisor, RunProgress(progress, journal.state), {})
        rounds.list_tests(list(plan.groups))
    progress.clear()
    return Preview(plan.with_startups(journal.state.startups()), journal.state)


def adopt(options: Options, installation: Installation, foreign: ForeignRun) -> FinishedRun:
    """Give the results of another runner a run directory of ours."""
    directory = RunDirectory(options.output_dir)
    with directory.locked(), closing(Journal(directory.journal)) as journal:
        write_foreign(journal, options, installation, foreign)
        return finish(journal.state, directory, installation.reproduce_options)


def merge(runs: Runs, directory: RunDirectory, history: Path, reproduce_options: ReproduceOptions) -> FinishedRun:
    """Join runs in a directory whose lock the caller holds, and add the timings of shards to the history."""
    try:
        finished = finish(write_merged(runs, directory), directory, reproduce_options)
        if finished.write_error:
            raise finished.write_error
    except (StorageError, OSError) as error:
        raise InputError(f"The merged run cannot be written: {error}. Free some space, and merge again.") from None
    header = finished.state.header
    if any(state.header.shard for state in runs.values()):
        History(history, header.software, header.version, header.hardware).add(finished.state.timings())
    return finished


def finish(state: RunState, directory: RunDirectory, reproduce_options: ReproduceOptions) -> FinishedRun:
    """Judge a run, and write its reports."""
    finished = FinishedRun(state, judge(state), directory, reproduce_options)
    try:
        write_reports(finished)
    except OSError as error:
        with suppress(OSError):
            directory.report.unlink(missing_ok=True)  # An earlier attempt's verdict must not pass for this one's.
        state.warnings.append(f"the reports could not be written ({error.strerror}); --resume writes them")
        return replace(finished, write_error=error)
    return finished


def history_of(options: Options, installation: Installation) -> History:
    facts = installation.facts
    return History(options.timings or default_history(), installation.software, facts.version, facts.hardware)


def _supervisor(session: Session, plan: Plan, journal: Journal, log_root: Path, timeouts: Timeouts) -> Supervisor:
    return Supervisor(session.pool, Launcher(session, plan, log_root), plan, journal, session.clock, timeouts)


def _continues(before: Header, header: Header, options: Options) -> bool:
    """Refuse to go on with another run. Return False if the earlier one never got to know its installation."""
    if not before.fingerprint or any(group.name == BROKEN_INSTALLATION for group in before.groups):
        return False
    if not header.fingerprint:
        raise InputError("The run was stopped before it could go on. Nothing was changed; start it again.")
    # Trying the failures again on a repaired installation is what --rerun-failed is for.
    aspect = before.mismatch(
        header, (each for each in _FIXED if each != Aspect.INSTALLATION or options.attempt == RESUME)
    )
    details = (name for key, name in options.fixed_details.items() if before.details.get(key) != header.details[key])
    if changed := _FIXED[aspect] if aspect else next(details, None):
        raise InputError(
            f"The {changed} has changed since the run in {options.output_dir} (mode {before.mode}, "
            f"list {before.list.path or 'from --only'}). Repeat that run's options, or drop --{options.attempt}."
        )
    return True


def _begin(journal: Journal, plan: Plan, header: Header, clock: Clock) -> None:
    state, installation = journal.state, plan.installation
    kind = plan.options.attempt if state.has_begun else NEW
    if kind == NEW:
        journal.write_header(header)
    journal.write_attempt(Attempt.starting(kind, installation.fingerprint, clock.max_time))
    if installation.fingerprint != state.header.fingerprint:
        journal.warn(["the installation changed between attempts; only the failures ran on the new one"])
    journal.warn(installation.warnings)
    import_id = f"{installation.software}::{AT_IMPORT}"
    if installation.broken:
        group = BROKEN_INSTALLATION if BROKEN_INSTALLATION in state.groups else next(iter(state.groups))
        failure = Result(import_id, group, results.ERROR, message=installation.broken)
        journal.write_result(final_result(failure, state, plan.known_failures), clock.now)
    elif import_id in state.results:
        journal.write("forget", tests=[import_id], files=[])
