"""The warm process: imports the heavy modules once, then forks a kept child for each test file."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import signal
import sys
import traceback

from . import change, keeper
from .channel import Channel


def main(address: str, name: str) -> None:
    change.restart_with_changed_variables()
    keeper.enable_stack_traces()
    channel = Channel(address, name)
    setup = channel.receive()
    if setup is None:
        return
    _borrow(setup["lent"])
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


def _borrow(lent: dict[str, str]) -> None:
    """Put the lent packages that the target lacks on the path, for subprocesses too."""
    missing = {name for name in lent if importlib.util.find_spec(name) is None}
    if "pytest" in missing and "pluggy" in lent:
        missing.add("pluggy")  # The two only work in matching versions.
    folders = [lent[name] for name in sorted(missing)]
    if folders:
        sys.path[:0] = folders
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
