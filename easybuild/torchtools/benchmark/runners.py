"""Has one target carry out workloads: in forks of a waiting Python, or in ranks started by torchrun."""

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
from easybuild.teststep.targets.environment import thread_environment
from easybuild.torchtools.benchmark.workloads import FOLDER
from easybuild.torchtools.suites.environment import test_environment

Sample = dict[str, Any]
# Seconds for an import, or for one workload beyond its measuring time.
TIMEOUT = 900.0
LOOPBACK = "127.0.0.1"
# Whether glibc returns a step's memory to the kernel, to fault it in again, depends on the luck of the heap's layout,
# and can double a convolution's time. 32 MiB is where its own moving threshold ends.
_STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**34)}
# Threads sleep as soon as they have no work, in OpenBLAS and in any OpenMP.
NO_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE"}


@dataclass(frozen=True)
class Nodes:
    """Where this node stands among those that run the same command."""

    count: int = 1
    rank: int = 0
    host: str = LOOPBACK
    port: int = 0

    @property
    def is_local(self) -> bool:
        return self.host == "localhost" or self.host.startswith("127.")


class Lost(Exception):
    """The target's process ended, or never answered."""


def _ending(code: int | None, output: str) -> str:
    last = "".join(output.strip().splitlines()[-1:])[:300]
    return f"the process {'did not finish in time' if code is None else describe_exit(code)}" + (last and f": {last}")


def _environment(session: Session, threads: int) -> dict[str, str]:
    caches = {name: value for name, value in test_environment(session.scratch).items() if "SOCKET_IFNAME" not in name}
    heap = {name: session.target.environment.get(name, value) for name, value in _STEADY_HEAP.items()}
    return {**caches, **heap, **thread_environment(threads)}


def _read_results(output: Path) -> dict[str, Sample]:
    results: dict[str, Sample] = {}
    for line in output.read_text().splitlines():
        with contextlib.suppress(ValueError):  # Cut short by a kill.
            result = json.loads(line)
            # When a rank fails, the others follow. The first knows why.
            results.setdefault(result.pop("workload"), result)
    return results


def _with_blame(results: dict[str, Sample], specs: Sequence[Mapping[str, Any]], cause: str) -> dict[str, Sample]:
    """Blame the first workload without a result for the end of the process, unless a failure was reported."""
    unfinished = [spec["name"] for spec in specs if spec["name"] not in results]
    if unfinished and not any("failed" in result for result in results.values()):
        results[unfinished[0]] = {"failed": cause}
    return results


class ForkServer:
    """A Python that has imported torch and waits, with no thread running, for orders."""

    def __init__(self, session: Session, threads: int, may_spin: bool = True) -> None:
        self._session, self._threads = session, threads
        self._folder = Path(tempfile.mkdtemp(dir=session.scratch))
        self.is_alive = True
        environment, script = _environment(session, threads), str(FOLDER / "serve.py")
        environment.update({} if may_spin else NO_SPINNING)
        self._server = session.pool.start_server("script", environment, self._folder / "log", False, path=script)
        self.import_seconds: float = self._receive("imported", TIMEOUT)["seconds"]

    def run(self, specs: Sequence[Mapping[str, Any]]) -> dict[str, Sample]:
        """Measure the first workloads at least, up to one that fails."""
        output = self._folder / "results.jsonl"
        output.write_text("")
        self._session.pool.send(self._server.inner, workloads=specs, threads=self._threads, output=str(output))
        try:
            cause = _ending(self._receive("done", sum(TIMEOUT + 2 * spec["seconds"] for spec in specs))["code"], "")
        except Lost as error:
            cause = str(error)
        return _with_blame(_read_results(output), specs, cause)

    def close(self) -> None:
        """Stop it and wait for the end, so that tearing down the process does not weigh on the next measurement."""
        if self.is_alive:
            self._session.pool.stop(self._server.keeper)
        while self.is_alive:
            self._poll()

    def _receive(self, event: str, timeout: float) -> Message:
        if not self.is_alive:
            raise Lost("the process ended before it was given its workloads")
        end = time.monotonic() + timeout
        while not self._session.stop_reason:
            messages = self._poll()
            if event in messages:
                return messages[event]
            if "exit" in messages:
                raise Lost(_ending(messages["exit"]["code"], messages["exit"]["output"]))
            if time.monotonic() > end:
                self.close()
                raise Lost(_ending(None, ""))
        raise KeyboardInterrupt

    def _poll(self) -> dict[str, Message]:
        """What it has said, by event. Only its keeper can tell how it ended."""
        messages = {
            message["event"]: message
            for sender, message in self._session.pool.poll(POLL_INTERVAL)
            if sender is (self._server.keeper if message["event"] == "exit" else self._server.inner)
        }
        self.is_alive &= "exit" not in messages
        return messages


class Torchrun:
    """Launches ranks. All targets share one, as the nodes keep in step by counting its launches."""

    def __init__(self, nodes: Nodes, threads: int, shared_folder: Path) -> None:
        self._nodes, self._threads, self._shared_folder = nodes, threads, shared_folder
        self._launches = 0

    def run(self, session: Session, specs: Sequence[Mapping[str, Any]], processes: int) -> dict[str, Sample]:
        """Measure the first workloads at least, up to one that fails."""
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
        environment = _environment(session, threads)
        if nodes.is_local:
            environment.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        if nodes.count == 1:
            environment["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--monitor-interval=0.2"]
        arguments = [*launcher, *self._rendezvous(folder), str(FOLDER / "ranks.py"), str(folder / "order.json")]
        finished = session.run_python(arguments, TIMEOUT * (1 + len(specs)), environment)
        if session.stop_reason:
            raise KeyboardInterrupt
        return _with_blame(_read_results(output), specs, _ending(finished.code, _cause(finished.output)))

    def _rendezvous(self, folder: Path) -> list[str]:
        nodes = self._nodes
        if nodes.count == 1:
            # By file, because torchrun's own store listens on every interface.
            by_file = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agents"]
            return ["--nnodes=1", f"--local-addr={LOOPBACK}", *by_file]
        self._launches += 1
        # A quick node must not join the store of the launch before, which the first node may not have closed yet.
        port = nodes.port + (self._launches - 1) % 2
        place = [f"--nnodes={nodes.count}", f"--node-rank={nodes.rank}"]
        return [*place, f"--master-addr={nodes.host}", f"--master-port={port}"]


def _cause(output: str) -> str:
    """Pick the line that gives the reason. torchrun ends on a table, in which that is hard to find."""
    lines = [line.strip() for line in output.splitlines() if "ChildFailedError" not in line]
    return "".join([line for line in lines if "Error" in line or "Signal " in line][-1:])
