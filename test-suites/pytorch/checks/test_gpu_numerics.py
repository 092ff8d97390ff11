"""Runs the operator tables on a GPU, against the same references, which the CPU computes."""

from __future__ import annotations

import pytest
import torch
from support.dtypes import REALS
from support.features import need
from support.gpu import use_full_precision
from support.sweep import LARGE_SHAPE, TINY, WHOLE_VECTORS, WITH_TAIL, Row, Setting, over, sweep
from tables.gpu import on_gpu
from tables.linalg import IDENTITIES, Identity, check_identity

COMMON = (torch.float32, torch.float16, torch.bfloat16, torch.int64)


@pytest.fixture(autouse=True)
def repeatable_and_precise() -> None:
    torch.cuda.manual_seed(0)
    use_full_precision()


@over(on_gpu(COMMON))
def test_common_dtypes(row: Row) -> None:
    sweep(row, [Setting(WITH_TAIL.shape, ("contiguous", "channels_last"))], "cuda")


@over(on_gpu((*REALS, torch.bool, torch.complex64)))
def test_in_depth(row: Row) -> None:
    sweep(row, [WITH_TAIL, Setting(WHOLE_VECTORS.shape), TINY, Setting(LARGE_SHAPE)], "cuda")


@pytest.mark.parametrize("identity", IDENTITIES, ids=lambda identity: identity.__name__)
def test_linear_algebra(identity: Identity) -> None:
    need("lapack")
    for shape, layout in (((3, 3), "contiguous"), ((2, 9, 9), "strided"), ((70, 70), "contiguous")):
        check_identity(identity, shape, layout, "cuda")
