"""One run, from the test list to the reports."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from easybuild.teststep import shipped
from easybuild.teststep.errors import InputError, StorageError
from easybuild.teststep.execution.outcomes import Recorder
from easybuild.teststep.execution.rounds import Rounds
from easybuild.teststep.execution.session import Session
from easybuild.teststep.execution.supervisor import Supervisor
from easybuild.teststep.journal import results
from easybuild.teststep.journal.file import Journal, read_journal
from easybuild.teststep.journal.header import INSTALLATION, attempt_entry, planned_header
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import AT_IMPORT, Result
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import Verdict, judge
from easybuild.teststep.planning import budget, timings
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.reports.write import write_reports
from easybuild.teststep.request import NEW, RESUME, Installation, Options, Timeouts
from easybuild.teststep.units import format_duration


@dataclass(frozen=True)
class FinishedRun:
    record: RunState
    verdict: Verdict
    directory: RunDirectory


def check_output_dir(options: Options) -> None:
    """What can be refused before the target is even looked at."""
    directory = RunDirectory(options.output_dir)
    directory.check_writable()
    if options.attempt != NEW and not directory.journal.is_file():
        raise InputError(
            f"{directory.path} holds no run to go on with. Give that run's --output-dir, or drop --{options.attempt}."
        )


def run(
    session: Session, options: Options, subject: Installation, progress: Progress, timeouts: Timeouts | None = None
) -> FinishedRun:
    history = _history(options, subject)
    plan = _plan(options, subject, history)
    directory = RunDirectory(options.output_dir)
    header = planned_header(plan)
    with directory.locked():
        session.share(directory.path)  # The workers write their logs there.
        if options.attempt == NEW or not _continues(read_journal(directory.journal), header, options):
            aside = directory.set_earlier_run_aside(file for group in header["groups"] for file in group["files"])
            if aside:
                progress.say(f"The files of an earlier run were moved to {aside}")
        with closing(Journal(directory.journal)) as log:
            recorder = Recorder(log, plan.selection, session)
            supervisor = Supervisor(session, plan, recorder, directory.path, timeouts or Timeouts())
            try:
                _begin(recorder, plan, header, history.warnings)
                if not subject.broken:
                    progress.say(_announcement(plan, log.record))
                    for warning in subject.warnings:
                        progress.say(f"WARNING: {warning}")
                    Rounds(supervisor, progress).run()
                # A shard leaves the history alone, or the shards that start later would be dealt other tests.
                if not options.shard:
                    history.add(log.record.timings())
                for warning in history.warnings:
                    log.write("warning", message=warning)
                log.write("end", stopped=supervisor.stop_reason, at=round(recorder.now, 2))
            except StorageError as error:
                if not log.record.header:
                    raise InputError(f"{error}. Free some space, or choose another --output-dir.") from None
                log.record.stopped = "disk full"
                log.record.warnings.append(f"{error}; free some space, then go on with --resume")
            finally:
                progress.clear()
        verdict = judge(log.record)
        try:
            write_reports(log.record, verdict, directory)
        except OSError as error:
            with suppress(OSError):
                directory.report.unlink(missing_ok=True)  # An earlier attempt's verdict must not pass for this one's.
            log.record.warnings.append(f"the reports could not be written ({error.strerror}); --resume writes them")
    return FinishedRun(log.record, verdict, directory)


def preview(session: Session, options: Options, subject: Installation, progress: Progress) -> Rounds:
    """List and plan, but run nothing and write nothing."""
    plan = _plan(options, subject, _history(options, subject))
    recorder = Recorder(Journal(), plan.selection, session)
    _begin(recorder, plan, planned_header(plan), [])
    rounds = Rounds(Supervisor(session, plan, recorder, session.scratch, Timeouts()), progress)
    if not subject.broken:
        rounds.list_tests(list(plan.groups))
    progress.clear()
    return rounds


def _history(options: Options, subject: Installation) -> timings.History:
    location = options.timings or timings.default_history()
    return timings.History(location, subject.software, subject.facts.version, subject.facts.hardware)


def load_timings(history: timings.History, software: str) -> timings.Timings:
    """The site's timings over the shipped ones."""
    fallback = shipped.suite_folder(software) / "timings.json.gz"
    known = timings.read_snapshot(fallback) if fallback.exists() else {}
    timings.update(known, history.load())
    return known


def _plan(options: Options, subject: Installation, history: timings.History) -> Plan:
    return Plan(options, subject, load_timings(history, subject.software))


def _continues(earlier: RunState, header: dict[str, Any], options: Options) -> bool:
    """False if the earlier run was stopped before it knew its installation, and so has nothing to go on from."""
    before = earlier.header
    if not before.get("fingerprint") or INSTALLATION in earlier.groups:
        return False
    if not header["fingerprint"]:
        raise InputError("The run was stopped before it could go on. Nothing was changed; start it again.")
    # Trying the failures again on a repaired installation is what --rerun-failed is for.
    changes = {
        "installation": options.attempt == RESUME and before["fingerprint"] != header["fingerprint"],
        "test list": any(before["list"][key] != header["list"][key] for key in ("digest", "excluded_files")),
        "shard, or the timings that it was dealt by,": before["shard"] != header["shard"],
        "choice of test files": [(group.name, group.files) for group in earlier.groups.values()]
        != [(group["name"], group["files"]) for group in header["groups"] if group["name"] != INSTALLATION],
        "expected features": before["details"].get("expectations") != header["details"].get("expectations"),
    }
    for what, changed in changes.items():
        if changed:
            raise InputError(
                f"The {what} has changed since the run in {options.output_dir} (mode {before['mode']}, "
                f"list {before['list']['path'] or 'from --only'}). "
                f"Repeat that run's options, or drop --{options.attempt}."
            )
    return True


def _begin(recorder: Recorder, plan: Plan, header: dict[str, Any], warnings: list[str]) -> None:
    log, subject = recorder.journal, plan.subject
    kind = plan.options.attempt if log.record.header else NEW
    if kind == NEW:
        log.write("run", **header)
    log.write("attempt", **attempt_entry(kind, subject, recorder.session.max_time))
    if subject.fingerprint != log.record.header["fingerprint"]:
        log.write("warning", message="the installation changed between attempts; only the failures ran on the new one")
    for warning in (*subject.warnings, *warnings):
        log.write("warning", message=warning)
    import_id = f"{subject.software}::{AT_IMPORT}"
    if subject.broken:
        group = INSTALLATION if INSTALLATION in log.record.groups else next(iter(log.record.groups))
        recorder.add(Result(import_id, group, results.ERROR, message=subject.broken))
    elif import_id in log.record.results:
        log.write("forget", tests=[import_id], files=[])


def _announcement(plan: Plan, record: RunState) -> str:
    costs = (
        plan.cost(name, dict.fromkeys(group.files)) for name, group in record.groups.items() if name in plan.groups
    )
    estimate = sum(costs, budget.Cost()).seconds(plan.capacity.slots)
    files = {file for group in record.groups.values() for file in group.files}
    is_timed = not record.results and all(plan.timings(file).tests for file in files)
    return (
        f"Testing {plan.subject.software} {plan.subject.facts.version}: mode {plan.options.mode}, "
        f"{len(files)} file(s), {plan.capacity.slots} worker(s)"
        + (f", about {format_duration(estimate)}" if is_timed else "")
    )
