"""The benchmark's server in the target.

Imports torch, reports how long that took, and then runs each request in a forked child. So every measurement has
a fresh heap, a crash costs one workload, and no thread of a waiting target spins on the cores of the one being timed.
"""

from __future__ import annotations

import faulthandler
import os
import time
from typing import Any


def run_order(order: dict[str, Any]) -> None:
    import ctypes

    import measuring
    import models
    import operators
    import torch

    for workload in order["workloads"]:
        try:
            inputs = measuring.Inputs(workload["device"], workload["dtype"])
            make = getattr(operators, workload["kind"], None) or getattr(models, workload["kind"])
            # Threads spin for a while after their work, so none may work on the inputs or results before the timing.
            torch.set_num_threads(1)
            case = make(inputs, **workload["parameters"])
            torch.set_num_threads(order["threads"])
            if workload["one_openblas_thread"]:
                ctypes.CDLL(torch._C.__file__).openblas_set_num_threads(1)
            result = case.step()
            seconds = measuring.time_step(case.step, workload["seconds"], inputs.synchronize)
            deviation = measuring.deviation(case.comparable(result), workload["reference"])
        except Exception as error:
            measuring.record(order, workload, failed=measuring.describe_error(error))
            return  # A GPU may be unusable after an error. The remaining workloads are requested again.
        row = {"seconds": seconds, "amount": case.amount, "unit": case.unit, "deviation": deviation}
        measuring.record(order, workload, rows={workload["name"]: row})


def main(channel: Any) -> None:
    faulthandler.enable()
    start = time.perf_counter()
    import torch  # noqa: F401

    import_seconds = time.perf_counter() - start
    import models  # noqa: F401
    import operators  # noqa: F401

    channel.send("imported", seconds=import_seconds)
    while order := channel.receive():
        child = os.fork()
        if child == 0:
            run_order(order)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        channel.send("done", code=code)
    os._exit(0)
