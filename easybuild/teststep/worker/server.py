"""The warm process: imports the heavy modules once, then forks a kept child for each test file."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import signal
import sys
import traceback

from . import bytecode, change, keeper
from .borrowing import borrow
from .channel import Channel


def _keep_temporary_files() -> None:
    """The files and folders that the imports made serve all children, so the first to end must not remove them."""
    # Not at the top, so that the package loads its libraries first, as it does for its users.
    import shutil
    import tempfile
    import weakref

    removers = (shutil.rmtree, os.remove, os.unlink, os.rmdir)
    for remover in removers:
        atexit.unregister(remover)
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        owner, function, *_ = finalizer.peek() or (None, None)
        if isinstance(owner, tempfile.TemporaryDirectory):
            finalizer.detach()
            atexit.unregister(owner.cleanup)
        elif function in removers:
            finalizer.detach()


def main(address: str, name: str) -> None:
    change.restart_with_changed_variables()
    keeper.enable_stack_traces()
    channel = Channel(address, name)
    setup = channel.receive()
    if setup is None:
        return
    borrow(setup["lent"])
    sys.argv[1:] = setup["arguments"]
    # Nothing imported here is ever freed, so looking for garbage only costs time, and shared pages after the fork.
    gc.disable()
    for module in setup["preload"]:
        try:
            importlib.import_module(module)
        except Exception:
            traceback.print_exc()  # Each file that needs the module reports this as its own import error.
    change.run_statement()
    from . import loader

    loader.warm_up()
    _keep_temporary_files()
    # Only now, or pytest and the standard library would be compiled anew.
    if setup["preload"]:
        bytecode.cache_if_missing(setup["preload"][0], setup["bytecode"])
    gc.freeze()
    gc.enable()
    sys.stdout.flush()
    sys.stderr.flush()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request = channel.receive()
        if request is None:
            os._exit(0)
        if os.fork() == 0:
            break

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel.close()
    channel = Channel(address, request["name"])
    order = channel.receive()
    if order is None:
        os._exit(0)
    keeper.fork_kept_child(channel, order["log"], python_stacks=True)
    keeper.enable_stack_traces()
    # Returning from here is a normal interpreter exit, so a crash during shutdown is seen.
    loader.run(channel, order)
