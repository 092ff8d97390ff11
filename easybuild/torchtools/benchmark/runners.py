"""Runs workloads on one target: in forks of a waiting Python process, or in ranks that torchrun starts."""

from __future__ import annotations

import contextlib
import json
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.teststep.processes.pool import Message
from easybuild.teststep.processes.session import POLL_INTERVAL, Session, describe_exit
from easybuild.teststep.targets.environment import build_thread_variables
from easybuild.torchtools.benchmark.workloads import FOLDER
from easybuild.torchtools.suites.environment import build_test_variables

Sample = dict[str, Any]
# The seconds allowed for an import, or for one workload in addition to its measuring time.
TIMEOUT = 900.0
LOOPBACK = "127.0.0.1"
# Depending on the heap's layout, glibc may return memory to the kernel after each step, which can double the time of
# a convolution. Fixed thresholds prevent that. 32 MiB is the maximum of glibc's own dynamic threshold.
_STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**34)}
# Threads sleep as soon as they have no work, in OpenBLAS and in any OpenMP.
NO_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE"}


@dataclass(frozen=True)
class Nodes:
    """The nodes that run the same command, and this node's rank among them."""

    count: int = 1
    rank: int = 0
    host: str = LOOPBACK
    port: int = 0

    @property
    def is_local(self) -> bool:
        return self.host == "localhost" or self.host.startswith("127.")


class ServerLost(Exception):
    """The target's process ended, or never answered."""


def _describe_ending(code: int | None, output: str) -> str:
    last = "".join(output.strip().splitlines()[-1:])[:300]
    return f"the process {'did not finish in time' if code is None else describe_exit(code)}" + (last and f": {last}")


def _make_environment(session: Session, threads: int) -> dict[str, str]:
    caches = {
        name: value for name, value in build_test_variables(session.scratch).items() if "SOCKET_IFNAME" not in name
    }
    heap = {name: session.target.environment.get(name, value) for name, value in _STEADY_HEAP.items()}
    return {**caches, **heap, **build_thread_variables(threads)}


def _read_results(output: Path) -> dict[str, Sample]:
    results: dict[str, Sample] = {}
    for line in output.read_text().splitlines():
        with contextlib.suppress(ValueError):  # The process was killed while it wrote this line.
            result = json.loads(line)
            # When one rank fails, the others fail too. The first result has the real cause.
            results.setdefault(result.pop("workload"), result)
    return results


def _blame_unfinished(results: dict[str, Sample], specs: Sequence[Mapping[str, Any]], cause: str) -> dict[str, Sample]:
    """Blame the first workload without a result for the end of the process, unless a failure was reported."""
    unfinished = [spec["name"] for spec in specs if spec["name"] not in results]
    if unfinished and not any("failed" in result for result in results.values()):
        results[unfinished[0]] = {"failed": cause}
    return results


