"""Runs failed tests again with one change. These runs are not written to the journal or the logs."""

from __future__ import annotations

import itertools
import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from easybuild.teststep import results
from easybuild.teststep.causes.origins import Origins, read_origins
from easybuild.teststep.causes.symptoms import Symptom, read_frames, read_symptoms
from easybuild.teststep.driver import Driver
from easybuild.teststep.drivers._general import GeneralDriver
from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.rerun import build_failure_list, find_rerun_result
from easybuild.teststep.execution.rounds import Rounds
from easybuild.teststep.execution.supervisor import Supervisor
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.planned_header import describe_plan
from easybuild.teststep.lists.knowledge import Experiment
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.processes.clock import Clock, Timeouts
from easybuild.teststep.processes.pool import STOP_TIMEOUT
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.progress import Progress, RunProgress
from easybuild.teststep.results import Result
from easybuild.teststep.targets.local import BOOT_SCRIPT
from easybuild.teststep.worker import change

UNCHANGED = Experiment("as they are", "", "")
_SECONDS = 60.0
_LONGEST_TEST = 15.0
_SHARE_FOR_FLAWS = 0.6
# They are passed in one argument, whose length is limited.
_MOST_FRAMES = 300
_WATCHER_PACKAGE = "_teststep_watcher"
_LOAD_WATCHER = """
import importlib.util, os, sys
spec = importlib.util.spec_from_file_location({name!r}, {file!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module({module!r})
"""


