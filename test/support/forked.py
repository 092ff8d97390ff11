"""Runs a command in a fork of a process that has already imported it. The imports are half of a short run.

All forks share one hash seed, and an interpreter's own start-up variables have no effect on them. A test that depends
on either needs a new interpreter.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

# A name that cannot be imported is ignored, and only makes the runs slower.
_PRELOADED = [
    "easybuild.teststep.commands.run_test_suite",
    "easybuild.torchtools.cli",
    "easybuild.torchtools.suites.adapter",
]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([*_PRELOADED, __name__])
# Only the tests enable this. The benchmarks measure the whole command.
is_enabled = False


def run_module(module, arguments, cwd, timeout):
    """Do what `python -m MODULE ARGUMENT...` does. Return the exit code, and stdout together with stderr."""
    with tempfile.NamedTemporaryFile() as output:
        process = _CONTEXT.Process(target=_run, args=(module, arguments, cwd, dict(os.environ), output.name))
        process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, "the command did not end in time"
        finally:
            process.kill()
        return process.exitcode, Path(output.name).read_text()


def _run(module, arguments, cwd, environment, output):
    gc.freeze()  # Looking for garbage among the imports would copy all their memory.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
