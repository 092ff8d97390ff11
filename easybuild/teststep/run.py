"""From a request to a finished run. `eb` and the commands call these functions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from easybuild.teststep.attempt import finish_run, run_attempt
from easybuild.teststep.causes.diagnosis import diagnose_messages
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.entries import Diagnosis
from easybuild.teststep.journal.external import ExternalRun, write_external_run
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.packages.examine import Examined, Request, examine
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.options import NEW, Options
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.reports.progress import Progress


def run_tests(request: Request, progress: Progress) -> FinishedRun:
    check_output_dir(request.options)
    with examining(request) as examined:
        return run_attempt(*examined, progress, request.earlier_passes)


@contextmanager
def examining(request: Request) -> Iterator[Examined]:
    """Examine the installation, and keep its session open."""
    with Session(request.target, request.max_time, request.is_private) as session:
        yield examine(request, session)


def check_output_dir(options: Options) -> None:
    """Refuse an unusable run directory. Call it before the target is examined."""
    directory = RunDirectory(options.output_dir)
    directory.check_writable()
    if options.attempt != NEW and not directory.journal.is_file():
        raise InputError(
            f"{directory.path} has no run to continue. Give that run's --output-dir, or drop --{options.attempt}."
        )


def record_external_run(options: Options, installation: Installation, external: ExternalRun) -> FinishedRun:
    """Write a run directory for the results of another runner, and return the finished run."""
    directory = RunDirectory(options.output_dir)
    with directory.locked(), closing(Journal(directory.journal)) as journal:
        write_external_run(journal, options, installation, external)
        if failures := journal.state.failures():
            journal.write(Diagnosis(diagnose_messages(failures, installation.knowledge)))
        return finish_run(journal.state, directory)
