"""The order of the measurements: round after round, each workload on one target straight after the other."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.session import Session
from easybuild.torchtools.benchmark.runners import Lost, Nodes, Sample, Server, Torchrun
from easybuild.torchtools.benchmark.workloads import FOLDER, GPU, IMPORT, OVERLAP, TRANSPORT, Workload
from easybuild.torchtools.builds.installed import InstalledBuild


@dataclass
class Candidate:
    """A target, with what was measured on it."""

    label: str
    options: Sequence[str]
    installation: InstalledBuild
    # By workload, a result for each round.
    results: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    # By workload, {'failed': why} or {'skipped': why}. Such a workload is not tried again.
    problems: dict[str, dict[str, str]] = field(default_factory=dict)

    def add(self, name: str, result: Sample) -> None:
        if "rows" in result:
            self.results[name].append(result)
        else:
            self.problems[name] = result


def place(workloads: Sequence[Workload], contenders: Sequence[Candidate], nodes: Nodes) -> list[Workload]:
    """Settles how many ranks each workload gets, and notes on each target what it cannot run."""
    gpus = [len(contender.installation.gpus) for contender in contenders]
    placed = []
    for workload in workloads:
        workload = dataclasses.replace(workload, processes=workload.processes or min(filter(None, gpus), default=1))
        if workload.kind == TRANSPORT and workload.processes * nodes.count < 2:
            raise InputError(f"Workload '{workload.name}' has a sender and no receiver. Raise its `processes`.")
        for contender, count in zip(contenders, gpus):
            if contender.installation.broken:
                contender.add(workload.name, {"failed": contender.installation.broken})
            elif workload.device == GPU and count < workload.processes:
                contender.add(workload.name, {"skipped": f"needs {workload.processes} GPU(s), and sees {count}"})
            else:
                for axis in workload.axes.values():
                    axis.groups(workload.processes * nodes.count)
        placed.append(workload)
    for contender in contenders:
        if all("skipped" in contender.problems.get(workload.name, {}) for workload in placed):
            reason = contender.problems[placed[0].name]["skipped"]
            raise InputError(
                f"{' '.join(contender.options)} can run none of the workloads: '{placed[0].name}' {reason}. "
                "Run on a node with GPUs, or choose other --workloads."
            )
    return placed


def turns(workloads: Sequence[Workload]) -> list[list[Workload]]:
    """What one process does before the next target has its turn. Starting a GPU or ranks takes seconds."""
    together: dict[object, list[Workload]] = defaultdict(list)
    for workload in workloads:
        if workload.has_ranks:
            together[workload.device, workload.processes].append(workload)
        elif workload.kind != IMPORT:
            together[(GPU,) if workload.device == GPU else workload.name].append(workload)
    return list(together.values())


class Schedule:
    def __init__(
        self,
        workloads: Sequence[Workload],
        entrants: Sequence[tuple[Candidate, Session]],
        threads: int,
        nodes: Nodes,
        output_dir: Path,
    ) -> None:
        self._workloads, self._entrants, self._threads, self._nodes = workloads, entrants, threads, nodes
        self._torchrun = Torchrun(nodes, threads, output_dir)
        self._references = entrants[0][1].scratch / "references"
        self._references.mkdir()
        for _, session in entrants:
            session.share(FOLDER, self._references, output_dir)

    def run(self, number: int, announce: Callable[[str], None]) -> None:
        """Round 0 begins with the baseline, whose results the others are held to. Then who goes first rotates."""
        shift = number % len(self._entrants)
        entrants = [*self._entrants[shift:], *self._entrants[:shift]]
        with ExitStack() as stack:
            servers = _Servers(stack, self._threads)
            for workload, (contender, session) in itertools.product(self._workloads, entrants):
                if workload.kind == IMPORT and workload.name not in contender.problems:
                    announce(workload.name)
                    contender.add(workload.name, servers.time_import(session, workload.name))
            for turn, (contender, session) in itertools.product(turns(self._workloads), entrants):
                due = [workload for workload in turn if workload.name not in contender.problems]
                while due:
                    announce(due[0].name)
                    specs = list(map(self._spec, due))
                    if due[0].has_ranks:
                        results = self._torchrun.run(session, specs, due[0].processes)
                    else:
                        results = servers.run(session, specs)
                    for name, result in results.items():
                        contender.add(name, result)
                    due = [workload for workload in due if workload.name not in results]

    def _spec(self, workload: Workload) -> dict[str, Any]:
        parameters = dict(workload.parameters)
        if workload.kind == OVERLAP:
            world = workload.processes * self._nodes.count
            parameters["blocks"] = list(map(vars, workload.blocks))
            parameters["axes"] = {
                name: {"groups": axis.groups(world), "environment": axis.environment}
                for name, axis in workload.axes.items()
            }
        return {
            **{key: getattr(workload, key) for key in ("name", "kind", "device", "dtype", "seconds")},
            "parameters": parameters,
            "reference": str(self._references / f"{workload.name}.pt"),
        }


class _Servers:
    """One for each target, for one round: each round then sees the libraries at other addresses."""

    def __init__(self, stack: ExitStack, threads: int) -> None:
        self._stack, self._threads = stack, threads
        self._running: dict[Session, Server] = {}

    def _of(self, session: Session) -> Server:
        if session not in self._running or not self._running[session].is_alive:
            self._running[session] = Server(session, self._threads)
            self._stack.callback(self._running[session].close)
        return self._running[session]

    def time_import(self, session: Session, name: str) -> Sample:
        try:
            return {"rows": {name: {"seconds": self._of(session).import_seconds}}}
        except Lost as error:
            return {"failed": str(error)}

    def run(self, session: Session, specs: Sequence[dict[str, Any]]) -> dict[str, Sample]:
        try:
            return self._of(session).run(specs)
        except Lost as error:
            return {spec["name"]: {"failed": str(error)} for spec in specs}
