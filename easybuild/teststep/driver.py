"""The interface for one kind of test: a driver. docs/adding-a-driver.md shows how to add one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from easybuild.teststep.events import Events
from easybuild.teststep.job import Job
from easybuild.teststep.lists.choice import FileChoice
from easybuild.teststep.processes.session import Session


class Driver:
    """Lists, runs and reproduces the tests of one suite. Only `run` has to be overridden."""

    def list_tests(self, choice: FileChoice) -> Sequence[str] | None:
        """Return the names of a file's tests, without reading a file or starting a process.

        Return None if that takes a process. Then `run` first gets a job that `is_listing`, and yields `Loaded`.
        """
        return None

    def run(self, job: Job) -> Events:
        """Start one process, run the job's tests in it, and yield events. Tests that are left get a new job."""
        raise NotImplementedError

    def reproduce_command(self, choice: FileChoice, name: str, session: Session) -> str:
        """Return shell text that runs one test. With "", reports print `run-test-suite --only TEST`."""
        return ""

    def list_programs(self, file: str, name: str) -> Sequence[str]:
        """Return the compiled programs that a test runs. The search for a cause looks at their libraries."""
        return ()

    def warm_up(self, session: Session, threads: int, file: str = "") -> None:
        """Start early whatever the first job would otherwise have to wait for."""

    def with_changes(self, variables: Mapping[str, str], options: Sequence[str]) -> Driver | None:
        """Return a driver that runs the tests with more variables and options, or None if there can be none.

        The search for a cause uses it to try one change at a time.
        """
        return None
