"""Reads and checks the YAML files that choose and size the workloads."""

from __future__ import annotations

import fnmatch
import os
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.lists import fields, yaml_nodes
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.units import parse_duration
from easybuild.torchtools.benchmark import patterns
from easybuild.torchtools.suites.environment import SHIPPED

FOLDER = SHIPPED / "workloads"
IMPORT, OVERLAP, TRANSPORT = "import", "overlap", "transport"
CPU, GPU = "cpu", "cuda"
# The allowed difference between targets, relative to a result's largest value. The first dtype is the default.
_TOLERANCES = {"float32": 1e-3, "float64": 1e-9, "bfloat16": 0.05, "float16": 0.01}
# On a GPU, cuDNN computes single-precision convolutions with a 10-bit mantissa.
_GPU_FLOAT32_TOLERANCE = 0.01
_SECONDS = 0.15
_MAX_BATCH_BYTES = 2**28 - 1
_NUMERIC_KEYS = ("device", "dtype", "tolerance")
_OWN_KEYS = {
    IMPORT: (),
    OVERLAP: ("axes", "blocks", "processes", "iterations", *_NUMERIC_KEYS),
    TRANSPORT: ("over", "sizes", "processes", "iterations"),
}


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    device: str = CPU
    dtype: str = "float32"
    tolerance: float = 0.0
    # How long each round measures the workload.
    seconds: float = _SECONDS
    # Ranks per node. 0 means one rank for each GPU.
    processes: int = 1
    parameters: Mapping[str, Any] = field(default_factory=dict)
    axes: Mapping[str, patterns.Axis] = field(default_factory=dict)
    blocks: Sequence[patterns.Block] = ()

    @property
    def has_ranks(self) -> bool:
        return self.kind in (OVERLAP, TRANSPORT)


def load_workloads(files: Sequence[str], only: Sequence[str] = ()) -> list[Workload]:
    kinds = runpy.run_path(str(FOLDER / "kinds.py"))["KINDS"]
    workloads: dict[str, Workload] = {}
    for path in dict.fromkeys(map(_find, files)):
        top = yaml_nodes.parse(yaml_nodes.read_text(path), path)
        entries = fields.read_items(fields.read_mapping(top, ("workloads",), "a workload file").get("workloads"))
        if not entries:
            raise InputError(f"{path} has no workloads. List some under `workloads:`, as in {FOLDER}/default.yml.")
        for entry in entries:
            workload = _read_workload(entry, kinds)
            if workloads.setdefault(workload.name, workload) is not workload:
                raise entry.error(f"there is a workload '{workload.name}' already. Give this one another `name`.")
    for pattern in only:
        if not fnmatch.filter(workloads, pattern):
            raise InputError(
                f"--only {pattern} matches no workload.{did_you_mean(pattern, workloads)} "
                f"There are: {', '.join(workloads)}."
            )
    return [each for name, each in workloads.items() if any(fnmatch.fnmatch(name, glob) for glob in only or ["*"])]


def _find(typed: str) -> Path:
    for path in (Path(os.path.expanduser(typed)), FOLDER / typed, FOLDER / f"{typed}.yml"):
        if os.path.isfile(path):
            return path.resolve()
    shipped = sorted(path.name for path in FOLDER.glob("*.yml"))
    raise InputError(
        f"--workloads {typed} is not a file.{did_you_mean(typed, shipped)} Name yours, or one of: {', '.join(shipped)}."
    )


def _read_workload(entry: Value, kinds: Mapping[str, Mapping[str, Any]]) -> Workload:
    all_kinds = [*kinds, *_OWN_KEYS]
    typed_kind = fields.read_mapping(entry, None, "a workload").get("kind")
    if typed_kind is None:
        raise entry.error(f"a workload needs a `kind`. Use one of: {', '.join(all_kinds)}.")
    kind = fields.read_choice(typed_kind, all_kinds, "kind of workload")
    own_keys = _OWN_KEYS[kind] if kind in _OWN_KEYS else (*kinds[kind], *_NUMERIC_KEYS, "time")
    keys = fields.read_mapping(entry, ("name", "kind", *own_keys), f"a workload of kind {kind}")
    device = fields.read_choice(keys.get("device"), (CPU, GPU), "device")
    dtype = fields.read_choice(keys.get("dtype"), list(_TOLERANCES), "data type")
    tolerance = _GPU_FLOAT32_TOLERANCE if (device, dtype) == (GPU, "float32") else _TOLERANCES[dtype]
    if kind == OVERLAP:
        details = _read_overlap(entry, keys, device)
    elif kind == TRANSPORT:
        details = _read_transport(keys)
    else:
        details = {"parameters": _read_parameters(entry, keys, kinds.get(kind, {}))}
    if kind == "lapack" and dtype not in ("float32", "float64"):
        raise keys["dtype"].error(f"LAPACK has no {dtype}. Use float32 or float64.")
    return Workload(
        name=fields.read_name(keys["name"]) if "name" in keys else kind,
        kind=kind,
        device=device,
        dtype=dtype,
        tolerance=fields.read_positive_number(keys["tolerance"]) if "tolerance" in keys else tolerance,
        seconds=fields.convert_text(keys["time"], parse_duration) if "time" in keys else _SECONDS,
        **details,
    )


def _read_parameters(entry: Value, keys: Mapping[str, Value], defaults: Mapping[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = {
        key: fields.read_choice(keys.get(key), default, key)
        if isinstance(default, tuple)
        else fields.read_count(keys.get(key), 1, default)
        for key, default in defaults.items()
    }
    if parameters.get("channels", 0) % parameters.get("groups", 1):
        raise entry.error("`channels` is not a multiple of `groups`. Change one of the two.")
    return parameters


def _read_overlap(entry: Value, keys: Mapping[str, Value], device: str) -> dict[str, Any]:
    axes = patterns.read_axes(keys.get("axes"))
    blocks = patterns.read_blocks(keys.get("blocks"), axes)
    if not blocks:
        raise entry.error(f"an overlap pattern needs `axes` and `blocks`. {FOLDER}/overlap.yml has examples.")
    return {
        "processes": fields.read_count(keys.get("processes"), 1, 0 if device == GPU else 2),
        "parameters": {"iterations": fields.read_count(keys.get("iterations"), 1, 20)},
        "axes": axes,
        "blocks": blocks,
    }


def _read_transport(keys: Mapping[str, Value]) -> dict[str, Any]:
    sizes = {}
    for size in fields.read_items(keys.get("sizes")):
        if fields.read_byte_count(size) > _MAX_BATCH_BYTES:
            raise size.error(f"'{fields.read_text(size)}' is too large for a micro-batch. Stay under 256M.")
        sizes[fields.read_text(size)] = fields.read_byte_count(size)
    parameters = {
        "over": fields.read_choice(keys.get("over"), ("tcpstore", "files", "zeromq"), "transport"),
        "sizes": sizes or {"1M": 2**20},
        "iterations": fields.read_count(keys.get("iterations"), 1, 10),
    }
    return {"processes": fields.read_count(keys.get("processes"), 1, 2), "parameters": parameters}
