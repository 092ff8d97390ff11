"""What a driver tells the supervisor while it runs a job."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import NamedTuple, Union

from easybuild.teststep.processes.pool import Message
from easybuild.teststep.results import Result


class Waiting(NamedTuple):
    """The driver waits for the next message of its process. `Job.receive` yields this."""


class Loaded(NamedTuple):
    """The file is loaded. A listing job gives its tests, and those of them that need the machine to themselves."""

    tests: Sequence[str] = ()
    alone: Sequence[str] = ()
    # The memory that its process takes while it waits to run them.
    size_mb: int = 0


class NotLoaded(NamedTuple):
    """The whole file is skipped, or has an error."""

    outcome: str
    message: str


class TestEnded(NamedTuple):
    """The running test has ended, and its process continues."""

    outcome: str
    message: str
    seconds: float
    memory_mb: int = 0
    # True for an error in the teardown of a fixture, which earlier tests may have caused.
    in_teardown: bool = False
    # True if the file no longer has this test.
    is_missing: bool = False


class Reported(NamedTuple):
    """One of the job's tests has ended, in a process that runs several at once and in its own order."""

    name: str
    outcome: str
    message: str
    seconds: float


class Found(NamedTuple):
    """Results of tests that were not planned by name. The supervisor sets their group."""

    results: Sequence[Result]


class Exited(NamedTuple):
    """The process has ended. Unless the code `is_outcome`, a test that was running has crashed."""

    # Negative for a signal, and None if the process was lost.
    code: int | None
    # Only the last lines. The log has more.
    output: str
    # True if the process is the test: 0 is a pass, and any other exit code a failure.
    is_outcome: bool = False
    # An error that the runner has reported after its last test.
    error: str = ""
    # Set it to replace the outcome that the exit code stands for.
    outcome: str = ""


class PassedOn(NamedTuple):
    """The job has ended, and its process waits for another file. Only if `Job.may_pass_on` allows it."""


Event = Union[Waiting, Loaded, NotLoaded, TestEnded, Reported, Found, Exited, PassedOn]
Events = Generator[Event, Message, None]
