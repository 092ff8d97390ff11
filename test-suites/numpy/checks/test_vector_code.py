"""Compares the code that NumPy has for each instruction set with plain Python."""

import struct

import numpy as np
import pytest


@pytest.mark.parametrize("dtype", [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (16, 32, 64)])
def test_sorting(dtype):
    for size in (*range(1, 140), 1000, 20_001):
        low = 0 if dtype.startswith("uint") else -15_000
        values = (low + np.random.default_rng(size).uniform(0, 30_000, size)).astype(dtype)
        ordered = sorted(values.tolist())
        assert np.sort(values).tolist() == ordered
        assert values[np.argsort(values)].tolist() == ordered
        assert np.partition(values, size // 3)[size // 3] == ordered[size // 3]
        assert values.min() == ordered[0]
        assert values[values.argmax()] == ordered[-1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_finite_half(dtype):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    halves = halves[np.isfinite(halves)]
    assert halves.astype(dtype).tolist() == list(struct.unpack(f"{halves.size}e", halves.tobytes()))
    between = halves.astype(dtype) * np.dtype(dtype).type(0.7)
    assert between.astype("float16").tobytes() == struct.pack(f"{halves.size}e", *between.tolist())
