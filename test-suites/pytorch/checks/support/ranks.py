"""Several processes that talk to each other, on loopback alone."""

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
PATIENCE = timedelta(seconds=90)
SKIPPED = 77


def listening_socket() -> socket.socket:
    """Open a socket on loopback for a store. One that opens its own listens on every interface."""
    return socket.create_server((LOOPBACK, 0))


def open_store(address: tuple[str, int], **options: Any) -> Any:
    """Open a TCPStore, with the older backend where libuv's cannot serve and was not asked for by name."""
    try:
        return torch.distributed.TCPStore(*address, timeout=PATIENCE, **options)
    except NotImplementedError:
        pass  # libuv is there, or the error would be another, but its server cannot yet be given a socket.
    except RuntimeError as error:
        # Whether a build may lack libuv is for the check of its features to say.
        if "use_libuv" in options or "without libuv" not in str(error):
            raise
    return torch.distributed.TCPStore(*address, timeout=PATIENCE, **{**options, "use_libuv": False})


def serve_store(listener: socket.socket, **options: Any) -> Any:
    return open_store(listener.getsockname(), is_master=True, master_listen_fd=listener.detach(), **options)


def join_group(backend: str, store: Any, rank: int, count: int, **options: Any) -> None:
    # PyTorch logs the store, and 2.5 cannot describe a TCPStore where the name service does not answer.
    store = torch.distributed.PrefixStore("group", store)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=PATIENCE, **options)


def in_gloo_group(rank: int, store: Any, check: Any) -> None:
    join_group("gloo", store, rank, 2)
    check(torch.device("cpu"))
    # The group is left to the end of the process. Destroying it holds the GIL while it waits for Gloo's threads,
    # which may need the GIL to free a tensor: on a busy machine, a healthy 2.7 hangs there.
    torch.distributed.barrier()


def run_ranks(work: Callable[..., None], count: int, *arguments: object) -> None:
    """Call work(rank, store, *arguments) in forked processes, all of which must succeed.

    The caller must not have used a GPU, since its context does not survive a fork.
    """
    context = multiprocessing.get_context("fork")
    complaints = context.SimpleQueue()
    with listening_socket() as listener:
        processes = [
            context.Process(target=_rank_main, args=(work, rank, count, listener, arguments, complaints))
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
                pytest.skip(complaints.get())
            assert status == 0, f"rank {rank} ended with {status}" if complaints.empty() else complaints.get()
    finally:
        for process in processes:
            process.kill()
            process.join()


def _rank_main(
    work: Callable[..., None], rank: int, count: int, listener: socket.socket, arguments: tuple, complaints: Any
) -> None:
    os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"))
    # NCCL would also use InfiniBand, and listen on a fixed port for its monitoring.
    os.environ.update(NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    torch.set_num_threads(1)
    try:
        store = open_store(listener.getsockname()) if rank else serve_store(listener)
        work(rank, store, *arguments)
        # Nobody closes a connection that another still reads. The store goes down with rank 0, which leaves last.
        store.set(f"finished/{rank}", "yes")
        store.wait([f"finished/{other}" for other in range(count)])
        store.set(f"leaving/{rank}", "yes")
        if rank == 0:
            store.wait([f"leaving/{other}" for other in range(count)])
    except pytest.skip.Exception as reason:
        complaints.put(str(reason))
        sys.exit(SKIPPED)
    except BaseException as error:
        complaints.put(f"rank {rank}: {type(error).__name__}: {error}"[:2000])
        raise
