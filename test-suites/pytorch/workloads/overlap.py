"""Overlap patterns: blocks on axes, each block timed alone and then with all the others.

An axis is a set of process groups with a stream of its own: a CUDA stream on a GPU, a thread on a CPU. Blocks of one
axis run in order; axes run side by side.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from measuring import Inputs, deviation
from team import TIMEOUT, Team
from torch import distributed

_WARM_UP = 3
Span = tuple  # (start, end) in seconds


@dataclass
class Block:
    axis: str
    run: Callable[[], Any]
    result: torch.Tensor
    # Called outside the timing. An in-place sum would otherwise grow to infinity.
    reset: Callable[[], Any] = lambda: None


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            if name in before:
                os.environ[name] = before[name]
            else:
                del os.environ[name]


def _join(team: Team, axis: dict[str, Any], device: torch.device) -> Any:
    """Return this rank's group on the axis, or None. Every rank must take part in creating every group."""
    own = None
    with _environment(axis["environment"]):
        for ranks in axis["groups"]:
            group = distributed.new_group(ranks, TIMEOUT, "nccl" if device.type == "cuda" else "gloo")
            if team.rank in ranks:
                own = group
                # NCCL reads its variables only now, at the first collective.
                distributed.all_reduce(torch.zeros(1, device=device), group=group)
    return own


def _make_block(spec: dict[str, Any], group: Any, inputs: Inputs) -> Block:
    axis, size = spec["axis"], spec["size"]
    if spec["op"] == "gemm":
        left, right, product = (inputs.uniform(size, size) for _ in range(3))
        return Block(axis, lambda: torch.mm(left, right, out=product), product)
    ranks = distributed.get_process_group_ranks(group)
    share = max(1, size // (torch.finfo(inputs.dtype).bits // 8) // len(ranks))
    whole, part = inputs.uniform(share * len(ranks)), inputs.uniform(share)
    out = torch.empty_like(whole)
    # PyTorch 2.13 renamed these two.
    gather = getattr(distributed, "all_gather_single", None) or distributed.all_gather_into_tensor
    scatter = getattr(distributed, "reduce_scatter_single", None) or distributed.reduce_scatter_tensor
    return {
        "all_reduce": Block(axis, lambda: distributed.all_reduce(out, group=group), out, lambda: out.copy_(whole)),
        "broadcast": Block(axis, lambda: distributed.broadcast(out, ranks[0], group), out, lambda: out.copy_(whole)),
        "all_gather": Block(axis, lambda: gather(out, part, group=group), out),
        "reduce_scatter": Block(axis, lambda: scatter(part, whole, group=group), part),
        "all_to_all": Block(axis, lambda: distributed.all_to_all_single(out, whole, group=group), out),
    }[spec["op"]]


class _Threads:
    def __init__(self, axes: Sequence[str]) -> None:
        self._threads = {axis: ThreadPoolExecutor(1) for axis in axes}

    def run(self, blocks: Mapping[str, Block]) -> dict[str, Span]:
        def timed(block: Block) -> Span:
            start = time.perf_counter()
            block.run()
            return start, time.perf_counter()

        running = {name: self._threads[block.axis].submit(timed, block) for name, block in blocks.items()}
        return {name: future.result() for name, future in running.items()}


class _Streams:
    def __init__(self, axes: Sequence[str]) -> None:
        self._streams = {axis: torch.cuda.Stream() for axis in axes}

    def run(self, blocks: Mapping[str, Block]) -> dict[str, Span]:
        origin = torch.cuda.Event(enable_timing=True)
        events = {name: [torch.cuda.Event(enable_timing=True) for _ in range(2)] for name in blocks}
        origin.record()
        for name, block in blocks.items():
            with torch.cuda.stream(self._streams[block.axis]):
                events[name][0].record()
                block.run()
                events[name][1].record()
        torch.cuda.synchronize()
        return {name: tuple(origin.elapsed_time(event) / 1000 for event in pair) for name, pair in events.items()}


def overlap(team: Team, workload: dict[str, Any]) -> dict[str, Any]:
    parameters = workload["parameters"]
    if workload["device"] == "cuda":
        torch.cuda.set_device(team.local_rank)
    inputs = Inputs(workload["device"], workload["dtype"], seed=team.rank)
    groups = {name: _join(team, axis, inputs.device) for name, axis in parameters["axes"].items()}
    specs = {spec["name"]: spec for spec in parameters["blocks"]}
    blocks = {
        name: _make_block(spec, groups[spec["axis"]], inputs)
        for name, spec in specs.items()
        if groups[spec["axis"]] is not None
    }
    lanes = (_Streams if workload["device"] == "cuda" else _Threads)(list(groups))

    def run(names: Sequence[str]) -> dict[str, float]:
        """Return the seconds of each block, and the total under ''. A block on other ranks has 0."""
        mine = {name: blocks[name] for name in names if name in blocks}
        for block in mine.values():
            block.reset()
        inputs.synchronize()
        team.barrier()
        spans = lanes.run(mine)
        times = [moment for span in spans.values() for moment in span]
        seconds = {name: end - start for name, (start, end) in spans.items()}
        return {**dict.fromkeys(names, 0.0), **seconds, "": max(times) - min(times) if times else 0.0}

    alone, together = [], []
    for _ in range(_WARM_UP + parameters["iterations"]):
        alone.append({name: run([name])[name] for name in specs})
        together.append(run(list(specs)))
    error = deviation([block.result for block in blocks.values()], f"{workload['reference']}.{team.rank}")
    for group in groups.values():
        # NCCL groups use GPU memory. Gloo groups are kept, because destroying one can deadlock (see ranks.py).
        if group is not None and workload["device"] == "cuda":
            distributed.destroy_process_group(group)

    everyone = team.gather({"alone": alone[_WARM_UP:], "together": together[_WARM_UP:], "deviation": error})

    def slowest(mode: str, name: str) -> list[float]:
        return [max(ranks[name] for ranks in step) for step in zip(*(rank[mode] for rank in everyone))]

    pattern = slowest("together", "")
    row = {"seconds": statistics.median(pattern), "deviation": max(rank["deviation"] for rank in everyone)}
    latencies = {name: {"alone": slowest("alone", name), "overlapped": slowest("together", name)} for name in specs}
    return {"rows": {workload["name"]: row}, "overlap": {"pattern": pattern, "blocks": latencies}}
