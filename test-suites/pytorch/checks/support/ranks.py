"""Runs several processes that communicate with each other, only over the loopback interface."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
import os
import socket
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import pytest
import torch

LOOPBACK = "127.0.0.1"
TIMEOUT = timedelta(seconds=90)
SKIPPED = 77


def open_listener() -> socket.socket:
    """Open a loopback socket for a store. A store that opens its own socket listens on every interface."""
    return socket.create_server((LOOPBACK, 0))


def open_store(address: tuple[str, int], **options: Any) -> Any:
    """Open a TCPStore. Fall back to the older backend if libuv's does not work and was not requested."""
    try:
        return torch.distributed.TCPStore(*address, timeout=TIMEOUT, **options)
    except NotImplementedError:
        pass  # This version has libuv, but its server cannot use an existing socket.
    except RuntimeError as error:
        # test_features.py checks whether the build may lack libuv.
        if "use_libuv" in options or "without libuv" not in str(error):
            raise
    return torch.distributed.TCPStore(*address, timeout=TIMEOUT, **{**options, "use_libuv": False})


def serve_store(listener: socket.socket, **options: Any) -> Any:
    return open_store(listener.getsockname(), is_master=True, master_listen_fd=listener.detach(), **options)


def join_group(backend: str, store: Any, rank: int, count: int, **options: Any) -> None:
    # PyTorch logs the store, and 2.5 cannot describe a TCPStore where the name service does not answer.
    store = torch.distributed.PrefixStore("group", store)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=TIMEOUT, **options)


def run_in_gloo_group(rank: int, store: Any, check: Any) -> None:
    join_group("gloo", store, rank, 2)
    check(torch.device("cpu"))
    # Do not destroy the group. That holds the GIL while it waits for Gloo's threads, which may need the GIL to free
    # a tensor. On a busy machine, a correct build of 2.7 hangs there.
    torch.distributed.barrier()


def run_ranks(work: Callable[..., None], count: int, *arguments: object) -> None:
    """Call work(rank, store, *arguments) in forked processes, all of which must succeed.

    The caller must not have used a GPU, since its context does not survive a fork.
    """
    context = multiprocessing.get_context("fork")
    errors = context.SimpleQueue()
    with open_listener() as listener:
        processes = [
            context.Process(target=_rank_main, args=(work, rank, count, listener, arguments, errors))
            for rank in range(count)
        ]
        for process in processes:
            process.start()
    try:
        running = {process.sentinel: rank for rank, process in enumerate(processes)}
        while running:
            rank = running.pop(multiprocessing.connection.wait(running)[0])
            processes[rank].join()
            status = processes[rank].exitcode
            if status == SKIPPED:
                pytest.skip(errors.get())
            assert status == 0, f"rank {rank} ended with {status}" if errors.empty() else errors.get()
    finally:
        for process in processes:
            process.kill()
            process.join()


def _rank_main(
    work: Callable[..., None], rank: int, count: int, listener: socket.socket, arguments: tuple, errors: Any
) -> None:
    os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"))
    # NCCL would also use InfiniBand, and listen on a fixed port for its monitoring.
    os.environ.update(NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    torch.set_num_threads(1)
    try:
        store = open_store(listener.getsockname()) if rank else serve_store(listener)
        work(rank, store, *arguments)
        # No rank may close a connection that another still reads. Rank 0 has the store, so it exits last.
        store.set(f"finished/{rank}", "yes")
        store.wait([f"finished/{other}" for other in range(count)])
        store.set(f"leaving/{rank}", "yes")
        if rank == 0:
            store.wait([f"leaving/{other}" for other in range(count)])
    except pytest.skip.Exception as reason:
        errors.put(str(reason))
        sys.exit(SKIPPED)
    except BaseException as error:
        errors.put(f"rank {rank}: {type(error).__name__}: {error}"[:2000])
        raise
