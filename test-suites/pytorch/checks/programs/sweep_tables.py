"""Usage: sweep_tables.py pointwise|shaped. A brief sweep, for settings that PyTorch reads once per process."""

import math
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import pytest
import torch
from support.sweep import WITH_TAIL, Setting, sweep
from tables.everything import POINTWISE, SHAPED

failures = {}
# Only BLAS computes complex dot products, and these settings do not affect BLAS.
shaped = [row for row in SHAPED if not row.name.startswith("complex_dot")]
for row in {"pointwise": POINTWISE, "shaped": shaped}[sys.argv[1]]:
    try:
        sweep(row, [Setting(WITH_TAIL.shape, ("contiguous", "channels_last"))])
    except pytest.skip.Exception:
        continue
    except (AssertionError, pytest.fail.Exception) as failure:
        failures[row.name] = str(failure)
if failures:
    # Name the basic maths functions first, since others use them. Print them last, since logs keep their end.
    wrong = sorted((name for name in failures if "result" in failures[name]), key=lambda name: not hasattr(math, name))
    sys.exit("\n".join([*failures.values(), f"Wrong results of: {', '.join(wrong[:8])}"]))
print("checked with", torch.backends.cpu.get_cpu_capability())
