"""Usage: serve.py SOCKET

Imports torch, says how long that took, and then carries out each order in a forked child. So every measurement has
a fresh heap, a crash costs one workload, and no thread of a waiting target spins on the cores of the one being timed.
"""

from __future__ import annotations

import faulthandler
import json
import os
import socket
import sys
import time
from typing import Any


def carry_out(order: dict[str, Any]) -> None:
    import measuring
    import models
    import operators

    for workload in order["workloads"]:
        try:
            inputs = measuring.Inputs(workload["device"], workload["dtype"])
            make = getattr(operators, workload["kind"], None) or getattr(models, workload["kind"])
            case = make(inputs, **workload["parameters"])
            deviation = measuring.deviation(case.comparable(case.step()), workload["reference"])
            seconds = measuring.time_step(case.step, workload["seconds"], inputs.synchronize)
        except Exception as error:
            measuring.record(order, workload, failed=measuring.describe_error(error))
            return  # A GPU may be unusable after an error. The rest is ordered again.
        row = {"seconds": seconds, "amount": case.amount, "unit": case.unit, "deviation": deviation}
        measuring.record(order, workload, rows={workload["name"]: row})


def main(address: str) -> None:
    faulthandler.enable()
    start = time.perf_counter()
    import torch

    import_seconds = time.perf_counter() - start
    import models  # noqa: F401
    import operators  # noqa: F401

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    connection.sendall(json.dumps({"import_seconds": import_seconds}).encode() + b"\n")
    for line in connection.makefile("rb"):
        child = os.fork()
        if child == 0:
            order = json.loads(line)
            torch.set_num_threads(order["threads"])
            carry_out(order)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        connection.sendall(json.dumps({"code": code}).encode() + b"\n")
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
