"""Helpers for all workloads: equal inputs, timing, and the comparison of results between targets."""

from __future__ import annotations

import json
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

# Calls are timed in batches of at least this many seconds, so that the clock and GPU synchronisation are negligible.
_SHORTEST_BATCH = 0.002
_FEWEST_BATCHES = 3


class Unavailable(Exception):
    """The target lacks something optional. The workload is skipped, with this reason."""


@dataclass
class Case:
    step: Callable[[], Any]
    # Work per step, where it is well defined.
    amount: float = 0
    unit: str = ""
    # Turns what a step returned into the tensors to compare, where that is not unique or not a tensor.
    comparable: Callable[[Any], Sequence[torch.Tensor]] = lambda result: [result]


class Inputs:
    """Draws the same numbers in every build: uniform single-precision draws on the CPU involve no arithmetic."""

    def __init__(self, device: str, dtype: str, seed: int = 0) -> None:
        self.device, self.dtype = torch.device(device), getattr(torch, dtype)
        self._generator = torch.Generator().manual_seed(seed)

    def uniform(self, *shape: int, scale: float = 1.0) -> torch.Tensor:
        values = torch.rand(shape, generator=self._generator).sub_(0.5).mul_(2 * scale)
        return values.to(self.device, self.dtype)

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()


def time_step(step: Callable[[], Any], seconds: float, synchronize: Callable[[], None]) -> float:
    """Return the median seconds per call, after a warm-up of half the measuring time."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            step()
        synchronize()
        return (time.perf_counter() - start) / calls

    def batches(calls: int, duration: float, fewest: int) -> list[float]:
        end, times = time.perf_counter() + duration, []
        while len(times) < fewest or time.perf_counter() < end:
            times.append(batch(calls))
        return times

    synchronize()
    calls = math.ceil(_SHORTEST_BATCH / min(batches(1, seconds / 2, 1)))
    return statistics.median(batches(calls, seconds, _FEWEST_BATCHES))


def deviation(tensors: Sequence[torch.Tensor], reference_file: str) -> float:
    """Return the largest difference from the first target's results, relative to the tensor's largest value."""
    tensors = [tensor.detach().cpu().contiguous() for tensor in tensors]
    if not all(torch.isfinite(tensor).all() for tensor in tensors):
        raise ArithmeticError("the result contains NaN or infinity")
    if not os.path.exists(reference_file):
        torch.save(tensors, reference_file + ".part")
        os.replace(reference_file + ".part", reference_file)
        return 0.0
    worst = 0.0
    for found, expected in zip(tensors, torch.load(reference_file, weights_only=True)):
        if found.shape != expected.shape:
            raise ArithmeticError(f"the result has the shape {tuple(found.shape)}, not {tuple(expected.shape)}")
        if not torch.equal(found, expected):
            exact = torch.promote_types(found.dtype, torch.float32)
            error = (found.to(exact) - expected.to(exact)).abs().max().item()
            worst = max(worst, error / (expected.abs().max().item() or 1.0))
    return worst


def record(order: dict[str, Any], workload: dict[str, Any], **result: Any) -> None:
    """Write a workload's result at once, so that a crash loses only the running workload."""
    with open(order["output"], "ab", buffering=0) as file:
        file.write(json.dumps({"workload": workload["name"], **result}).encode() + b"\n")


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
