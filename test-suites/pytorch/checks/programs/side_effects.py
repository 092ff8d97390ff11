"""Prints what importing and using torch has changed for this process and for its children."""

import json
import locale
import os
import signal
import subprocess
import sys


def state() -> dict[str, object]:
    smallest = float(sys.float_info.min)
    return {
        "the cores that it may use": sorted(os.sched_getaffinity(0)),
        "subnormal numbers": repr(smallest / 4 * 2),
        "the rounding of floats": repr((1 + smallest, 1 - smallest)),
        "the locale of numbers": locale.setlocale(locale.LC_NUMERIC),
        "the handler of Ctrl-C": repr(signal.getsignal(signal.SIGINT)),
        "the working folder": os.getcwd(),
    }


def state_of_a_fork() -> dict[str, object]:
    """Return the state of a forked child, such as a DataLoader's worker."""
    reader, writer = os.pipe()
    if not os.fork():
        torch.set_num_threads(1)
        torch.ones(300, 300).sum()
        os.write(writer, json.dumps(state()).encode())
        os._exit(0)
    os.close(writer)
    return json.loads(os.read(reader, 2**16))


# The check that starts this program is itself a forked child, and may already be bound to one core.
if len(os.sched_getaffinity(0)) == 1:
    os.sched_setaffinity(0, range(os.cpu_count() or 1))
before = state()
import torch  # noqa: E402

torch.set_num_threads(2)
(torch.ones(300, 300) @ torch.ones(300, 300)).exp().sum()
for whose, after in (("this process", state()), ("a forked child", state_of_a_fork())):
    for what in before:
        if before[what] != after[what]:
            print(f"changed for {whose}: {what}, from {before[what]} to {after[what]}")
# Libraries set environment variables, which may break a child that loads the libraries in another order.
if sys.argv[1:]:
    child = subprocess.run([sys.executable, "-c", f"import {', '.join(sys.argv[1:])}"], capture_output=True, text=True)
    if child.returncode:
        print(f"changed for a new interpreter: it cannot import {' and '.join(sys.argv[1:])}:", *child.stderr.split())
