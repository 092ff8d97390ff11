"""The server: imports the large modules once, and then forks a child with a keeper for each test file."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from typing import Any

from . import change, keeper, preloading
from .channel import Channel
from .provided_tools import add_missing_tools


def main(address: str, name: str) -> None:
    change.restart_with_changed_variables()
    keeper.enable_stack_traces()
    channel = Channel(address, name)
    setup = channel.receive()
    if setup is None:
        return
    for variable in setup["unset"]:
        os.environ.pop(variable, None)
    add_missing_tools(setup["provided"])
    sys.argv[1:] = setup["arguments"]
    if not setup["is_plain"]:
        # Nothing imported here is ever freed, so looking for garbage only costs time, and shared pages after the fork.
        gc.disable()
    preloading.import_all(setup["preload"])
    change.run_statement()
    runner = importlib.import_module(f"{__package__}.{setup['runner']}_runner")
    from . import file_setup

    if setup["is_plain"]:
        request = _receive(channel)
    else:
        runner.warm_up()
        if setup["preload"]:
            preloading.keep_temporary_files()
        request = _fork_on_request(channel)
    channel.close()
    channel = Channel(address, request["name"])
    order = {**_receive(channel), "is_plain": setup["is_plain"], "bytecode": setup["bytecode"]}
    keeper.fork_kept_child(channel, order["log"], python_stacks=True)
    keeper.enable_stack_traces()
    # Returning from here is a normal interpreter exit, so a crash during shutdown is seen.
    runner.run(*file_setup.prepare(channel, order), order)


def _fork_on_request(channel: Channel) -> dict[str, Any]:
    """Fork for each request, and return that request in the child. The parent never returns."""
    preloading.freeze_imports()
    gc.enable()
    sys.stdout.flush()
    sys.stderr.flush()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request = _receive(channel)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return request


def _receive(channel: Channel) -> dict[str, Any]:
    return channel.receive() or os._exit(0)