class ForkServer:
    """A Python process that has imported torch, runs no threads, and forks to run workloads on request."""

    def __init__(self, session: Session, threads: int, may_spin: bool = True) -> None:
        self._session, self._threads = session, threads
        self._folder = Path(tempfile.mkdtemp(dir=session.scratch))
        self.is_alive = True
        environment, script = _make_environment(session, threads), str(FOLDER / "serve.py")
        if not may_spin:
            environment.update(NO_SPINNING)
        self._server = session.pool.start_server("script", environment, self._folder / "log", False, path=script)
        self.import_seconds: float = self._receive("imported", TIMEOUT)["seconds"]

    def run(self, specs: Sequence[Mapping[str, Any]]) -> dict[str, Sample]:
        """Measure the workloads in order until one fails. Return at least one result."""
        output = self._folder / "results.jsonl"
        output.write_text("")
        self._session.pool.send(self._server.inner, workloads=specs, threads=self._threads, output=str(output))
        timeout = sum(TIMEOUT + 2 * spec["seconds"] for spec in specs)
        try:
            cause = _describe_ending(self._receive("done", timeout)["code"], "")
        except ServerLost as error:
            cause = str(error)
        return _blame_unfinished(_read_results(output), specs, cause)

    def close(self) -> None:
        """Stop the server and wait until it has ended, so that its exit does not slow the next measurement."""
        if self.is_alive:
            self._session.pool.stop(self._server.keeper)
        while self.is_alive:
            self._poll()

    def _receive(self, event: str, timeout: float) -> Message:
        if not self.is_alive:
            raise ServerLost("the process ended before it was given its workloads")
        end = time.monotonic() + timeout
        while not self._session.stop_reason:
            messages = self._poll()
            if event in messages:
                return messages[event]
            if "exit" in messages:
                raise ServerLost(_describe_ending(messages["exit"]["code"], messages["exit"]["output"]))
            if time.monotonic() > end:
                self.close()
                raise ServerLost(_describe_ending(None, ""))
        raise KeyboardInterrupt

    def _poll(self) -> dict[str, Message]:
        """Return the server's new messages, by event. The `exit` event comes from its keeper."""
        messages = {
            message["event"]: message
            for sender, message in self._session.pool.poll(POLL_INTERVAL)
            if sender is (self._server.keeper if message["event"] == "exit" else self._server.inner)
        }
        self.is_alive &= "exit" not in messages
        return messages


class Torchrun:
    """Launches ranks. All targets share one instance, because the nodes stay in step by counting launches."""

    def __init__(self, nodes: Nodes, threads: int, shared_folder: Path) -> None:
        self._nodes, self._threads, self._shared_folder = nodes, threads, shared_folder
        self._launches = 0

    def run(self, session: Session, specs: Sequence[Mapping[str, Any]], processes: int) -> dict[str, Sample]:
        """Measure the workloads in order until one fails. Return at least one result."""
        folder = Path(tempfile.mkdtemp(dir=session.scratch))
        output, threads = folder / "results.jsonl", max(1, self._threads // processes)
        output.write_text("")
        nodes = self._nodes
        order = {
            "workloads": specs,
            "threads": threads,
            "output": str(output),
            "folder": str(self._shared_folder),
            "host": nodes.host,
            "listen_on": socket.gethostbyname(nodes.host) if nodes.is_local else "0.0.0.0",
            "init_method": "env://" if nodes.count > 1 else f"file://{folder}/ranks",
        }
        (folder / "order.json").write_text(json.dumps(order))
        environment = _make_environment(session, threads)
        if nodes.is_local:
            environment.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        if nodes.count == 1:
            environment["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--monitor-interval=0.2"]
        arguments = [*launcher, *self._list_node_options(folder), str(FOLDER / "ranks.py"), str(folder / "order.json")]
        finished = session.run_python(arguments, TIMEOUT * (1 + len(specs)), environment)
        if session.stop_reason:
            raise KeyboardInterrupt
        cause = _describe_ending(finished.code, _find_cause(finished.output))
        return _blame_unfinished(_read_results(output), specs, cause)

    def _list_node_options(self, folder: Path) -> list[str]:
        nodes = self._nodes
        if nodes.count == 1:
            # Use a file, because torchrun's TCP store listens on every interface.
            by_file = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agents"]
            return ["--nnodes=1", f"--local-addr={LOOPBACK}", *by_file]
        self._launches += 1
        # Alternate ports: a fast node must not join the previous launch's store, which may still be open.
        port = nodes.port + (self._launches - 1) % 2
        place = [f"--nnodes={nodes.count}", f"--node-rank={nodes.rank}"]
        return [*place, f"--master-addr={nodes.host}", f"--master-port={port}"]


def _find_cause(output: str) -> str:
    """Return the line with the reason for a failure. torchrun's output ends with a table, which hides it."""
    lines = [line.strip() for line in output.splitlines() if "ChildFailedError" not in line]
    return "".join([line for line in lines if "Error" in line or "Signal " in line][-1:])
