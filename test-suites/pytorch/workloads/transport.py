"""Micro-batch transport: rank 0 sends a batch to every other rank, and the clock stops at the last acknowledgement."""

from __future__ import annotations

import importlib.util
import os
import random
import shutil
import socket
import statistics
import tempfile
import time
import zlib
from typing import Any

from measuring import Unavailable
from team import TIMEOUT, Team
from torch import distributed

_WARM_UP = 2
# TCPStore's libuv server refuses a value over 8 MB.
_STORE_PIECE = 4 * 2**20
_FILE_POLL = 50e-6


class StoreLink:
    def __init__(self, team: Team) -> None:
        self._rank = team.rank
        port, self.note = team.get_from_first(None if team.rank else self._serve(team))
        if team.rank:
            self._store = distributed.TCPStore(team.host, port, None, False, TIMEOUT)

    def _serve(self, team: Team) -> tuple[int, str]:
        def start(port: int, **options: Any) -> Any:
            return distributed.TCPStore(team.host, port, None, True, TIMEOUT, wait_for_workers=False, **options)

        if team.listen_on == "0.0.0.0":
            self._store = start(0)
            return self._store.port, ""
        # Open the socket here, because the store would listen on every interface.
        listener = socket.create_server((team.listen_on, 0))
        port, descriptor = listener.getsockname()[1], listener.detach()
        try:
            self._store = start(port, master_listen_fd=descriptor)
        except NotImplementedError:
            self._store = start(port, master_listen_fd=descriptor, use_libuv=False)
            return port, "TCPStore's older server was timed, as this version's libuv server cannot use only loopback"
        return port, ""

    def send(self, rank: int, data: bytes) -> None:
        # A short piece ends the message. That piece may be empty.
        for start in range(0, len(data) + 1, _STORE_PIECE):
            self._store.set(f"{self._rank}>{rank}@{start}", data[start : start + _STORE_PIECE])

    def receive(self, rank: int) -> bytes:
        pieces: list[bytes] = []
        while not pieces or len(pieces[-1]) == _STORE_PIECE:
            key = f"{rank}>{self._rank}@{len(pieces) * _STORE_PIECE}"
            pieces.append(self._store.get(key))
            self._store.delete_key(key)
        return b"".join(pieces)

    def close(self) -> None:
        del self._store


class FileLink:
    def __init__(self, team: Team) -> None:
        self._rank = team.rank
        self._folder = team.get_from_first(
            None if team.rank else tempfile.mkdtemp(prefix=".transport-", dir=team.folder)
        )
        if not all(team.gather(os.path.isdir(self._folder))):
            self.close()
            raise Unavailable("the output folder is not shared between the nodes")

    def send(self, rank: int, data: bytes) -> None:
        path = os.path.join(self._folder, f"{self._rank}-to-{rank}")
        with open(path + ".part", "wb") as file:
            file.write(data)
        os.rename(path + ".part", path)

    def receive(self, rank: int) -> bytes:
        path = os.path.join(self._folder, f"{rank}-to-{self._rank}")
        end = time.monotonic() + TIMEOUT.total_seconds()
        while not os.path.exists(path):
            if time.monotonic() > end:
                raise TimeoutError(f"{path} never appeared")
            time.sleep(_FILE_POLL)
        with open(path, "rb") as file:
            data = file.read()
        os.unlink(path)
        return data

    def close(self) -> None:
        if self._rank == 0:
            shutil.rmtree(self._folder, ignore_errors=True)


class ZmqLink:
    def __init__(self, team: Team) -> None:
        if not all(team.gather(importlib.util.find_spec("zmq") is not None)):
            raise Unavailable("pyzmq is not installed")
        import zmq

        self._context = zmq.Context()
        self._context.setsockopt(zmq.RCVTIMEO, int(TIMEOUT.total_seconds() * 1000))
        self._sockets = {rank: self._context.socket(zmq.PAIR) for rank in ([0] if team.rank else range(1, team.size))}
        address = f"tcp://{team.listen_on}"
        ports = team.get_from_first(
            [] if team.rank else [end.bind_to_random_port(address) for end in self._sockets.values()]
        )
        if team.rank:
            self._sockets[0].connect(f"tcp://{team.host}:{ports[team.rank - 1]}")

    def send(self, rank: int, data: bytes) -> None:
        self._sockets[rank].send(data, copy=False)

    def receive(self, rank: int) -> bytes:
        return self._sockets[rank].recv()

    def close(self) -> None:
        self._context.destroy(linger=0)


LINKS = {"tcpstore": StoreLink, "files": FileLink, "zeromq": ZmqLink}


def _make_receipt(data: bytes, thorough: bool) -> bytes:
    return f"{len(data)} {zlib.crc32(data) if thorough else ''}".encode()


def _deliver(team: Team, link: Any, size: int, iterations: int) -> list[float]:
    """Send batches. Their content is checked only while warming up, or a checksum would be timed too."""
    batch = b"" if team.rank else random.Random(size).getrandbits(8 * size).to_bytes(size, "little")
    times = []
    team.barrier()
    for number in range(_WARM_UP + iterations):
        thorough = number < _WARM_UP
        if team.rank:
            link.send(0, _make_receipt(link.receive(0), thorough))
            continue
        start = time.perf_counter()
        for rank in range(1, team.size):
            link.send(rank, batch)
        receipts = [link.receive(rank) for rank in range(1, team.size)]
        times.append(time.perf_counter() - start)
        if set(receipts) != {_make_receipt(batch, thorough)}:
            raise ValueError(f"a batch of {size} bytes arrived changed")
    return times[_WARM_UP:]


def transport(team: Team, workload: dict[str, Any]) -> dict[str, Any]:
    parameters = workload["parameters"]
    link = LINKS[parameters["over"]](team)
    rows = {}
    for label, size in parameters["sizes"].items():
        times = team.get_from_first(_deliver(team, link, size, parameters["iterations"]))
        row = {"seconds": statistics.median(times), "amount": size * (team.size - 1), "unit": "B"}
        rows[f"{workload['name']}/{label}"] = {**row, "note": getattr(link, "note", "")}
    team.barrier()
    # Do not close after an error: the other ranks would report the lost link before this rank reports the cause.
    link.close()
    return {"rows": rows}