class Trials:
    def __init__(self, session: Session, plan: Plan, failures: Sequence[Result] = ()) -> None:
        self._session, self._plan, self._knowledge = session, plan, plan.installation.knowledge
        self._clock = Clock(min(_SECONDS, session.clock.time_left - STOP_TIMEOUT))
        self._groups = describe_plan(plan, session).groups
        # For software that is no Python package, the libraries of this program stand for the installation's.
        listed = (each for each in failures if each.file in getattr(plan.groups.get(each.group), "suites", ()))
        drivers = ((plan.suite(each.group, each.file).get_driver(each.file), each) for each in listed)
        self._program = next(
            (path for driver, each in drivers for path in driver.list_programs(each.file, each.name)), ""
        )

    @property
    def time_left(self) -> float:
        return 0.0 if self._clock.stop_reason else self._clock.time_left

    @property
    def workers(self) -> int:
        return self._plan.capacity.slots

    def can_repeat(self, failure: Result) -> bool:
        """Return True if the test is quick, and its driver can run it with a change."""
        if self.is_import_failure(failure):
            return True
        is_quick = failure.seconds <= _LONGEST_TEST and failure.outcome != results.TIMEOUT
        return is_quick and self._change_driver(failure, {}) is not None

    def is_import_failure(self, failure: Result) -> bool:
        return failure.file == self._plan.installation.software

    def examine(self, frames: Sequence[str]) -> Origins:
        """Return the origins, with the flaws that the general checks find. `frames` are the files in tracebacks."""
        origins, general = self.origins(frames=frames), self._plan.installation.general
        if not (general and isinstance(general.driver, GeneralDriver)):
            return origins
        in_import = (frame.file for frame in read_frames(origins.import_error))
        files = list(filter(None, map(origins.locate_file, {*frames, *in_import})))
        return replace(
            origins, flaws=general.driver.find_flaws(self._session, files, self.time_left * _SHARE_FOR_FLAWS)
        )

    def origins(self, experiment: Experiment = UNCHANGED, frames: Sequence[str] = ()) -> Origins:
        knowledge = self._knowledge
        if not self.time_left or not (knowledge.package or self._program):
            return Origins()
        output = Path(tempfile.mkdtemp(dir=self._session.scratch), "origins.json")
        request = {
            "package": knowledge.package,
            "program": self._program,
            "optional": knowledge.optional,
            "variables": knowledge.variables,
            "symbols": [symbol for symbols in knowledge.parts.values() for symbol in symbols],
            "dispatchers": "|".join(knowledge.dispatchers) or "(?!)",
            "frames": frames[:_MOST_FRAMES],
        }
        arguments = [str(BOOT_SCRIPT), "origins", str(output), json.dumps(request)]
        if self._session.run_python(arguments, self.time_left, _encode_change(experiment)).code != 0:
            return Origins()
        return read_origins(json.loads(output.read_text()), knowledge)

    def outcomes(self, failures: Sequence[Result], experiment: Experiment, will_repeat: bool = False) -> dict[str, str]:
        """Return the outcomes of the failures under the experiment's change, by test id, as far as time allows."""
        if any(map(self.is_import_failure, failures)):
            found = self.origins(experiment)
            return {failures[0].id: results.PASSED if found.imports else results.ERROR} if found.things else {}
        symptoms = self._run(failures, _encode_change(experiment), (), self.time_left, will_repeat)
        return {each.result.id: each.result.outcome for each in symptoms}

    def watch(self, failures: Sequence[Result], seconds: float) -> list[Symptom]:
        """Return the symptoms of failures under the watcher, a pytest plugin that prints its findings."""
        if not (watcher := self._knowledge.watcher):
            return []
        self._session.share(watcher.parent)
        module = f"{_WATCHER_PACKAGE}.{watcher.stem}"
        code = _LOAD_WATCHER.format(name=_WATCHER_PACKAGE, file=str(watcher.with_name("__init__.py")), module=module)
        return self._run(failures, {change.STATEMENT: code}, ("-p", module), min(seconds, self.time_left))

    def prepare(self, failures: Sequence[Result], experiments: Iterable[Experiment]) -> None:
        """Start the servers for later experiments, so that their imports run in the background."""
        places = {(each.group, each.file): each for each in failures if not self.is_import_failure(each)}
        for experiment, failure in itertools.product(experiments, places.values()):
            if driver := self._change_driver(failure, _encode_change(experiment)):
                driver.warm_up(self._session, self._plan.threads(failure.group), failure.file)

    def _change_driver(self, failure: Result, variables: Mapping[str, str]) -> Driver | None:
        return self._plan.suite(failure.group, failure.file).get_driver(failure.file).with_changes(variables, ())

    def _run(
        self,
        failures: Sequence[Result],
        environment: Mapping[str, str],
        options: tuple[str, ...],
        seconds: float,
        keeps_servers: bool = False,
    ) -> list[Symptom]:
        if not failures or seconds <= 0:
            return []
        session, installation = self._session, self._plan.installation
        test_list = build_failure_list(failures, self._groups)
        plan = Plan(
            replace(self._plan.options, test_list=test_list, shard=None, fail_fast=False),
            replace(installation, suites=[_change_suite(suite, environment, options) for suite in installation.suites]),
            {file: self._plan.timings(file) for file in {each.file for each in failures}},
        )
        folder, journal, clock = Path(tempfile.mkdtemp(dir=session.scratch)), Journal(), Clock(seconds)
        journal.write(describe_plan(plan, session))
        supervisor = Supervisor(session, plan, journal, clock, folder, Timeouts())
        silent = RunProgress(Progress(lambda _: None, live=False), journal.state)
        try:
            Rounds(plan, journal, clock, supervisor, silent, {}).run()
        except InputError:
            return []
        finally:
            if environment and not keeps_servers:
                session.pool.retire(environment)
        journal.state.stopped = clock.stop_reason
        # An exit without a result would count as passed, which is wrong if the run was stopped early.
        due = (each for each in failures if not (clock.stop_reason and each.is_outside_tests))
        again = ((each, find_rerun_result(each, journal.state)) for each in due)
        return read_symptoms((result._replace(id=each.id) for each, result in again if result), folder)


def _encode_change(experiment: Experiment) -> dict[str, str]:
    variables = json.dumps(experiment.variables) if experiment.variables else ""
    given = {change.VARIABLES: variables, change.STATEMENT: experiment.statement}
    return {name: value for name, value in given.items() if value}


def _change_suite(suite: Suite, environment: Mapping[str, str], options: tuple[str, ...]) -> Suite:
    driver = suite.driver.with_changes(environment, options) or suite.driver
    return replace(suite, driver=driver, retry=False, sharing_files=())
