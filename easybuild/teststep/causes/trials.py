"""Runs failed tests again, with one thing changed. Nothing of that reaches the run's journal or logs."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.lists.knowledge import Experiment, Knowledge
from easybuild.teststep.causes.origins import Origins, read_origins
from easybuild.teststep.causes.symptoms import Symptom, read_symptoms
from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.execution.launcher import Launcher
from easybuild.teststep.processes.pool import STOP_TIMEOUT, ServerSpec
from easybuild.teststep.execution.rerun import list_of_failures, result_of
from easybuild.teststep.execution.rounds import Rounds
from easybuild.teststep.processes.session import Session, server_spec
from easybuild.teststep.execution.supervisor import Supervisor
from easybuild.teststep.processes.clock import Timeouts
from easybuild.teststep import results
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.journal.header import planned_header
from easybuild.teststep.results import Result, split_id
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.reports.progress import Progress, RunProgress
from easybuild.teststep.targets.local import BOOT_SCRIPT
from easybuild.teststep.worker import change

UNCHANGED = Experiment("as they are", "", "")
_SECONDS = 60.0
_LONGEST_TEST = 15.0
_WATCHER_PACKAGE = "_teststep_watcher"
_LOAD_WATCHER = """
import importlib.util, os, sys
spec = importlib.util.spec_from_file_location({name!r}, {file!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module({module!r})
"""


class Trials:
    def __init__(self, session: Session, plan: Plan, knowledge: Knowledge) -> None:
        self._session, self._plan, self._knowledge = session, plan, knowledge
        self._clock = Clock(min(_SECONDS, session.clock.time_left - STOP_TIMEOUT))
        self._groups = planned_header(plan, session.target).groups

    @property
    def time_left(self) -> float:
        return 0.0 if self._clock.stop_reason else self._clock.time_left

    @property
    def workers(self) -> int:
        return self._plan.capacity.slots

    def can_repeat(self, failure: Result) -> bool:
        """Whether it is quick, and ours to run. Commands and external runners cannot be given a change."""
        if self.is_of_the_import(failure):
            return True
        file = split_id(failure.id)[0]
        is_ours = self._plan.suite(failure.group, file) and not self._plan.rules(failure.group, file).runner
        return bool(is_ours) and failure.seconds <= _LONGEST_TEST and failure.outcome != results.TIMEOUT

    def is_of_the_import(self, failure: Result) -> bool:
        return split_id(failure.id)[0] == self._plan.installation.software

    def origins(self, experiment: Experiment = UNCHANGED) -> Origins:
        knowledge = self._knowledge
        if not self.time_left or not knowledge.package:
            return Origins()
        output = Path(tempfile.mkdtemp(dir=self._session.scratch), "origins.json")
        request = {
            "package": knowledge.package,
            "optional": knowledge.optional,
            "variables": knowledge.variables,
            "symbols": [symbol for symbols in knowledge.parts.values() for symbol in symbols],
        }
        arguments = [str(BOOT_SCRIPT), "origins", str(output), json.dumps(request)]
        if self._session.run_python(arguments, self.time_left, _environment(experiment)).code != 0:
            return Origins()
        found = read_origins(json.loads(output.read_text()))
        providers = ((name, found.parts.get(each)) for name, symbols in knowledge.parts.items() for each in symbols)
        return replace(found, parts={name: origin for name, origin in reversed(list(providers)) if origin})

    def outcomes(self, failures: Sequence[Result], experiment: Experiment) -> dict[str, str]:
        """The outcome of each failure under the change, as far as time allows."""
        if any(map(self.is_of_the_import, failures)):
            found = self.origins(experiment)
            return {failures[0].id: results.PASSED if found.imports else results.ERROR} if found.things else {}
        symptoms = self._run(failures, _environment(experiment), (), self.time_left)
        return {each.result.id: each.result.outcome for each in symptoms}

    def watch(self, failures: Sequence[Result], seconds: float) -> list[Symptom]:
        """Run failures under the software's watcher, a pytest plugin that prints what it finds."""
        if not (watcher := self._plan.installation.watcher):
            return []
        self._session.share(watcher.parent)
        module = f"{_WATCHER_PACKAGE}.{watcher.stem}"
        code = _LOAD_WATCHER.format(name=_WATCHER_PACKAGE, file=str(watcher.with_name("__init__.py")), module=module)
        return self._run(failures, {change.STATEMENT: code}, ("-p", module), min(seconds, self.time_left))

    def prepare(self, failures: Sequence[Result], experiments: Iterable[Experiment]) -> None:
        """Have the servers of later experiments do their imports meanwhile."""
        tests = [each for each in failures if not self.is_of_the_import(each)]
        for experiment in experiments:
            for spec in self._specs(tests, _environment(experiment)):
                self._session.pool.warm(spec)

    def _specs(self, failures: Sequence[Result], environment: Mapping[str, str]) -> set[ServerSpec]:
        plan, places = self._plan, {(each.group, split_id(each.id)[0]) for each in failures}
        return {
            server_spec(_changed(suite, environment, ()), plan.threads(group), plan.rules(group, file).warm)
            for group, file in places
            if (suite := plan.suite(group, file))
        }

    def _run(
        self, failures: Sequence[Result], environment: Mapping[str, str], options: tuple[str, ...], seconds: float
    ) -> list[Symptom]:
        if not failures or seconds <= 0:
            return []
        session, installation = self._session, self._plan.installation
        plan = Plan(
            replace(
                self._plan.options, test_list=list_of_failures(failures, self._groups), shard=None, fail_fast=False
            ),
            replace(installation, suites=[_changed(suite, environment, options) for suite in installation.suites]),
            {file: self._plan.timings(file) for file in {split_id(each.id)[0] for each in failures}},
        )
        folder, journal, clock = Path(tempfile.mkdtemp(dir=session.scratch)), Journal(), Clock(seconds)
        journal.write_header(planned_header(plan, session.target))
        supervisor = Supervisor(session.pool, Launcher(session, plan, folder), plan, journal, clock, Timeouts())
        silent = RunProgress(Progress(lambda _: None, live=False), journal.state)
        try:
            Rounds(plan, journal, clock, supervisor, silent, {}).run()
        except InputError:
            return []
        finally:
            for spec in self._specs(failures, environment) if environment else ():
                session.pool.retire(spec)
        journal.state.stopped = clock.stop_reason
        # Without a result, an exit counts as good, which one that was cut short was not.
        due = (each for each in failures if not (clock.stop_reason and each.is_outside_tests))
        again = ((each, result_of(each, journal.state)) for each in due)
        return read_symptoms((result._replace(id=each.id) for each, result in again if result), folder)


def _environment(experiment: Experiment) -> dict[str, str]:
    given = {change.VARIABLES: experiment.variables and json.dumps(experiment.variables)}
    return {name: str(value) for name, value in {**given, change.STATEMENT: experiment.statement}.items() if value}


def _changed(suite: Suite, environment: Mapping[str, str], options: tuple[str, ...]) -> Suite:
    setup = replace(suite.pytest, options=(*suite.pytest.options, *options))
    return replace(suite, environment={**suite.environment, **environment}, pytest=setup, retry=False)
