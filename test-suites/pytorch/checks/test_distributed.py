"""Gloo, DDP, RPC and the TCP store, between processes on loopback."""

from __future__ import annotations

import struct
import time
import zlib
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from support.collectives import check_collectives, check_data_parallel
from support.features import need
from support.models import pattern
from support.ranks import run_in_gloo_group, run_ranks

MICRO_BATCHES = 4
RECEIVERS = (1, 2)


@pytest.mark.parametrize("check", [check_collectives, check_data_parallel], ids=["collectives", "data_parallel"])
def test_gloo(check: Any) -> None:
    need("distributed", "gloo")
    run_ranks(run_in_gloo_group, 2, check)


def call_each_other(rank: int, _store: Any, rendezvous: Path) -> None:
    from torch.distributed import rpc

    # Use only sockets, which TP_SOCKET_IFNAME limits to loopback. TensorPipe would also open InfiniBand devices.
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=2, init_method=f"file://{rendezvous}", _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=options)
    other, x = f"worker{1 - rank}", torch.arange(5.0) + rank
    assert rpc.rpc_sync(other, torch.add, (x, 1)).tolist() == [value + rank + 1 for value in range(5)]
    assert rpc.remote(other, torch.mul, (x, 2)).to_here().tolist() == [2 * (value + rank) for value in range(5)]
    rpc.shutdown()


def test_rpc(tmp_path: Path) -> None:
    need("distributed", "gloo", "rpc", "numpy")  # RPC's ranks exchange their devices through NumPy.
    run_ranks(call_each_other, 2, tmp_path / "rendezvous")


def micro_batch(number: int) -> list[float]:
    """Make a batch that is larger than a socket's buffer, so that it arrives in pieces."""
    return pattern(20_000 * (number + 1), phase=number).tolist()


def send_micro_batches(store: Any) -> None:
    store.wait([f"ready/{receiver}" for receiver in RECEIVERS])
    for number in range(MICRO_BATCHES):
        values = micro_batch(number)
        payload = struct.pack(f"{len(values)}f", *values)
        store.set(f"batch/{number}", struct.pack("I", zlib.crc32(payload)) + payload)
    store.wait([f"received/{receiver}" for receiver in RECEIVERS])
    assert store.add("batches received", 0) == MICRO_BATCHES * len(RECEIVERS)


def receive_micro_batches(rank: int, store: Any) -> None:
    store.set(f"ready/{rank}", "yes")
    for number in range(MICRO_BATCHES):
        message = store.get(f"batch/{number}")
        assert struct.unpack("I", message[:4]) == (zlib.crc32(message[4:]),), f"micro-batch {number} is damaged"
        assert torch.frombuffer(bytearray(message[4:]), dtype=torch.float32).tolist() == micro_batch(number)
        store.add("batches received", 1)
    store.set(f"received/{rank}", "yes")


def broadcast_micro_batches(rank: int, store: Any) -> None:
    if rank in RECEIVERS:
        receive_micro_batches(rank, store)
    else:
        send_micro_batches(store)


def test_store_broadcasts_micro_batches() -> None:
    need("distributed")
    run_ranks(broadcast_micro_batches, 1 + len(RECEIVERS))


def wait_for_missing_key(_rank: int, store: Any) -> None:
    start = time.monotonic()
    # 2.5 reports a timeout as "failed to format addr" if the name service does not answer.
    with pytest.raises(RuntimeError, match=r"(?i)time ?out|timed out|failed to format addr"):
        store.wait(["nobody sets this"], timedelta(seconds=0.3))
    assert time.monotonic() - start >= 0.25, "the store did not wait"


def test_store_times_out_on_a_missing_key() -> None:
    need("distributed")
    run_ranks(wait_for_missing_key, 1)


@pytest.mark.parametrize("kind", ["file", "hash"])
def test_local_store(kind: str, tmp_path: Path) -> None:
    need("distributed")
    store = dist.FileStore(str(tmp_path / "store"), 1) if kind == "file" else dist.HashStore()
    store.set("key", "old")
    assert store.add("count", 2) == 2
    assert store.add("count", 3) == 5
    assert store.get("key") == b"old"
    exchanges = [("key", "other"), ("key", "old"), ("absent", "")]
    assert [store.compare_set(key, expected, "new") for key, expected in exchanges] == [b"old", b"new", b"new"]
