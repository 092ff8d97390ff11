"""Starts a job with torchrun."""

from __future__ import annotations

import importlib
import inspect
import sys
from pathlib import Path

import pytest

from support.processes import PROGRAMS, run

NO_SERVER = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"


def check_torchrun(backend: str, count: int, folder: Path) -> None:
    source = inspect.getsource(importlib.import_module("torch.distributed.elastic.rendezvous.dynamic_rendezvous"))
    if "_shared_tcp_store_server" in source and NO_SERVER not in source:
        pytest.skip("this torchrun always listens on every interface")
    # Use a file for the rendezvous, because torchrun's TCP stores listen on every interface.
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint={folder / 'rendezvous'}", "--rdzv-conf=store_type=file"]
    options = [*rendezvous, "--rdzv-id=check", "--nnodes=1", f"--nproc-per-node={count}", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "--monitor-interval=1", f"--log-dir={folder}"]
    run(*command, PROGRAMS / "launched_rank.py", backend, folder, **{NO_SERVER: "1"})
    sums = [(folder / f"sum-{rank}").read_text() for rank in range(count)]
    assert sums == [str(count * (count + 1) // 2)] * count
