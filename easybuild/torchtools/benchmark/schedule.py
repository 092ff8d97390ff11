"""Orders the measurements: in each round, each workload runs on all targets, one directly after the other."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.session import Session
from easybuild.torchtools.benchmark.runners import ForkServer, Nodes, Sample, ServerLost, Torchrun
from easybuild.torchtools.benchmark.workloads import FOLDER, GPU, IMPORT, OVERLAP, TRANSPORT, Workload
from easybuild.torchtools.builds.build import has_two_thread_pools
from easybuild.torchtools.builds.installed import InstalledBuild


@dataclass
class Candidate:
    """A target and its measurements."""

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


def assign_ranks(workloads: Sequence[Workload], candidates: Sequence[Candidate], nodes: Nodes) -> list[Workload]:
    """Return the workloads with their number of ranks set. Record on each target which ones it cannot run."""
    gpus = [len(candidate.installation.gpus) for candidate in candidates]
    placed = []
    for workload in workloads:
        workload = dataclasses.replace(workload, processes=workload.processes or min(filter(None, gpus), default=1))
        if workload.kind == TRANSPORT and workload.processes * nodes.count < 2:
            raise InputError(f"Workload '{workload.name}' has a sender and no receiver. Raise its `processes`.")
        for candidate, count in zip(candidates, gpus):
            if candidate.installation.broken:
                candidate.add(workload.name, {"failed": candidate.installation.broken})
            elif workload.device == GPU and count < workload.processes:
                candidate.add(workload.name, {"skipped": f"needs {workload.processes} GPU(s), and sees {count}"})
            else:
                for axis in workload.axes.values():
                    axis.groups(workload.processes * nodes.count)
        placed.append(workload)
    for candidate in candidates:
        if all("skipped" in candidate.problems.get(workload.name, {}) for workload in placed):
            reason = candidate.problems[placed[0].name]["skipped"]
            raise InputError(
                f"{' '.join(candidate.options)} can run none of the workloads: '{placed[0].name}' {reason}. "
                "Run on a node with GPUs, or choose other --workloads."
            )
    return placed


def group_into_turns(workloads: Sequence[Workload]) -> list[list[Workload]]:
    """Group the workloads that one process runs before the next target's turn. Starting a GPU or ranks is slow."""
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
        targets: Sequence[tuple[Candidate, Session]],
        threads: int,
        nodes: Nodes,
        output_dir: Path,
    ) -> None:
        self._workloads, self._targets, self._threads, self._nodes = workloads, targets, threads, nodes
        self._torchrun = Torchrun(nodes, threads, output_dir)
        # If all targets have two thread pools, spinning only adds noise. If only some do, it is a real difference.
        builds = (candidate.installation.build for candidate, _ in targets)
        self._may_spin = not all(has_two_thread_pools(build.blas, build.openmp) for build in builds)
        self._references = targets[0][1].scratch / "references"
        self._references.mkdir()
        for _, session in targets:
            session.share(FOLDER, self._references, output_dir)

    def run(self, number: int, announce: Callable[[str], None], only: Container[str] | None = None) -> None:
        """Run one round. The order of the targets rotates. Round 0 starts with the baseline, for reference results."""
        workloads = [workload for workload in self._workloads if only is None or workload.name in only]
        shift = number % len(self._targets)
        targets = [*self._targets[shift:], *self._targets[:shift]]
        with ExitStack() as stack:
            servers = _Servers(stack, self._threads, self._may_spin)
            for workload, (candidate, session) in itertools.product(workloads, targets):
                if workload.kind == IMPORT and workload.name not in candidate.problems:
                    announce(workload.name)
                    candidate.add(workload.name, servers.time_import(session, workload.name))
            for turn, (candidate, session) in itertools.product(group_into_turns(workloads), targets):
                due = [workload for workload in turn if workload.name not in candidate.problems]
                while due:
                    announce(due[0].name)
                    specs = list(map(self._make_spec, due))
                    if due[0].has_ranks:
                        results = self._torchrun.run(session, specs, due[0].processes)
                    else:
                        results = servers.run(session, specs)
                    for name, result in results.items():
                        candidate.add(name, result)
                    due = [workload for workload in due if workload.name not in results]

    def _make_spec(self, workload: Workload) -> dict[str, Any]:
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
            # Attention calls BLAS from each OpenMP thread, and OpenBLAS's threads then spin despite NO_SPINNING.
            "one_openblas_thread": not self._may_spin and workload.kind == "attention" and workload.device != GPU,
            "reference": str(self._references / f"{workload.name}.pt"),
        }


class _Servers:
    """One server per target, for one round. New servers load the libraries at different addresses in each round."""

    def __init__(self, stack: ExitStack, threads: int, may_spin: bool) -> None:
        self._stack, self._threads, self._may_spin = stack, threads, may_spin
        self._running: dict[Session, ForkServer] = {}

    def _get_or_start(self, session: Session) -> ForkServer:
        if session not in self._running or not self._running[session].is_alive:
            self._running[session] = ForkServer(session, self._threads, self._may_spin)
            self._stack.callback(self._running[session].close)
        return self._running[session]

    def time_import(self, session: Session, name: str) -> Sample:
        try:
            return {"rows": {name: {"seconds": self._get_or_start(session).import_seconds}}}
        except ServerLost as error:
            return {"failed": str(error)}

    def run(self, session: Session, specs: Sequence[dict[str, Any]]) -> dict[str, Sample]:
        try:
            return self._get_or_start(session).run(specs)
        except ServerLost as error:
            return {spec["name"]: {"failed": str(error)} for spec in specs}
