"""Run the same workloads on two or more installations of PyTorch, and compare their speed with the first one's."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
import re
import shlex
import shutil
import socket
import string
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from easybuild.teststep.commands.arguments import (
    add_repeated_target_options,
    choose_targets,
    claim_output_folder,
    parse_count,
    parse_path,
)
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import EXIT_CODES
from easybuild.teststep.paths import replacing
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.teststep.targets.local import Target
from easybuild.torchtools.benchmark import cores
from easybuild.torchtools.benchmark.analysis import analyse, find_undecided
from easybuild.torchtools.benchmark.intervals import FEWEST_ROUNDS
from easybuild.torchtools.benchmark.page import as_html
from easybuild.torchtools.benchmark.runners import Nodes
from easybuild.torchtools.benchmark.schedule import Candidate, Schedule, assign_ranks
from easybuild.torchtools.benchmark.tables import as_text
from easybuild.torchtools.benchmark.workloads import load_workloads
from easybuild.torchtools.builds.installed import describe_installation
from easybuild.torchtools.suites.environment import drop_rank_variables

_LABELS = string.ascii_uppercase
_JSON, _HTML = "benchmark.json", "benchmark.html"
# With more threads, the shipped workloads would mostly measure the time to start the threads.
_MOST_THREADS_BY_DEFAULT = 8
_ROUNDS = 8
# The time allowed for further rounds, as a fraction of the time that the regular rounds took.
_FURTHER_SHARE = 0.75


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_repeated_target_options(parser, "the installations, two or more; the first is the baseline")
    what = parser.add_argument_group("what to run")
    what.add_argument(
        "--workloads",
        action="append",
        metavar="FILE",
        help="yours, or default.yml, gpu.yml, overlap.yml or transport.yml; repeatable",
    )
    what.add_argument("--only", action="append", default=[], metavar="NAME", help="a workload or a glob; repeatable")
    how = parser.add_argument_group("how to run it")
    how.add_argument("--rounds", type=parse_count, metavar="N", help="default: 8, and more for rows near RATIO")
    how.add_argument("--threads", type=parse_count, metavar="N", help="default: the usable cores, at most 8")
    how.add_argument("--fail-below", type=_parse_ratio, metavar="RATIO", help="fail below this speed ratio, like 0.8")
    how.add_argument("--output-dir", type=parse_path, metavar="DIR", help="default: ./pytorch-benchmark-DATE-TIME")
    nodes = parser.add_argument_group("across nodes (run the same command on each)")
    nodes.add_argument("--nnodes", type=parse_count, default=1, metavar="N", help="the number of nodes")
    nodes.add_argument("--node-rank", type=int, metavar="I", help="the number of this node, from 0")
    nodes.add_argument("--rendezvous", metavar="HOST:PORT", help="node 0, and the first of two free ports on it")


def run(arguments: argparse.Namespace) -> int:
    with claim_output_folder(arguments.output_dir, "pytorch-benchmark") as folder:
        return _benchmark(arguments, folder)


def _benchmark(arguments: argparse.Namespace, output_dir: Path) -> int:
    if not 2 <= len(arguments.targets) <= len(_LABELS):
        raise InputError(
            f"benchmark compares 2 to {len(_LABELS)} installations, and {len(arguments.targets)} are named. "
            "Repeat --python, --module or --container; the same one twice shows the noise."
        )
    rounds = arguments.rounds or _ROUNDS
    if rounds < FEWEST_ROUNDS:
        raise InputError(f"--rounds {rounds} is too few for an interval. Give {FEWEST_ROUNDS} or more.")
    workloads = load_workloads(arguments.workloads or ["default.yml"], arguments.only)
    nodes = _parse_nodes(arguments)
    _check_output_dir(output_dir, nodes)
    targets = list(map(drop_rank_variables, choose_targets(arguments)))
    cpus = _choose_cpus(arguments.threads, targets)
    progress, started, usage = Progress(), time.monotonic(), cores.Usage.now(cpus)
    with ExitStack() as stack:
        sessions = [stack.enter_context(Session(_pin(target, cpus))) for target in targets]
        candidates = [
            Candidate(label, session.target.options, describe_installation(session))
            for label, session in zip(_LABELS, sessions)
        ]
        workloads = assign_ranks(workloads, candidates, nodes)
        _create_folder(output_dir)
        for candidate in candidates:
            version = candidate.installation.build.version
            progress.say(f"{candidate.label}: PyTorch {version}, {shlex.join(candidate.options)}")
        schedule = Schedule(workloads, list(zip(candidates, sessions)), len(cpus), nodes, output_dir)
        # Several nodes get no further rounds, because each node would choose different workloads for them.
        threshold = None if arguments.rounds or nodes.count > 1 else arguments.fail_below
        finished = _run_rounds(
            schedule, rounds, lambda: find_undecided(workloads, candidates, threshold) if threshold else set(), progress
        )
    hardware = dataclasses.replace(detect_hardware(), gpus=max(each.installation.gpus for each in candidates))
    report = {
        **analyse(workloads, candidates, nodes.count, arguments.fail_below, interrupted=finished < rounds),
        "rounds": min(finished, rounds),
        "further_rounds": max(finished - rounds, 0),
        "seconds": round(time.monotonic() - started, 2),
        "threads": len(cpus),
        "cpus": cpus,
        "nodes": nodes.count,
        "hardware": dataclasses.asdict(hardware),
        "others_share": cores.Usage.now(cpus).others_share_since(usage),
    }
    progress.say(f"\n{as_text(report)}")
    if nodes.rank == 0:
        for leftover in output_dir.glob(".transport-*"):  # Left by ranks that were killed.
            shutil.rmtree(leftover, ignore_errors=True)
        _write_report(report, output_dir)
        progress.say(f"Report: {output_dir / _HTML}")
    return EXIT_CODES[report["verdict"]]


def _run_rounds(schedule: Schedule, rounds: int, choose_further: Callable[[], set[str]], progress: Progress) -> int:
    """Run the regular rounds, then further rounds of the chosen workloads. Return how many rounds finished."""
    finished, started = 0, time.monotonic()

    def announce(name: str) -> None:
        part = f"of {rounds}" if finished < rounds else "for undecided rows"
        progress.update(lambda: f"Round {finished + 1} {part}: {name}")

    with suppress(KeyboardInterrupt):  # What was measured is still reported.
        while finished < rounds:
            schedule.run(finished, announce)
            finished += 1
        end = time.monotonic() + _FURTHER_SHARE * (time.monotonic() - started)
        while time.monotonic() < end and (names := choose_further()):
            schedule.run(finished, announce, names)
            finished += 1
    return finished


def _parse_ratio(typed: str) -> float:
    try:
        ratio = float(typed)
    except ValueError:
        ratio = math.nan
    # A value like 80 is probably meant as a percentage.
    if not 0 < ratio < 10:
        raise argparse.ArgumentTypeError(f"'{typed}' is not a ratio between 0 and 10. For 80% of the speed, give 0.8.")
    return ratio


def _parse_nodes(arguments: argparse.Namespace) -> Nodes:
    count, rank = arguments.nnodes, arguments.node_rank
    if count == 1:
        if rank or arguments.rendezvous:
            raise InputError("--node-rank and --rendezvous are for several nodes. Add --nnodes N, or leave them out.")
        return Nodes()
    if rank is None or not 0 <= rank < count:
        raise InputError(f"--nnodes {count} needs a --node-rank from 0 to {count - 1}, such as Slurm's $SLURM_NODEID.")
    address = re.fullmatch(r"([\w.-]+):([0-9]{1,5})", arguments.rendezvous or "")
    if not address or not 0 < int(address[2]) < 65535:
        raise InputError(f"--nnodes {count} needs --rendezvous HOST:PORT. Name node 0 and a port, like node01:29500.")
    if not arguments.output_dir:
        raise InputError(f"--nnodes {count} needs --output-dir. Give every node the same one.")
    try:
        socket.gethostbyname(address[1])
    except (OSError, UnicodeError):
        raise InputError(f"--rendezvous: the host {address[1]} is not known here. Name node 0.") from None
    return Nodes(count, rank, address[1], int(address[2]))


def _check_output_dir(folder: Path, nodes: Nodes) -> None:
    RunDirectory(folder).check_writable()
    if nodes.rank == 0 and any(os.path.lexists(folder / name) for name in (_JSON, _HTML)):
        raise InputError(f"{folder} contains an earlier benchmark. Choose another --output-dir, or remove that one.")


def _choose_cpus(threads: int | None, targets: Sequence[Target]) -> list[int]:
    allowed = os.sched_getaffinity(0).intersection(*(target.cpus for target in targets if target.cpus))
    ordered, real_cores = cores.order_by_core(allowed)
    usable = min(len(ordered), detect_hardware().cpus)
    if threads and threads > usable:
        raise InputError(f"--threads {threads} is more than the {usable} usable CPU(s). Give fewer, or allocate more.")
    return ordered[: threads or min(usable, real_cores, _MOST_THREADS_BY_DEFAULT)]


def _pin(target: Target, cpus: Sequence[int]) -> Target:
    """Pin a target by its affinity mask only. Remove the variables that bind or limit one OpenMP runtime's threads."""
    unequal = re.compile(r"OMP_(PROC_BIND|PLACES|THREAD_LIMIT|DYNAMIC)|GOMP_CPU_AFFINITY|KMP_(AFFINITY|HW_SUBSET)")
    environment = {name: value for name, value in target.environment.items() if not unequal.fullmatch(name)}
    return dataclasses.replace(target, environment=environment, cpus=cpus)


def _create_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be created ({error.strerror}). Choose another --output-dir.") from None


def _write_report(report: Mapping[str, Any], folder: Path) -> None:
    try:
        for name, text in ((_JSON, json.dumps(report, indent=1) + "\n"), (_HTML, as_html(report))):
            with replacing(folder / name) as temporary:
                temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"The report cannot be written to {folder} ({error.strerror}). Free some space.") from None
