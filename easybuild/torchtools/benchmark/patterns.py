"""Overlap patterns: reads their axes and blocks, assigns ranks to the axes, and summarises the results."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from easybuild.teststep.errors import did_you_mean
from easybuild.teststep.lists import fields
from easybuild.teststep.lists.yaml_nodes import Value

GEMM = "gemm"
OPERATIONS = (GEMM, "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")


@dataclass(frozen=True)
class Axis:
    source: Value
    # Either only these ranks, or all ranks in groups of `group_size` (0: one group) that are `stride` apart.
    ranks: tuple[int, ...]
    group_size: int
    stride: int
    environment: Mapping[str, str]

    def groups(self, world: int) -> list[list[int]]:
        if self.ranks:
            if max(self.ranks) >= world:
                raise self.source.error(f"there is no rank {max(self.ranks)} among {world}. Raise `processes`.")
            return [sorted(self.ranks)]
        span = (self.group_size or max(1, world // self.stride)) * self.stride
        if world % span:
            raise self.source.error(
                f"{world} rank(s) do not divide into groups of {span // self.stride}, {self.stride} apart. "
                "Change `group_size`, `stride` or `processes`."
            )
        starts = (first + offset for first in range(0, world, span) for offset in range(self.stride))
        return [list(range(start, start + span, self.stride)) for start in starts]


@dataclass(frozen=True)
class Block:
    name: str
    op: str
    axis: str
    # A GEMM's rows and columns, or the bytes of a collective's whole buffer on one rank.
    size: int


def read_axes(value: Value | None) -> dict[str, Axis]:
    axes = {}
    for name, source in fields.read_named(value, "`axes`").items():
        keys = fields.read_mapping(source, ("ranks", "group_size", "stride", "environment"), f"axis '{name}'")
        ranks = tuple(dict.fromkeys(map(fields.read_count, fields.read_items(keys.get("ranks")))))
        if ranks and keys.keys() & {"group_size", "stride"}:
            raise source.error("an axis takes either `ranks`, or `group_size` and `stride`. Remove one.")
        variables = fields.read_named(keys.get("environment"), "`environment`")
        environment = {key: "" if item.content is None else fields.read_text(item) for key, item in variables.items()}
        size, stride = fields.read_count(keys.get("group_size"), 1, 0), fields.read_count(keys.get("stride"), 1, 1)
        axes[name] = Axis(source, ranks, size, stride, environment)
    return axes


def read_blocks(value: Value | None, axes: Mapping[str, Axis]) -> list[Block]:
    blocks = []
    uses: Counter[str] = Counter()
    for entry in fields.read_items(value):
        keys = fields.read_mapping(entry, ("op", "axis", "size"), "a block")
        if len(keys) < 3:
            raise entry.error("a block needs `op`, `axis` and `size`, like {op: all_reduce, axis: data, size: 4M}.")
        op, axis = fields.read_choice(keys["op"], OPERATIONS, "operation"), fields.read_text(keys["axis"])
        if axis not in axes:
            raise keys["axis"].error(f"there is no axis '{axis}'.{did_you_mean(axis, axes)} Add it to `axes`.")
        uses[op] += 1
        size = fields.read_count(keys["size"], 1) if op == GEMM else fields.read_byte_count(keys["size"])
        blocks.append(Block(op if uses[op] == 1 else f"{op}-{uses[op]}", op, axis, size))
    return blocks


def bus_bytes(block: Block, ranks: int) -> float:
    """Return the bytes on the busiest link, as NCCL's tests count them, so that group sizes can be compared."""
    others = (ranks - 1) / ranks
    return block.size * {"all_reduce": 2 * others, "broadcast": min(ranks - 1, 1)}.get(block.op, others)


def overlap_share(axes_alone: Sequence[float], together: float) -> float | None:
    """Return 0 if the axes took as long as one after the other, up to 1 if they took only as long as the slowest."""
    hideable = sum(axes_alone) - max(axes_alone)
    return min(1.0, max(0.0, (sum(axes_alone) - together) / hideable)) if hideable > 0 else None


def latency(samples: Sequence[float]) -> dict[str, float]:
    ordered = sorted(samples)
    p99 = ordered[math.ceil(0.99 * len(ordered)) - 1]
    return {"mean": statistics.fmean(ordered), "min": ordered[0], "max": ordered[-1], "p99": p99}


def summarise(blocks: Sequence[Block], sizes: Mapping[str, int], runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Summarise a pattern. `sizes` has the ranks per group of each axis, and `runs` the samples of each round."""
    rows = []
    axes_alone: dict[str, float] = dict.fromkeys((block.axis for block in blocks), 0.0)
    for block in blocks:
        row: dict[str, Any] = {**vars(block), "ranks": sizes[block.axis]}
        for mode in ("alone", "overlapped"):
            samples = [seconds for run in runs for seconds in run["blocks"][block.name][mode]]
            row[mode] = figures = latency(samples)
            if block.op == GEMM:
                figures["flops"] = 2 * block.size**3 / figures["mean"]
            else:
                figures["bus_bandwidth"] = bus_bytes(block, row["ranks"]) / figures["mean"]
            if mode == "alone":
                axes_alone[block.axis] += statistics.median(samples)
        rows.append(row)
    pattern = [seconds for run in runs for seconds in run["pattern"]]
    # A collective with one rank moves no data, and hiding its launch time would look like overlap.
    is_idle = any(row["op"] != GEMM and row["ranks"] == 1 for row in rows)
    share = None if is_idle else overlap_share(list(axes_alone.values()), statistics.median(pattern))
    return {"blocks": rows, "together": latency(pattern), "share": share, "samples": len(pattern)}
