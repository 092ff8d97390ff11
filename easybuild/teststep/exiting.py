"""Ends a command. Exit code 1 means failed tests, so an error in the runner must never return it."""

from __future__ import annotations

import errno
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from easybuild.teststep.errors import BAD_USAGE, UNFINISHED, InputError, PlanningStopped, StorageError

_CHECK_LIMITS = "Check the free space and inodes (`df`, `df -i`), your quota and the limits (`ulimit -a`)."


def run_command(program: str, command: Callable[[], int]) -> int:
    """Return the command's exit code, or turn its exception into one message and a code."""
    try:
        return command()
    except (KeyboardInterrupt, PlanningStopped) as stop:
        _print_error(f"{program}: {'stopped while planning' if isinstance(stop, PlanningStopped) else 'interrupted'}")
        return UNFINISHED
    except Exception as error:
        _print_error(f"{program}: error: {_explain(error)}")
        return BAD_USAGE
    finally:
        _drop_unwritable_output()


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return "the runner ran out of memory. Check the free memory, the job's limit and `ulimit -v`."
    text = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, (OSError, StorageError, ImportError)) or "new thread" in text:
        return f"the runner cannot work here ({text}). {_CHECK_LIMITS}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
    return f"a fault in the runner itself ({type(error).__name__}: {text}; {place}). Please report it."


def _print_error(text: str) -> None:
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def _drop_unwritable_output() -> None:
    """Redirect unwritable streams to /dev/null: a failed final flush would exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
