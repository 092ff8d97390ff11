"""What the supervisor knows about a running job and its process."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from easybuild.teststep import results
from easybuild.teststep.events import Events, Exited
from easybuild.teststep.execution.scheduler import Task
from easybuild.teststep.job import Job
from easybuild.teststep.planning.slices import Slice
from easybuild.teststep.processes.session import describe_exit
from easybuild.teststep.results import AT_EXIT, AT_IMPORT
from easybuild.teststep.targets.machine import count_memory_kills
from easybuild.teststep.units import format_duration
from easybuild.teststep.worker.excerpts import select_lines

# The reasons for which the supervisor stops a process.
TIMED_OUT, OUT_OF_MEMORY, CUT_SHORT = "timed out", "out of memory", "cut short"


@dataclass(eq=False)
class ProcessHistory:
    """What a process has done in its earlier jobs."""

    # Its number in the journal. Until that is closed, no file of the process has passed.
    number: int
    # The slices that it has listed, and those that it has run, each with the tests that did run.
    listed: list[Slice] = field(default_factory=list)
    ran: list[Slice] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(work.file for work in (*self.listed, *self.ran)))


@dataclass(eq=False)
class RunningJob:
    task: Task
    job: Job
    events: Events
    history: ProcessHistory
    # The tests that have ended.
    finished: list[str] = field(default_factory=list)
    # Why the supervisor has stopped its process.
    stopped: str | None = None
    startup: float | None = None
    test_seconds: float = 0.0
    memory_kills_before: int = field(default_factory=count_memory_kills)
    # True if the process was told to exit before its last test. Its exit then says nothing about the file.
    ends_early: bool = False
    has_ended: bool = False

    @property
    def number(self) -> int:
        """The number of the process in the journal."""
        return self.history.number

    @property
    def is_shared(self) -> bool:
        """True if the process has run earlier tests, or has imported another file."""
        return bool(self.history.ran) or any(file != self.task.work.file for file in self.history.files)

    def measure_current_test(self, now: float) -> float:
        """Return how long the current test has run, or zero if no test is running."""
        return now - self.task.since if self.task.current else 0.0

    def append_to_log(self, text: str) -> None:
        with suppress(OSError):
            self.job.log.parent.mkdir(parents=True, exist_ok=True)
            with open(self.job.log, "a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(text)

    def explain_exit(self, exited: Exited) -> tuple[str, str]:
        """Return the outcome and the message for what the process was doing."""
        job, code = self.job, exited.code
        if self.stopped == TIMED_OUT:
            outcome = results.TIMEOUT
            what = f"no {'output' if job.limits_silence else 'end'} after {format_duration(job.limit)}"
        elif exited.outcome:
            return exited.outcome, _summarise_output(exited.output)
        elif code == 0 and job.doing != AT_IMPORT and (exited.is_outcome or job.doing == AT_EXIT):
            return (results.ERROR, exited.error) if exited.error else (results.PASSED, "")
        else:
            outcome = results.FAILED if exited.is_outcome and code and code > 0 else results.CRASHED
            what = f"the process {describe_exit(code)}"
        return outcome, describe_end(what, exited.output)


def describe_end(what: str, output: str) -> str:
    return f"{what}\n{_summarise_output(output)}".strip()


def _summarise_output(output: str) -> str:
    """Return the innermost frames of a stack trace if there is one, else the last lines."""
    lines = [line for line in output.splitlines() if line.strip()]
    starts = [index for index, line in enumerate(lines) if line.startswith(("Current thread", "Stack (most recent"))]
    return "\n".join(lines[starts[0] : starts[0] + 5] if starts else select_lines(lines, 8, from_end=True))[-900:]
